"""A feature's values as the source has them, beside the encoded ones, for a model with inputs of its own.

They are stored, because undoing the encoding would round numbers, hide missing values, and lose the categories that the
training rows lack.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import columns
from .columns import Array
from .kinds.column import KINDS, Column, Draw, DrawIds, Faults, Fed, column_of

TEXT = "uint8"
"""The dtype of stored text: each UTF-8 byte plus 1, and zeros after the end."""


@dataclass(frozen=True)
class Copy:
    """How a feature's unscaled values are stored."""

    dtype: str = ""
    """Empty where none are: the encoded values then give them back, or no model can take them."""
    shape: list[int] = field(default_factory=list)
    """Of a stored row. Text is as long as the dataset's longest value, and a new row may be longer."""
    refusal: str = ""
    """Why no model can take the feature unscaled, with the way out."""
    fills: bool = False
    """The pipeline file asks for missing values to be filled. The default is not enough, since it would be a guess."""
    missing_rows: int = 0
    rounds_integers: bool = False
    """Some integers are too large for `dtype`, so they cannot be ids."""


class Unscaled(Column):
    """Mixed into a kind. The copy is one more of the column's parts, as a sequence's mask is."""

    copy: Copy

    @property
    def copy_name(self) -> str:
        return f"{self.name}_unscaled"

    @property
    def parts(self) -> dict[str, tuple[list[int], str]]:
        return super().parts | self._if_stored((self.copy.shape, self.copy.dtype))

    @property
    def block_bytes(self) -> int:
        return self._plain.block_bytes + self._copy_bytes

    @property
    def fed_bytes(self) -> int:
        return self._plain.fed_bytes + self._copy_bytes

    def input_specs(self) -> dict[str, dict[str, Any]]:
        shape = (None,) if self.copy.dtype == TEXT else tuple(self.copy.shape)
        return super().input_specs() | self._if_stored({"shape": shape, "dtype": self.copy.dtype})

    def store(self, raw: pa.Array, dtype: str | None = None) -> dict[str, Array]:
        stored = self._plain.store(raw, dtype)
        return stored | ({self.copy_name: self.copied(raw)} if self.copy.dtype else {})

    def feed(self, stored: Mapping[str, Array]) -> Fed:
        return self._plain.feed(stored) | ({self.copy_name: stored[self.copy_name]} if self.copy.dtype else {})

    def faults(self, stored: Mapping[str, Array]) -> Faults:
        return self._plain.faults(stored)

    def made_up(self, rows: int, draw: Draw, draw_ids: DrawIds) -> Fed:
        """The copy takes nothing from `draw`, so that other features get the same values with it and without."""
        fed = self._plain.made_up(rows, draw, draw_ids)
        if not self.copy.dtype:
            return fed
        if self.copy.dtype == TEXT or self.has_ids:
            keys = np.resize(self.values or ["1"], (rows, *self.shape[:1] * (self.copy.dtype != TEXT))).tolist()
            return fed | {self.copy_name: self.copied(pa.array(keys))}
        values = self.mean + self.spread * fed[self.name].reshape(rows, *self.copy.shape)
        low, high = self.seen[0] if self.seen else (-np.inf, np.inf)
        return fed | {self.copy_name: np.clip(values, low, high).astype(self.copy.dtype)}

    def _encoded(self, raw: pa.Array, first_row: int) -> tuple[Fed, Array]:
        fed, is_bad = self._plain._encoded(raw, first_row)
        if self.copy.dtype:
            fed = fed | {self.copy_name: self.copied(raw)}
        values = raw if self.copy.dtype == TEXT else columns.tidied(raw)
        is_absent = pc.is_null(values, nan_is_null=True).to_numpy(zero_copy_only=False)
        return fed, is_absent if is_absent.any() and not self.copy.fills else is_bad

    def copied(self, raw: pa.Array) -> Array:
        """(rows, *copy.shape). Missing values are filled, whether or not a model may take them so."""
        if self.copy.dtype == TEXT:
            return _shifted_bytes(columns.keys(raw, self.name, self.value_type).fill_null(""), self.copy.shape[0])
        if self.copy.dtype == "int64":
            return np.asarray(columns.keys(raw, self.name, "integer").cast(pa.int64()).fill_null(0).to_numpy())
        if self.is_scalar:
            is_switch = self.value_type == "boolean" and columns.is_text(raw.type)
            values = columns.numbers(raw.cast(pa.bool_()) if is_switch else raw, self.name)
            return np.where(np.isnan(values), self.fill or 0.0, values)
        return column_of(self.name, self.kind, self.value_type, self.shape, 0.0, keep=self.keep).stored(raw)

    @cached_property
    def _plain(self) -> Column:
        return without_copy(self)

    @property
    def _copy_bytes(self) -> int:
        return math.prod(self.copy.shape) * np.dtype(self.copy.dtype).itemsize if self.copy.dtype else 0

    def _if_stored(self, value: Any) -> dict[str, Any]:
        return {self.copy_name: value} if self.copy.dtype else {}

    def __reduce__(self) -> tuple[Any, ...]:
        return column_from_json, (self.to_json(),)


def with_copy(column: Column, copy: Copy) -> Column:
    copied: Column = _mixed_into(KINDS[column.kind])(**_settings(column), copy=copy)
    return copied


def without_copy(column: Column) -> Column:
    return KINDS[column.kind](**_settings(column)) if isinstance(column, Unscaled) else column


def column_from_json(item: Mapping[str, Any]) -> Column:
    column = column_of(**{key: value for key, value in item.items() if key != "copy"})
    return with_copy(column, Copy(**item["copy"])) if "copy" in item else column


def keeping_copies(encoding: Any, names: Collection[str]) -> Any:
    """The `Encoding` with only these features' copies. A model must not refuse a row for one that it does not take."""
    return replace(encoding, features=[f if f.name in names else without_copy(f) for f in encoding.features])


@cache
def _mixed_into(kind: type[Column]) -> Any:
    namespace = {"__annotations__": {"copy": Copy}, "copy": Copy(), "__module__": __name__}
    return dataclass(frozen=True)(type(f"Unscaled{kind.__name__}", (Unscaled, kind), namespace))


def _settings(column: Column) -> dict[str, Any]:
    return {one.name: getattr(column, one.name) for one in fields(column) if one.name != "copy"}


def _shifted_bytes(text: pa.Array, least_width: int) -> Array:
    data = columns.byte_lists(text)
    sizes = columns.lengths(data)
    padded = np.zeros((len(text), max(least_width, sizes.max(initial=0))), np.uint8)
    padded[np.arange(padded.shape[1]) < sizes[:, None]] = data.flatten().to_numpy() + 1
    return padded
