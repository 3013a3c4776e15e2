"""Rows of different lengths, held in two arrays so that nothing costs Python per row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from trimtab.dataset.format.layout import Array


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row i is `values[offsets[i] : offsets[i + 1]]`."""

    values: Array
    """(elements, *rest)"""
    offsets: Array
    """int64 (rows + 1,), from 0 to the number of elements."""

    @classmethod
    def from_lengths(cls, values: Array, lengths: Array) -> Self:
        return cls(values, offsets_of(lengths))

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> Self:
        return cls.from_lengths(np.concatenate([p.values for p in parts]), np.concatenate([p.lengths for p in parts]))

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice | Array) -> "Ragged":
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(len(self))
            offsets = self.offsets[start : max(start, stop) + 1]
            return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        chosen = np.arange(len(self))[rows]
        offsets = offsets_of(self.lengths[chosen])
        shape = int(offsets[-1]), *self.values.shape[1:]
        if 0 in shape:
            return Ragged(np.empty(shape, self.dtype), offsets)
        # Seen as strings of bytes, the rows are copied whole, and not an element at a time.
        ends = self.offsets.astype(np.int64) * self.values[:1].nbytes
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(np.ascontiguousarray(self.values).reshape(-1).view(np.uint8))]
        indexes = pa.Array.from_buffers(pa.int64(), len(chosen), [None, pa.py_buffer(chosen.astype(np.int64))])
        taken = pa.Array.from_buffers(pa.large_binary(), len(self), buffers).take(indexes)
        return Ragged(np.frombuffer(taken.buffers()[2], self.dtype, math.prod(shape)).reshape(shape), offsets)

    def rows(self) -> Array:
        """An object array of views."""
        return np.fromiter((self.values[a:b] for a, b in pairwise(self.offsets.tolist())), object, len(self))


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def concatenate(parts: Sequence[Any]) -> Any:
    """Joins the rows of arrays, or of `Ragged`s."""
    if isinstance(parts[0], Ragged):
        return Ragged.concatenate(parts)
    if any(part.ndim != parts[0].ndim for part in parts):  # Another writer's lists have one shape only in some parts.
        parts = [np.fromiter(part, object, len(part)) for part in parts]
    return np.concatenate(parts)
