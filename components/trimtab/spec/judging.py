"""Settings that decide how models are judged: the threshold, parity, the comparison and promotion."""

import re
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from trimtab.spec.section import Section

Metric = Literal["log_loss", "accuracy", "auc", "pr_auc", "f1", "rmse", "mae", "ndcg", "recall_at_k"]
RANKING_METRICS = ("ndcg", "recall_at_k")
TASK_METRICS: dict[str, tuple[Metric, ...]] = {
    "classification": ("log_loss", "accuracy", "auc", "pr_auc", "f1"),
    "regression": ("rmse", "mae"),
    "multilabel": ("log_loss", "accuracy", "auc", "pr_auc", "f1"),
}


class Threshold(Section):
    """From which probability a model of two classes predicts [the positive one](metrics.md#the-threshold)."""

    precision: float | None = Field(default=None, gt=0, le=1)
    """The most recall at this precision or more."""
    recall: float | None = Field(default=None, gt=0, le=1)
    """The most precision at this recall or more. With neither key, written `f1`, it is the best F1."""

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, value: Any) -> Any:
        if value != "f1" and not isinstance(value, dict | cls):
            raise ValueError("write f1, or an aim such as {precision: 0.9} or {recall: 0.8}")
        return {} if value == "f1" else value

    @model_validator(mode="after")
    def _has_one_aim(self) -> Self:
        if self.precision and self.recall:
            raise ValueError("give precision or recall, since one threshold cannot aim at both")
        return self


class Ranking(Section):
    """Adds [`ndcg` and `recall_at_k`](metrics.md#ranking). A plain string stands for `group`."""

    group: str = Field(min_length=1)
    """A column, such as a user's or a search's id. Rows with the same value are ranked against each other."""
    k: PositiveInt = 10
    """How many of a group's first rows count."""

    @model_validator(mode="before")
    @classmethod
    def _from_group(cls, value: Any) -> Any:
        return {"group": value} if isinstance(value, str) else value


class Parity(Section):
    """The check of the best model against plain in-memory `fit`."""

    enabled: bool = True
    """`false` skips the check."""
    min_share: float = Field(default=0.97, gt=0, le=1)
    """Rejects the run below this share of the in-memory gain, less the measured noise."""
    max_rows: PositiveInt = 500_000
    """The most rows of a split that the reference holds in memory at once."""
    max_bytes: PositiveInt = 1_000_000_000
    """The same limit, in bytes of decoded rows."""
    max_fit_rows: PositiveInt = 5_000_000
    """A training split up to this size is fitted whole, in parts. A larger one is judged on a sample of `max_rows`."""
    seconds: PositiveFloat | Literal["auto"] = "auto"
    """The [budget](parity.md#the-budget). `auto` is a minute, or 30% of training's device time if that is more."""
    reuse_days: NonNegativeInt = 30
    """For how long a run may [build on an earlier one's proof](parity.md#an-earlier-proof). With 0, none does."""


class Compare(Section):
    """What the new model and the current one are scored on."""

    slices: list[str] | None = None
    """Columns by whose values the metric is also given. They need not be features. Default: up to 8 features."""
    max_rows: int = Field(default=200_000, ge=100)
    """The most held-out rows that are scored. Above it, a uniform sample is used."""


class Promote(Section):
    """When a new version takes the alias. See [Promotion](promotion.md)."""

    metric: Literal["loss"] | Metric = "loss"
    """`loss` is the pipeline's deciding `metric`. Name another to promote by that instead."""
    min_gain: float = 0.0
    """The whole interval of the gain must lie above this, in the metric's units. Below 0, an equal model wins."""
    confidence: float = Field(default=0.95, ge=0, lt=1)
    """Of the interval. With 0, the measured gain alone decides."""
    alias: str = "champion"
    """The alias in the model registry."""
    if_incomparable: Literal["keep", "promote"] = "keep"
    """What happens where the model at the alias cannot be scored on this run's rows."""

    @field_validator("alias")
    @classmethod
    def _mlflow_takes_it(cls, alias: str) -> str:
        if re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
            raise ValueError(f"MLflow reserves the alias '{alias}'. Use another, such as champion")
        if not re.fullmatch(r"[\w-]{1,255}", alias):
            raise ValueError(f"'{alias}' cannot be an alias. Use up to 255 letters, digits, _ and -")
        return alias
