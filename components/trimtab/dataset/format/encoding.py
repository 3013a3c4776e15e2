"""From arrays to Petastorm's `NdarrayCodec`, which is one `.npy` file a row."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.dataset.format import npy
from trimtab.dataset.format.codecs import field_for
from trimtab.dataset.format.layout import Array
from trimtab.dataset.format.ragged import Ragged
from trimtab.serving.columns import ColumnError, flatten_lists, plain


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
