"""A label that is a list of tags, as a 0 or a 1 for each tag that is known."""

import numpy as np
import pyarrow as pa

from .. import columns, raw_cells
from ..columns import Array, Series
from .category import KeyedColumn
from .column import NOT_FILLED


class TagsColumn(KeyedColumn):
    kind = "tags"
    source_kind = "sequence"
    _first_id = 0

    def store(self, raw: pa.Array, dtype: str | None = None) -> dict[str, Array]:
        """An empty list has no tag. A null one is `NOT_FILLED` throughout."""
        hot = np.zeros((len(raw), len(self.values)), dtype or self.stored_as)
        if raw.null_count < len(raw):
            rows, ids = np.repeat(np.arange(len(raw)), columns.lengths(raw)), self.ids(raw.flatten())
            hot[rows[ids >= 0], ids[ids >= 0]] = 1
        hot[~columns.is_valid(raw)] = NOT_FILLED
        return {self.name: hot}

    def _raw(self, series: Series) -> pa.Array:
        return pa.array([cell if cell is None else list(cell) for cell in raw_cells.parsed(series)], from_pandas=True)
