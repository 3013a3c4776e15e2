"""Why a model fell short of in-memory training. The names are stable: programs may read them."""

from dataclasses import dataclass
from typing import Literal

Cause = Literal[
    "lost-rows",
    "repeated-rows",
    "altered-rows",
    "shifted-labels",
    "reused-buffer",
    "changed-type",
    "row-order",
    "skewed-shards",
    "rounds-too-long",
    "averaging-rule",
    "few-rows",
    "averaging",
    "chance",
    "unexplained",
]

_TITLES: dict[Cause, str] = {
    "shifted-labels": "shifted labels, out of step with their features",
    "reused-buffer": "a reused buffer",
    "changed-type": "a changed type",
    "row-order": "the row order",
    "skewed-shards": "skew between the shards",
    "rounds-too-long": "averaging rounds that are too long",
    "averaging-rule": "the averaging's rate and momentum",
    "few-rows": "too few rows a shard",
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
        title = _TITLES.get(self.cause, self.cause.replace("-", " "))
        opening = "No cause was found." if self.cause == "unexplained" else f"The cause is {title}."
        return f"{opening} {self.evidence} {self.remedy}"
