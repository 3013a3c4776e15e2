"""Images, which are stored as the bytes of their files and decoded when they are fed."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from .. import columns, images, raw_cells
from ..columns import Array, ColumnError, Series
from .column import Column, Faults, Fed

_SCANNED_AT_ONCE = 64


class ImageColumn(Column):
    kind = source_kind = "image"

    @property
    def stored_bytes(self) -> int:
        return self.mean_bytes

    def store(self, raw: pa.Array, dtype: str | None = None) -> dict[str, Array]:
        return {self.name: raw.to_numpy(zero_copy_only=False)}

    def decoded(self, stored: Array, first_row: int = 0) -> Array:
        pixels, faults = images.decode_all(stored, self.shape)
        for row, fault in faults.items():
            raise ColumnError(f"Column '{self.name}' has a broken image in row {first_row + row}: {fault}.")
        return pixels

    def faults(self, stored: Mapping[str, Array]) -> Faults:
        blobs = stored[self.name]
        yield "a missing value", np.array([blob is None and self.fill is None for blob in blobs])
        broken = np.zeros(len(blobs), bool)
        for start in range(0, len(blobs), _SCANNED_AT_ONCE):
            _, faults = images.decode_all(blobs[start : start + _SCANNED_AT_ONCE], self.shape)
            broken[[start + row for row in faults]] = True
        yield "a broken image", broken

    def _raw(self, series: Series) -> pa.Array:
        blobs = [None if raw_cells.is_missing(cell) else raw_cells.image(cell) for cell in series]
        return pa.array(blobs, pa.large_binary())

    def _encoded(self, raw: pa.Array, first_row: int) -> tuple[Fed, Array]:
        pixels = self.decoded(self.stored(raw), first_row)
        return {self.name: self.fed(pixels)}, ~columns.is_valid(raw) & (self.fill is None)
