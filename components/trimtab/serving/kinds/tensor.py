"""Arrays of numbers that have one shape in every row."""

import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from .. import columns, raw_cells, sparse
from ..columns import Array, Series
from .column import Column, Faults

_WIDEST_FLAT = 256


class TensorColumn(Column):
    kind = source_kind = "tensor"

    @property
    def flat_width(self) -> int:
        return self.shape[0] if len(self.shape) == 1 and self.shape[0] <= _WIDEST_FLAT else 0

    def flat(self, raw: pa.Array) -> Array:
        return columns.tensors(raw, self.name, self.shape, np.float64, np.nan)

    def store(self, raw: pa.Array, dtype: str | None = None) -> dict[str, Array]:
        dtype = dtype or self.stored_as
        if pa.types.is_struct(raw.type):
            raw = sparse.densified(raw, self.name, math.prod(self.shape))
        if not self.is_scaled:
            return {self.name: columns.tensors(raw, self.name, self.shape, dtype, self._fill)}
        values = self._scaled(columns.tensors(raw, self.name, self.shape, np.float64, self._fill), dtype)
        if self.fill is not None and (self.channels or self.curve):
            values[~columns.is_valid(raw)] = 0
        return {self.name: values}

    def _raw(self, series: Series) -> pa.Array:
        cells = raw_cells.parsed(series, may_be_bytes=True)
        return pa.array([raw_cells.flat(cell, self.name, math.prod(self.shape)) for cell in cells], raw_cells.NUMBERS)

    def _missing(self, is_absent: Array, stored: Mapping[str, Array]) -> Faults:
        yield "NaN", is_absent
