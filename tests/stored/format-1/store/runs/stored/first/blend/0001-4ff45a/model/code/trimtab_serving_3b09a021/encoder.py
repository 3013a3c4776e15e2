"""Turns raw rows into what the model is fed. Training and the published model use this one encoder."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import columns
from .columns import Array, ColumnError

UNKNOWN = 0
NOT_FILLED = -1
"""The id stored for a missing category under `missing: fail`, for the data scan to find."""


@dataclass(frozen=True)
class Column:
    """The encoding of one feature, or of the label."""

    name: str
    kind: Literal["number", "category", "tensor", "class"]
    value_type: str = "float"
    """A key of `VALUE_TYPES`: what the source holds."""
    shape: list[int] = field(default_factory=list)
    fill: float | None = None
    """Stands in for a missing value, in the column's own units. None leaves it missing."""
    mean: float = 0.0
    spread: float = 1.0
    values: list[str] = field(default_factory=list)
    """A category's keys, with ids from 1; or the classes, with ids from 0."""
    stored_as: str = "float32"
    divisor: float = 1.0
    """Applied when a stored value is fed, so that 8-bit tensors stay small on disk and in the stream."""

    @property
    def fed_shape(self) -> tuple[int, ...]:
        return () if self.kind == "class" else tuple(self.shape) or (1,)

    @property
    def fed_dtype(self) -> str:
        return "int32" if self.kind in ("category", "class") else "float32"

    def stored(self, raw: pa.Array, dtype: str | None = None) -> Array:
        """(rows, *shape), as the datasets hold it."""
        if self.kind in ("category", "class"):
            return self._ids(raw)
        fill = np.nan if self.fill is None else self.fill
        dtype = dtype or self.stored_as
        if self.kind == "number":
            values = columns.numbers(raw, self.name)
            values = np.where(np.isnan(values), fill, values)
        elif (self.mean, self.spread) == (0, 1):
            return columns.tensors(raw, self.name, self.shape, dtype, fill)
        else:
            values = columns.tensors(raw, self.name, self.shape, np.float64, fill)
        with np.errstate(over="ignore"):
            return ((values - self.mean) / self.spread).astype(dtype)

    def fed(self, stored: Array) -> Array:
        """(rows, *fed_shape), as the model gets it."""
        values = stored.astype(self.fed_dtype, copy=False).reshape(len(stored), *self.fed_shape)
        return values if self.divisor == 1 else values / np.float32(self.divisor)

    def own_units(self, fed: Array) -> Array:
        return fed.astype(np.float64) * self.spread + self.mean

    def classes(self) -> Array:
        """The label's own values, by class id."""
        typed: Array = self._keys.cast(columns.VALUE_TYPES[self.value_type]).to_numpy(zero_copy_only=False)
        return typed

    @cached_property
    def _keys(self) -> pa.Array:
        return pa.array(self.values, pa.string())

    def _ids(self, raw: pa.Array) -> Array:
        keys = columns.keys(raw, self.name, self.value_type)
        found = pc.index_in(keys, value_set=self._keys)
        if found.null_count > keys.null_count:  # A caller's CSV reader may have left the spaces around a cell.
            found = pc.coalesce(found, pc.index_in(columns.tidied(keys), value_set=self._keys))
        ids: Array = (found.fill_null(-1).to_numpy() + (self.kind == "category")).astype(np.int32)
        if self.fill is None:
            ids[keys.is_null().to_numpy(zero_copy_only=False)] = NOT_FILLED
        return ids


@dataclass(frozen=True)
class Encoding:
    features: list[Column]
    label: Column
    class_counts: list[int] = field(default_factory=list)
    """Training rows of each class."""

    @property
    def columns(self) -> list[Column]:
        return [*self.features, self.label]

    @property
    def is_classification(self) -> bool:
        return self.label.kind == "class"

    @property
    def outputs(self) -> int:
        return len(self.label.values) if self.is_classification else self.label.fed_shape[-1]

    def feed(self, raw: Mapping[str, pa.Array]) -> dict[str, Array]:
        """Raw feature columns as the model's inputs. Refuses what could only give a meaningless prediction."""
        inputs = {}
        for feature in self.features:
            # Not `stored_as`: a new row may hold a value beyond the 8 bits that were enough for the dataset.
            values = feature.fed(feature.stored(raw[feature.name], feature.fed_dtype))
            bad = values == NOT_FILLED if feature.kind == "category" else ~np.isfinite(values)
            if bad.any():
                raise ColumnError(
                    f"Column '{feature.name}' is missing or not finite in row {np.argwhere(bad)[0][0]}. "
                    "Give it a value, or leave the row out."
                )
            inputs[feature.name] = values
        return inputs

    def to_json(self) -> dict[str, Any]:
        return {"format": 1, **asdict(self)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls([Column(**item) for item in stored["features"]], Column(**stored["label"]), stored["class_counts"])
