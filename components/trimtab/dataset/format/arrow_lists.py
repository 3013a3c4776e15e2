"""Stored columns as ordinary Arrow columns, for Spark: an array becomes nested lists."""

import numpy as np
import pyarrow as pa

from trimtab.dataset.format import codecs
from trimtab.dataset.format.layout import Array, Field
from trimtab.dataset.format.ragged import offsets_of
from trimtab.serving.columns import plain

_ELEMENTS = {"str": pa.string(), "bytes": pa.binary(), "datetime64": pa.timestamp("us")}


def arrow_type(field: Field, stored: pa.DataType) -> pa.DataType:
    if field.codec in ("plain", "list"):
        if field.is_numeric and field.codec == "plain":
            return pa.from_numpy_dtype(np.dtype(field.dtype))
        return stored.value_type if pa.types.is_dictionary(stored) else stored
    if not field.is_numeric and field.dtype not in _ELEMENTS:
        raise ValueError(f"holds arrays of {field.dtype}, which a table cannot. Leave it out")
    kind = pa.from_numpy_dtype(np.dtype(field.dtype)) if field.is_numeric else _ELEMENTS[field.dtype]
    for _ in field.shape:
        kind = pa.list_(kind)
    return kind


def to_arrow(column: pa.Array | pa.ChunkedArray, field: Field, kind: pa.DataType) -> pa.Array:
    """`kind` is the field's `arrow_type`."""
    column = plain(column)
    if field.codec in ("plain", "list"):
        return (codecs.as_declared(column, field) if field.codec == "plain" else column).cast(kind)
    element = kind
    for _ in field.shape:
        element = element.value_type
    values, shapes = _elements(column.drop_null(), field, element)
    for axis in reversed(range(len(field.shape))):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        values = pa.ListArray.from_arrays(pa.array(offsets_of(lengths), pa.int32()), values)
    if not column.null_count:
        return values
    is_null = column.is_null().to_numpy(zero_copy_only=False)
    return values.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null))


def _elements(column: pa.Array, field: Field, kind: pa.DataType) -> tuple[pa.Array, Array]:
    """All rows' elements, and each row's shape as (rows, axes)."""
    rank = len(field.shape)
    if (stacked := codecs.strided(column, field)) is not None:
        return pa.array(stacked.reshape(-1)), np.tile(np.array(stacked.shape[1:], np.int64), (len(stacked), 1))
    if (joined := codecs.ragged(column, field)) is not None:
        shapes = np.tile(np.array(joined.values.shape, np.int64), (len(joined), 1))
        shapes[:, 0] = joined.lengths
        return pa.array(joined.values.reshape(-1)), shapes
    rows = codecs.arrays(column, field)
    shapes = np.array([row.shape if row.ndim == rank else (0,) * rank for row in rows], np.int64)
    # Arrow would end a fixed-width string at its first zero byte.
    flat = [row.reshape(-1).astype(object) if row.dtype.kind in "SU" else row.reshape(-1) for row in rows if row.size]
    values = pa.array(np.concatenate(flat)).cast(kind, safe=False) if flat else pa.array([], kind)
    return values, shapes.reshape(len(rows), rank)
