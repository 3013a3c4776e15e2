"""Settings that decide how columns are fed to a model."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from trimtab.spec.section import Section

Missing = Literal["fill", "drop", "fail"]


class Feature(Section):
    """One input of the model. A plain string stands for `kind`."""

    kind: Literal["number", "category", "tensor"] | None = None
    """Default: `number` for numeric columns, `category` for text and booleans, `tensor` for arrays."""
    shape: list[PositiveInt] | None = Field(default=None, min_length=1)
    """A tensor's shape, without the batch axis. Default: that of the arrays in the source."""
    scale: Literal["auto", "none"] = "auto"
    """`auto` standardises a number, and divides a tensor of 8-bit integers by 255."""
    missing: Missing | None = None
    """Overrides the pipeline's `missing` for this feature."""
    max_values: PositiveInt = 10_000
    """A category keeps its most frequent values, up to this many. The rest count as unknown."""

    @model_validator(mode="before")
    @classmethod
    def _from_kind(cls, value: Any) -> Any:
        return {"kind": value} if value is None or isinstance(value, str) else value

    @model_validator(mode="after")
    def _shape_is_for_tensors(self) -> Self:
        if self.shape and self.kind not in (None, "tensor"):
            raise ValueError(f"a {self.kind} has no shape. Remove shape, or use kind: tensor")
        return self
