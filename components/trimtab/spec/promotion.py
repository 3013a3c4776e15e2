"""Settings of the comparison with the registry's current model, and of the decision that follows it."""

import re
from typing import Literal

from pydantic import Field, field_validator

from trimtab.spec.scoring import Metric
from trimtab.spec.section import Section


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
