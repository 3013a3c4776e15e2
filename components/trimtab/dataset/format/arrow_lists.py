"""Between stored columns and ordinary ones: arrays become `.npy` files a row, and come back as nested lists."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.dataset.format import codecs, npy
from trimtab.dataset.format.codecs import field_for
from trimtab.dataset.format.layout import Array, Field
from trimtab.dataset.format.ragged import Ragged, offsets_of
from trimtab.serving import ColumnError
from trimtab.serving.columns import flatten_lists, plain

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


def encode_tensors(values: Array) -> pa.Array:
    """Takes (rows, *shape)."""
    header = np.frombuffer(npy.header_bytes(values.dtype, values.shape[1:]), np.uint8)
    width = len(header) + values.itemsize * math.prod(values.shape[1:])
    rows = np.empty((len(values), width), np.uint8)
    rows[:, : len(header)] = header
    rows[:, len(header) :] = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), width - len(header))
    return _binary(rows, np.arange(len(values) + 1, dtype=np.int64) * width).cast(pa.binary())


def encode_ragged(rows: Ragged) -> pa.Array:
    rest = rows.values.shape[1:]
    lengths, which = np.unique(rows.lengths, return_inverse=True)
    headers = pa.array([npy.header_bytes(rows.dtype, (n, *rest)) for n in lengths.tolist()], pa.large_binary())
    data = np.ascontiguousarray(rows.values).reshape(-1).view(np.uint8)
    payloads = _binary(data, rows.offsets.astype(np.int64) * rows.dtype.itemsize * math.prod(rest))
    return pc.binary_join_element_wise(headers.take(which), payloads, pa.scalar(b"", headers.type)).cast(pa.binary())


def encode_lists(column: pa.Array, name: str) -> tuple[pa.Array, set[tuple[int, ...]]]:
    """An Arrow list column, and the shapes that its rows have."""
    field, column = field_for(name, column.type), plain(column)
    elements, shape = flatten_lists(column)
    if elements.null_count and not field.dtype.startswith("float"):
        raise ColumnError(f"Column '{name}' has a null inside an array of {field.dtype}. Fill it, or cast to float.")
    if shape is not None and field.is_numeric and not column.null_count:
        return encode_tensors(elements.to_numpy(zero_copy_only=False).reshape(len(column), *shape)), {shape}
    if field.is_numeric and len(field.shape) == 1:
        lengths = pc.list_value_length(column)
        ragged = Ragged.from_lengths(elements.to_numpy(zero_copy_only=False), lengths.fill_null(0).to_numpy())
        blobs = pc.if_else(column.is_valid(), encode_ragged(ragged), None)
        return blobs, {(length,) for length in lengths.drop_null().unique().to_pylist()}
    try:
        rows = [None if row is None else np.array(row, field.dtype) for row in column.to_pylist()]
    except ValueError:
        raise ColumnError(f"Column '{name}' has a row whose inner arrays differ in length. Pad them.") from None
    rank = len(field.shape)
    rows = [row if row is None else row.reshape(row.shape + (0,) * (rank - row.ndim)) for row in rows]
    blobs = pa.array([None if row is None else npy.dump(row) for row in rows], pa.binary())
    return blobs, {row.shape for row in rows if row is not None}


def _binary(data: Array, offsets: Array) -> pa.Array:
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
