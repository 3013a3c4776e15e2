"""Lists of different lengths, as padded arrays with a mask. Their steps are numbers, arrays or keys.

They are stored padded, since rows of one shape decode as views, and Parquet compresses the zeros.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .. import columns, raw_cells
from ..columns import Array, ColumnError, Series
from .category import KeyedColumn
from .column import NOT_FILLED, UNKNOWN, Draw, DrawIds, Faults, Fed


class SequenceColumn(KeyedColumn):
    kind = source_kind = "sequence"

    @property
    def has_ids(self) -> bool:
        return self.stored_as == "int32"

    @property
    def mask_name(self) -> str:
        return f"{self.name}_mask"

    @property
    def parts(self) -> dict[str, tuple[list[int], str]]:
        return super().parts | {self.mask_name: (self.shape[:1], "bool")}

    @property
    def fed_shape(self) -> tuple[int, ...]:
        """Plain numbers get a last axis, as recurrent and convolution layers want it."""
        return (self.shape[0], 1) if len(self.shape) == 1 and not self.has_ids else tuple(self.shape)

    def input_specs(self) -> dict[str, dict[str, Any]]:
        return super().input_specs() | {self.mask_name: {"shape": self.fed_shape[:1], "dtype": "bool"}}

    def store(self, raw: pa.Array, dtype: str | None = None) -> dict[str, Array]:
        """Zeros follow a row's end."""
        values = self.ids(raw.flatten()) if self.has_ids else self._scaled(self._shaped_steps(raw), "float32")
        counts, length = columns.lengths(raw), self.shape[0]
        mask = np.arange(length) < counts[:, None]
        if (counts > length).any():
            places = columns.positions(counts)
            values = values[places < length if self.keep == "first" else places >= np.repeat(counts - length, counts)]
        padded = np.zeros((len(counts), length, *values.shape[1:]), values.dtype)
        padded[mask] = values
        if self.fill is None:
            padded[~columns.is_valid(raw)] = NOT_FILLED if self.has_ids else np.nan
        return {self.name: padded, self.mask_name: mask}

    def feed(self, stored: Mapping[str, Array]) -> Fed:
        return super().feed(stored) | {self.mask_name: self.mask(stored)}

    def cut_rows(self, raw: pa.Array) -> int:
        return int(np.sum(columns.lengths(raw) > self.shape[0]))

    def oddities(self, raw: pa.Array) -> dict[str, int]:
        if not columns.is_list(raw.type):
            return super().oddities(raw)
        unknown = int(np.sum(self.ids(raw.flatten()) == UNKNOWN)) if self.has_ids else 0
        return super().oddities(raw) | {"cut": self.cut_rows(raw), "unknown": unknown}

    def made_up(self, rows: int, draw: Draw, draw_ids: DrawIds) -> Fed:
        return super().made_up(rows, draw, draw_ids) | {self.mask_name: np.ones((rows, self.shape[0]), bool)}

    @property
    def _fills_keys(self) -> bool:
        return False

    def _shaped_steps(self, raw: pa.Array) -> Array:
        (values, found), shape = steps(raw, self.name), self.shape[1:]
        if len(values) and values.shape[1] != math.prod(shape):
            raise ColumnError(f"Column '{self.name}' has steps of shape {list(found)}, which do not fit {shape}.")
        return values.reshape(len(values), *shape)

    def _raw(self, series: Series) -> pa.Array:
        cells = raw_cells.parsed(series)
        if self.has_ids:
            tokens = [cell if cell is None else list(cell) for cell in cells]
            return pa.array(tokens, None if any(tokens) else pa.list_(pa.string()), from_pandas=True)
        counts = np.array([0 if cell is None else len(cell) for cell in cells])
        rows = [flat for cell in cells if (flat := raw_cells.flat(cell, self.name)) is not None]
        size = math.prod(self.shape[1:])
        if [len(row) for row in rows] != [len(cell) * size for cell in cells if cell is not None]:
            raise ColumnError(f"Column '{self.name}' must hold lists whose steps have shape {self.shape[1:]}.")
        items = pa.FixedSizeListArray.from_arrays(np.concatenate([np.empty(0), *rows]), size)
        absent = pa.array([cell is None for cell in cells], pa.bool_())
        return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(counts)]), items, mask=absent)

    def _missing(self, is_absent: Array, stored: Mapping[str, Array]) -> Faults:
        in_row, has_steps = is_absent.reshape(len(is_absent), -1).any(axis=1), self.mask(stored)[:, 0]
        yield "a missing value", in_row & ~has_steps
        yield "a null inside a list" if self.has_ids else "NaN", in_row & has_steps


def steps(column: pa.Array, name: str) -> tuple[Array, tuple[int, ...]]:
    """The steps of all rows as (steps, elements), with NaN for a null number, and the shape of one step."""
    if not columns.is_list(column.type):
        raise ColumnError(f"Column '{name}' must hold lists, but holds {column.type}.")
    items = column.flatten()
    if not columns.is_list(items.type):
        return columns.elements(items, name)[:, None], ()
    if items.null_count:
        raise ColumnError(f"Column '{name}' has a null inside a list, in place of an array. Fill or remove it.")
    return columns.tensor_rows(items, name)
