"""Why a model fell short of in-memory training. The names are stable: programs may read them."""

from dataclasses import dataclass
from typing import Literal

Cause = Literal[
    "lost_rows",
    "repeated_rows",
    "altered_rows",
    "shifted_labels",
    "reused_buffer",
    "changed_type",
    "row_order",
    "skewed_shards",
    "rounds_too_long",
    "averaging_rule",
    "few_rows",
    "averaging",
    "chance",
    "unexplained",
]

_TITLES: dict[Cause, str] = {
    "shifted_labels": "shifted labels, out of step with their features",
    "reused_buffer": "a reused buffer",
    "changed_type": "a changed type",
    "row_order": "the row order",
    "skewed_shards": "skew between the shards",
    "rounds_too_long": "averaging rounds that are too long",
    "averaging_rule": "the averaging's rate and momentum",
    "few_rows": "too few rows a shard",
    "averaging": "the averaging itself",
}


@dataclass(frozen=True)
class Finding:
    cause: Cause
    evidence: str
    remedy: str
    setting: str | None = None
    """The key of the pipeline file to change, where one helps."""

    def __str__(self) -> str:
        title = _TITLES.get(self.cause, self.cause.replace("_", " "))
        opening = "No cause was found." if self.cause == "unexplained" else f"The cause is {title}."
        return f"{opening} {self.evidence} {self.remedy}"
