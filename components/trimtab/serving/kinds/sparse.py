"""Wide vectors, of which only the entries that are not zero are stored and fed.

The entries of a block of rows lie in one flat array, so a dense row among sparse ones does not widen the others.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .. import raw_cells, sparse
from ..columns import Array, Series
from ..sparse import SparseRows
from .column import Column, Draw, DrawIds, Faults, Fed

_EXAMPLE_ENTRIES = 8


class SparseColumn(Column):
    kind = source_kind = "sparse"

    @property
    def parts(self) -> dict[str, tuple[list[int], str]]:
        return {f"{self.name}_indices": ([-1], "int32"), f"{self.name}_values": ([-1], "float32")}

    @property
    def stored_bytes(self) -> int:
        return self.mean_bytes

    @property
    def block_bytes(self) -> int:
        return 8 + self.mean_bytes

    @property
    def fed_bytes(self) -> int:
        return 4 * self.block_bytes  # A sparse tensor adds two int64 places and a value for each entry.

    def input_specs(self) -> dict[str, dict[str, Any]]:
        return {self.name: {"shape": self.fed_shape, "dtype": self.fed_dtype, "sparse": True}}

    def rows(self, raw: pa.Array) -> SparseRows:
        return sparse.read(raw, self.name, self.shape[0], np.nan if self.fill is None else 0.0)

    def store(self, raw: pa.Array, dtype: str | None = None) -> dict[str, Array]:
        rows = self.rows(raw)
        parts = (np.fromiter(np.split(part, rows.offsets[1:])[:-1], object) for part in (rows.indices, rows.values))
        return dict(zip(self.stored_names, parts, strict=True))

    def feed(self, stored: Mapping[str, Array]) -> Fed:
        indices, values = (stored[name] for name in self.stored_names)
        return {self.name: SparseRows.of_stored(indices, values, self.shape[0])}

    def faults(self, stored: Mapping[str, Array]) -> Faults:
        rows = self.feed(stored)[self.name]
        yield "NaN", rows.rows_with(np.isnan(rows.values))
        yield "infinity", rows.rows_with(np.isinf(rows.values))
        yield "an id out of range", rows.rows_with((rows.indices < 0) | (rows.indices >= rows.width))

    def example(self, random: np.random.Generator) -> Any:
        indices = np.unique(random.integers(self.shape[0], size=_EXAMPLE_ENTRIES))
        return {"size": self.shape[0], "indices": indices, "values": random.uniform(0.05, 1, len(indices))}

    def made_up(self, rows: int, draw: Draw, draw_ids: DrawIds) -> Fed:
        width = self.shape[0]
        return {self.name: SparseRows(np.arange(rows + 1), draw_ids(width, (rows,)), draw((rows,)), width)}

    def _raw(self, series: Series) -> pa.Array:
        return pa.array(list(map(raw_cells.vector, raw_cells.parsed(series))), raw_cells.VECTOR)

    def _encoded(self, raw: pa.Array, first_row: int) -> tuple[Fed, Array]:
        rows = self.rows(raw)
        return {self.name: rows}, rows.rows_with(~np.isfinite(rows.values))
