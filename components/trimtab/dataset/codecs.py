"""Between Arrow columns and NumPy arrays. Arrays of one shape never cost Python per row."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from trimtab.dataset.layout import Array, Field
from trimtab.serving.columns import ColumnError, flatten_lists, is_list, plain


def field_for(name: str, kind: pa.DataType, has_nulls: bool = False) -> Field:
    """The field of an Arrow type, with every list's length open."""
    depth = 0
    while is_list(kind) or pa.types.is_dictionary(kind):
        kind, depth = kind.value_type, depth + is_list(kind)
    return Field(name, _dtype(kind), (None,) * depth, "list" if depth else "plain", has_nulls)


def encode_tensors(values: Array) -> pa.Array:
    """(rows, *shape) as one `.npy` file a row, which is Petastorm's `NdarrayCodec`."""
    header = np.frombuffer(_header(values.dtype, values.shape[1:]), np.uint8)
    width = len(header) + values.itemsize * int(np.prod(values.shape[1:]))
    rows = np.empty((len(values), width), np.uint8)
    rows[:, : len(header)] = header
    rows[:, len(header) :] = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), width - len(header))
    offsets = np.arange(len(values) + 1, dtype=np.int64) * width
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(rows)]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers).cast(pa.binary())


def encode_lists(column: pa.Array, name: str) -> tuple[pa.Array, set[tuple[int, ...]]]:
    """An Arrow list column in `NdarrayCodec`, and the shapes that its rows have."""
    field = field_for(name, column.type)
    elements, shape = flatten_lists(column)
    if elements.null_count and not field.dtype.startswith("float"):
        raise ColumnError(f"Column '{name}' has a null inside an array of {field.dtype}. Fill it, or cast to float.")
    if shape is not None and field.is_numeric and not column.null_count:
        return encode_tensors(elements.to_numpy(zero_copy_only=False).reshape(len(column), *shape)), {shape}
    try:
        rows = [None if row is None else np.array(row, field.dtype) for row in column.to_pylist()]
    except ValueError:
        raise ColumnError(f"Column '{name}' has a row whose inner arrays differ in length. Pad them.") from None
    rank = len(field.shape)
    rows = [row if row is None else row.reshape(row.shape + (0,) * (rank - row.ndim)) for row in rows]
    blobs = pa.array([None if row is None else _npy(row) for row in rows], pa.binary())
    return blobs, {row.shape for row in rows if row is not None}


def decode(column: pa.Array | pa.ChunkedArray, field: Field) -> Array:
    """(rows, *shape), possibly a read-only view. What NumPy cannot hold exactly is an object array with None."""
    column = plain(column)
    if field.codec == "plain":
        if pa.types.is_null(column.type) and field.dtype.startswith(("float", "datetime")):
            return np.full(len(column), None, field.dtype)
        if field.dtype.startswith(("int", "uint", "bool")) and (field.has_nulls or column.null_count):
            return _objects(column.to_pylist())
        if field.dtype == "object":
            return _objects(column.to_pylist())
        values: Array = column.to_numpy(zero_copy_only=False)
        return values
    shape = field.fixed_shape if field.is_numeric and not field.has_nulls else None
    if field.codec == "ndarray":
        if shape is not None:
            return _strided(column, field, shape)
        return _objects(blob and np.load(io.BytesIO(blob), allow_pickle=False) for blob in column.to_pylist())
    if shape is None:
        return _objects(_list_row(row, field) for row in column.to_pylist())
    elements, found = flatten_lists(column)
    if found != shape or column.null_count or elements.null_count:
        raise ColumnError(f"Column '{field.name}' starts with lists of shape {list(shape)}, but has others or nulls.")
    tensors: Array = elements.to_numpy(zero_copy_only=False).reshape(len(column), *shape)
    return tensors


def _dtype(kind: pa.DataType) -> str:
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return str(np.dtype(kind.to_pandas_dtype()))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return "str"
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return "bytes"
    if pa.types.is_timestamp(kind):
        return f"datetime64[{kind.unit}]"
    if pa.types.is_date32(kind):
        return "datetime64[D]"
    return "decimal" if pa.types.is_decimal(kind) else "object"


def _npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return buffer.getvalue()


def _strided(column: pa.Array, field: Field, shape: tuple[int, ...]) -> Array:
    """Every row is a header and the same number of bytes, so the Arrow buffer is already the array."""
    offset_type = np.int64 if pa.types.is_large_binary(column.type) else np.int32
    offsets = np.frombuffer(column.buffers()[1], offset_type)[column.offset : column.offset + len(column) + 1]
    data = np.frombuffer(column.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]
    width = int(offsets[1] - offsets[0])
    first = np.load(io.BytesIO(data[:width].tobytes()), allow_pickle=False)
    if (np.diff(offsets) != width).any() or (first.shape, first.dtype) != (shape, np.dtype(field.dtype)):
        raise ColumnError(f"Column '{field.name}' should hold {field.dtype} arrays of shape {list(shape)} only.")
    return data.reshape(len(column), width)[:, width - first.nbytes :].view(field.dtype).reshape(len(column), *shape)


def _list_row(row: list[Any] | None, field: Field) -> Array | None:
    if row is None:
        return None
    exact = field.is_numeric and len(field.shape) == 1 and (field.dtype.startswith("float") or None not in row)
    return np.array(row, field.dtype) if exact else _objects(row)


def _objects(items: Iterable[Any]) -> Array:
    return np.fromiter(items, object)
