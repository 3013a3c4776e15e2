"""Why a model fell short of in-memory training, or of a yardstick. The names are stable: programs may read them."""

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
    "kept_epoch",
    "chance",
    "unexplained",
    "not_finite",
    "misfit_loss",
    "overfit",
    "shifted_data",
    "miscalibrated",
    "not_learning",
    "useless_output",
    "behind_baseline",
    "unreached_aim",
]

_TITLES: dict[Cause, str] = {
    "shifted_labels": "shifted labels, out of step with their features",
    "reused_buffer": "a reused buffer",
    "changed_type": "a changed type",
    "row_order": "the row order",
    "skewed_shards": "skew between the shards",
    "rounds_too_long": "averaging rounds that are too long",
    "averaging_rule": "the averaging's rate and momentum",
    "kept_epoch": "the epoch whose weights were kept",
    "few_rows": "too few rows a shard",
    "averaging": "the averaging itself",
    "not_finite": "predictions that are not finite",
    "misfit_loss": "a loss that does not suit the label",
    "overfit": "overfitting",
    "shifted_data": "a shift in the data",
    "miscalibrated": "miscalibration",
    "not_learning": "that it has not learnt",
    "useless_output": "an output that is worse than a constant",
    "behind_baseline": "a gap to the baseline",
    "unreached_aim": "a threshold's aim that is out of reach",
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
