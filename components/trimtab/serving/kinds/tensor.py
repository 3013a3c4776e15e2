"""Arrays of numbers that have one shape in every row."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from .. import columns, raw_cells, sparse
from ..columns import Array
from .column import Column, Faults


class TensorColumn(Column):
    kind = source_kind = "tensor"

    def stored(self, raw: pa.Array, dtype: str | None = None) -> Array:
        dtype = dtype or self.stored_as
        if pa.types.is_struct(raw.type):
            raw = sparse.densified(raw, self.name, math.prod(self.shape))
        if not self.is_scaled:
            return columns.tensors(raw, self.name, self.shape, dtype, self._fill)
        values = self._scaled(columns.tensors(raw, self.name, self.shape, np.float64, self._fill), dtype)
        if self.fill is not None and (self.channels or self.curve):
            values[~columns.is_valid(raw)] = 0
        return values

    def _raw(self, series: pd.Series) -> pa.Array:
        cells = raw_cells.parsed(series, may_be_bytes=True)
        return pa.array([raw_cells.flat(cell, self.name, math.prod(self.shape)) for cell in cells], raw_cells.NUMBERS)

    def _missing(self, is_absent: Array, stored: Mapping[str, Array]) -> Faults:
        yield "NaN", is_absent
