"""Settings that decide how models are judged."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from trimtab.spec.section import Section

Metric = Literal["log_loss", "accuracy", "auc", "pr_auc", "f1", "rmse", "mae"]
TASK_METRICS: dict[str, tuple[Metric, ...]] = {
    "classification": ("log_loss", "accuracy", "auc", "pr_auc", "f1"),
    "regression": ("rmse", "mae"),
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
