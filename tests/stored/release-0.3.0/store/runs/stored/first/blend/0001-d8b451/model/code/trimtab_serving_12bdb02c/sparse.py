"""Sparse rows, and Spark ML's vectors as Arrow gives them: structs of `type`, `size`, `indices` and `values`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import columns
from .columns import Array, ColumnError

MAX_WIDTH = 2**31 - 1
MAX_DENSE_WIDTH = 2**16
_DENSE = 1


@dataclass(frozen=True)
class SparseRows:
    """Row i has the entries from `offsets[i]` to `offsets[i + 1]`, with rising indices."""

    offsets: Array
    indices: Array
    values: Array
    width: int

    @classmethod
    def of_counts(cls, counts: Array, indices: Array, values: Array, width: int) -> Self:
        return cls(np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]), indices, values, width)

    @classmethod
    def of_stored(cls, indices: Any, values: Any, width: int) -> Self:
        """From a batch's two columns: flat values with offsets, or arrays of arrays."""
        if not isinstance(indices, np.ndarray):
            return cls(indices.offsets, indices.values, values.values, width)
        counts = np.fromiter(map(len, indices), np.int64, len(indices))
        return cls.of_counts(counts, np.concatenate(indices.tolist()), np.concatenate(values.tolist()), width)

    @classmethod
    def joined(cls, parts: Sequence["SparseRows"]) -> Self:
        pieces = zip(*((np.diff(part.offsets), part.indices, part.values) for part in parts), strict=True)
        counts, indices, values = map(np.concatenate, pieces)
        return cls.of_counts(counts, indices, values, parts[0].width)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> "SparseRows":
        start, stop, _ = rows.indices(len(self))
        first, last = self.offsets[start], self.offsets[stop]
        return SparseRows(
            self.offsets[start : stop + 1] - first, self.indices[first:last], self.values[first:last], self.width
        )

    def row_numbers(self) -> Array:
        """Of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def rows_with(self, entries: Array) -> Array:
        """bool (rows,), from a bool for each entry."""
        return np.bincount(self.row_numbers()[entries], minlength=len(self)) > 0


def widths(column: pa.Array) -> list[int]:
    """The least and the greatest width that the rows state; none if no row does."""
    _, sizes, _, _ = _parts(column)
    ends = pc.min_max(sizes).as_py()
    return [] if ends["min"] is None else sorted({ends["min"], ends["max"]})


def read(column: pa.Array, name: str, width: int, fill: float = 0.0, dtype: str = "float32") -> SparseRows:
    """Vectors or plain lists, without their zeros. A null element is NaN, and a null row has `fill` at index 0."""
    if odd := [found for found in widths(column) if found != width]:
        raise ColumnError(f"Column '{name}' holds a vector of width {odd[0]:,}, where {width:,} is needed.")
    is_dense, _, given, lists = _parts(column)
    counts = columns.lengths(lists)
    rows = np.repeat(np.arange(len(counts)), counts)
    indices = columns.positions(counts)
    if not is_dense.all():
        given = given.filter(pa.array(~is_dense))
        if not np.array_equal(columns.lengths(given), counts[~is_dense]) or given.flatten().null_count:
            raise ColumnError(f"Column '{name}' holds a sparse vector that lacks an index or a value for an entry.")
        indices[~is_dense[rows]] = given.flatten().to_numpy()
    if (outside := indices[(indices < 0) | (indices >= width)]).size:
        raise ColumnError(f"Column '{name}' has the index {outside[0]:,}, but its width is {width:,}. Count from 0.")
    with np.errstate(over="ignore"):
        values = columns.numbers(lists.flatten(), name).astype(dtype)
    places = rows * width + indices
    if fill and column.null_count:
        absent = np.flatnonzero(~columns.is_valid(column))
        places, values = np.append(places, absent * width), np.append(values, np.full(len(absent), fill, dtype))
    if (np.diff(places) <= 0).any():
        order = np.argsort(places)
        places, values = places[order], values[order]
        if (twice := places[1:][np.diff(places) == 0]).size:
            raise ColumnError(f"Column '{name}' has the index {twice[0] % width:,} twice in one vector. Add them up.")
    rows, indices = np.divmod(places[values != 0], width)
    counts = np.bincount(rows, minlength=len(column))
    return SparseRows.of_counts(counts, indices.astype(np.int32), values[values != 0], width)


def densified(column: pa.Array, name: str, width: int = 0) -> pa.Array:
    """Vectors as lists with their zeros. `width` is for vectors that do not state theirs."""
    width = max(widths(column), default=width)
    if width > MAX_DENSE_WIDTH:
        raise ColumnError(
            f"Column '{name}' holds vectors of width {width:,}, and a tensor can be made of {MAX_DENSE_WIDTH:,} "
            "at most. Use kind: sparse."
        )
    if not width and column.null_count < len(column):
        raise ColumnError(f"Column '{name}' holds vectors with no size. Give it as features.{name}.shape.")
    rows = read(column, name, width, dtype="float64")
    dense = np.zeros((len(rows), width))
    dense[rows.row_numbers(), rows.indices] = rows.values
    offsets = np.arange(len(rows) + 1, dtype=np.int64) * width
    return pa.LargeListArray.from_arrays(offsets, dense.ravel(), mask=column.is_null())


def as_json(column: pa.Array, name: str, width: int) -> pa.Array:
    """One text column for the raw datasets, since Petastorm holds no structs. The served model takes this form."""
    rows = read(column, name, width)
    indices, values = (
        pc.binary_join(pa.ListArray.from_arrays(pa.array(rows.offsets, pa.int32()), pc.cast(part, pa.string())), ",")
        for part in (rows.indices, rows.values)
    )
    text = pc.binary_join_element_wise(f'{{"size":{width},"indices":[', indices, '],"values":[', values, "]}", "")
    return pc.if_else(column.is_valid(), text, None)


def _parts(column: pa.Array) -> tuple[Array, pa.Array, pa.Array, pa.Array]:
    """Whether each row is dense, its width where it states one, its indices, and its values."""
    if columns.is_list(column.type):
        return np.ones(len(column), bool), pc.list_value_length(column), pa.nulls(len(column)), column
    fields = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
    values = fields["values"]
    indices = fields.get("indices", pa.nulls(len(column), pa.list_(pa.int32())))
    is_dense = indices.is_null()
    if "type" in fields:
        is_dense = pc.coalesce(pc.equal(fields["type"], _DENSE), is_dense)
    sizes = fields.get("size", pa.nulls(len(column))).cast(pa.int64())
    sizes = pc.if_else(is_dense, pc.list_value_length(values).cast(pa.int64()), sizes)
    return is_dense.to_numpy(zero_copy_only=False), sizes, indices, values
