"""The settings of one of several labels."""

import itertools
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from trimtab.spec.judging import Metric, Threshold
from trimtab.spec.section import Section

Task = Literal["classification", "regression", "multilabel"]

_SCORE_OPENINGS = ("pr", "weighted")
"""With one of these after its name, a label's `auc` or `rmse` would pass for another score of another label."""


def _classes_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key).lower() if isinstance(key, bool) else str(key): item for key, item in value.items()}
    if value not in (None, "balanced"):
        raise ValueError("write `balanced`, or a weight for each class: {fraud: 10, fine: 1}")
    return value


ClassWeight = Annotated[Literal["balanced"] | dict[str, NonNegativeFloat] | None, BeforeValidator(_classes_as_text)]


class Label(Section):
    """One of [several labels](labels.md). A plain string stands for `task`."""

    task: Task
    """As the pipeline's `task`, but a regression's label is a number or a tensor."""
    weight: PositiveFloat = 1.0
    """Multiplies this label's loss in training, and its part of the score that ranks epochs and models."""
    metric: Metric | None = None
    """What this label is ranked and judged by. Default: `log_loss` or `rmse`."""
    threshold: Threshold | None = None
    """As the pipeline's `threshold`."""
    class_weight: ClassWeight = None
    """As the pipeline's `class_weight`."""
    baseline: str | None = Field(default=None, min_length=1)
    """As the pipeline's `baseline`."""

    @model_validator(mode="before")
    @classmethod
    def _from_task(cls, value: Any) -> Any:
        if value is None:
            raise ValueError("give its task: classification, regression or multilabel")
        return {"task": value} if isinstance(value, str) else value


def refuse_ambiguous_names(names: Iterable[str]) -> None:
    """A label's scores and served columns are named `LABEL_...`, and each such name must have one meaning."""
    for one, other in itertools.permutations(["", *names], 2):
        start = f"{one}_" * bool(one)
        is_alike = bool(one) and f"{other}_".startswith(f"{start}probability_")
        if is_alike or other in (start + opening for opening in _SCORE_OPENINGS):
            raise ValueError(
                f"labels: the scores or columns of '{other}' would pass for others. Rename it in source.sql"
            )
