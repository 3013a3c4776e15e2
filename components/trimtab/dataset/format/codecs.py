"""From stored Arrow columns to NumPy arrays. Arrays of numbers with one shape, or ragged, cost no Python per row."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.dataset.format import images, limits, npy
from trimtab.dataset.format.layout import Array, Field
from trimtab.dataset.format.ragged import Ragged
from trimtab.serving import ColumnError
from trimtab.serving.columns import flatten_lists, is_list, plain

_NUMBERS = {np.dtype(code).name: pa.from_numpy_dtype(np.dtype(code)) for code in "bBhHiIqQfd"}


def field_for(name: str, kind: pa.DataType, has_nulls: bool = False) -> Field:
    """The field of an Arrow type, with every list's length open."""
    depth = 0
    while is_list(kind) or pa.types.is_dictionary(kind):
        kind, depth = kind.value_type, depth + is_list(kind)
    return Field(name, _dtype(kind), (None,) * depth, "list" if depth else "plain", has_nulls)


def check_field(field: Field) -> None:
    with naming_column(field.name):
        limits.check_shape(field.shape, np.dtype(field.dtype).itemsize if field.is_numeric else 1)


@contextmanager
def naming_column(name: str) -> Iterator[None]:
    try:
        yield
    except ColumnError:
        raise
    except pa.ArrowException as error:
        if isinstance(error, MemoryError):
            raise
        raise ColumnError(f"Column '{name}' does not hold what its schema declares: {error}.") from None
    except ValueError as error:
        raise ColumnError(f"Column '{name}' {error}.") from None


def decode(column: pa.Array | pa.ChunkedArray, field: Field, is_ours: bool = False) -> Any:
    """(rows, *shape), possibly a read-only view. What NumPy cannot hold exactly is an object array with None.

    A field that was written as a `Ragged` gives one. `is_ours` says that one array's header stands for all.
    """
    if (
        field.codec == "plain"
        and not (field.has_nulls or column.null_count)
        and column.type == _NUMBERS.get(field.dtype)
    ):
        return column.to_numpy()  # A wide table has thousands of these a window.
    with naming_column(field.name):
        column = plain(column)
        if field.codec == "plain":
            return _scalars(as_declared(column, field), field)
        shape = field.fixed_shape if field.is_numeric and not field.has_nulls else None
        if field.codec == "list":
            return _lists(column, field, shape)
        if shape is not None and (stacked := strided(column, field, is_ours)) is not None:
            return stacked
        if shape is None and (joined := ragged(column, field)) is not None:
            return joined if field.is_ragged else Ragged(joined.values.copy(), joined.offsets).rows()
        rows = arrays(column, field)
        if shape is None and not field.is_ragged:
            return _objects(rows)
        if column.null_count:
            raise ValueError("has nulls, but its schema declares none")
        if shape is not None:
            return np.array(rows, field.dtype).reshape(len(rows), *shape)
        nothing = np.empty((0, *(size or 0 for size in field.shape[1:])), field.dtype)
        return Ragged.from_lengths(np.concatenate([nothing, *rows]), np.array(list(map(len, rows)), np.int64))


def as_declared(column: pa.Array, field: Field) -> pa.Array:
    """Spark has no unsigned types, so Petastorm stores a number in some other type than it declares."""
    if not field.is_numeric or column.type == (kind := pa.from_numpy_dtype(np.dtype(field.dtype))):
        return column
    if pa.types.is_float16(kind):
        values = column.cast(pa.float64()).to_numpy(zero_copy_only=False).astype(np.float16)
        return pa.array(values, mask=column.is_null().to_numpy(zero_copy_only=False))
    return column.cast(kind, safe=not pa.types.is_floating(kind))


def arrays(column: pa.Array, field: Field) -> list[Any]:
    """Each row's array or None, one by one."""
    _check_binary(column)
    loaders: dict[str, Any] = {"ndarray": npy.load, "compressed_ndarray": npy.load_compressed}
    load = loaders.get(field.codec) or (lambda blob: images.load(blob, field.dtype))
    return [None if blob is None else _checked(load(blob), field) for blob in column.to_pylist()]


def strided(column: pa.Array, field: Field, is_ours: bool = False) -> Array | None:
    """Where every row is one header and the same number of bytes, the Arrow buffer is already the array."""
    shape = field.fixed_shape
    if shape is None or not _may_be_uniform(column, field):
        return None
    offsets, data = _buffers(column)
    width = int(offsets[1] - offsets[0])
    size = npy.header_size(data[:12].tobytes())
    header = npy.parse_header(data[:size].tobytes())
    if header != (np.dtype(field.dtype), shape, False) or width != size + header.data_bytes:
        return None
    if (np.diff(offsets) != width).any():
        return None
    rows = data.reshape(len(column), width)
    if not is_ours and (rows[:, :size] != rows[0, :size]).any():
        return None
    return rows[:, size:].view(field.dtype).reshape(len(column), *shape)


def ragged(column: pa.Array, field: Field) -> Ragged | None:
    """Where rows differ in their first axis alone. Each header is parsed once, however many rows have it."""
    if not field.shape or None in field.shape[1:] or not _may_be_uniform(column, field):
        return None
    offsets, data = _buffers(column)
    size, rest = npy.header_size(data[:12].tobytes()), field.shape[1:]
    distinct = pc.binary_slice(column, 0, size).dictionary_encode()
    blobs = distinct.dictionary.to_pylist()
    if any(npy.header_size(blob) != size for blob in blobs):
        return None
    headers, dtype = list(map(npy.parse_header, blobs)), np.dtype(field.dtype)
    if any(h.dtype != dtype or h.fortran_order or not _fits(h.shape, field) for h in headers):
        return None
    which = distinct.indices.to_numpy()
    if (np.diff(offsets) - size != np.array([header.data_bytes for header in headers])[which]).any():
        return None
    lengths = np.array([header.shape[0] for header in headers], np.int64)[which]
    values = _buffers(pc.binary_replace_slice(column, 0, size, b""))[1].view(dtype)
    return Ragged.from_lengths(values.reshape(int(lengths.sum()), *(n or 0 for n in rest)), lengths)


def _may_be_uniform(column: pa.Array, field: Field) -> bool:
    _check_binary(column)
    return field.codec == "ndarray" and field.is_numeric and len(column) > 0 and not column.null_count


def _check_binary(column: pa.Array) -> None:
    if column.type not in (pa.binary(), pa.large_binary(), pa.null()):
        raise ValueError(f"is stored as {column.type}, but its codec needs bytes")


def _buffers(column: pa.Array) -> tuple[Array, Array]:
    offset_type = np.int64 if pa.types.is_large_binary(column.type) else np.int32
    offsets = np.frombuffer(column.buffers()[1], offset_type, len(column) + 1, column.offset * offset_type().itemsize)
    return offsets, np.frombuffer(column.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def _fits(shape: tuple[int, ...], field: Field) -> bool:
    return len(shape) == len(field.shape) and all(b in (None, a) for a, b in zip(shape, field.shape, strict=True))


def _checked(array: Array, field: Field) -> Array:
    """Petastorm lets an empty array pass for any shape."""
    if not _fits(array.shape, field) and (array.size or not (field.has_nulls or None in field.shape)):
        raise ValueError(f"holds an array of shape {list(array.shape)}, but its schema declares {list(field.shape)}")
    if field.is_numeric and array.dtype != field.dtype:
        if array.size and not np.can_cast(array.dtype, field.dtype):
            raise ValueError(f"holds an array of {array.dtype}, but its schema declares {field.dtype}")
        return array.astype(field.dtype) if array.size else np.empty(array.shape, field.dtype)
    return array


def _scalars(column: pa.Array, field: Field) -> Array:
    if pa.types.is_null(column.type) and field.dtype.startswith("datetime"):
        return np.full(len(column), None, field.dtype)
    if field.dtype.startswith(("int", "uint", "bool")) and (field.has_nulls or column.null_count):
        return _objects(column.to_pylist())
    if field.dtype == "object":
        return _objects(_python_values(column))
    if field.dtype == "decimal" and pa.types.is_string(column.type):
        try:
            return _objects(None if text is None else Decimal(text) for text in column.to_pylist())
        except InvalidOperation:
            raise ValueError("holds text that is no decimal number") from None
    return np.asarray((column.cast(pa.binary()) if field.dtype == "bytes" else column).to_numpy(zero_copy_only=False))


def _lists(column: pa.Array, field: Field, shape: tuple[int, ...] | None) -> Array:
    """The shape was inferred from the footers and one row group, so these rows may still have others."""
    if shape is not None:
        elements, found = flatten_lists(column)
        if found == shape and len(elements) == len(column) * math.prod(shape) and not elements.null_count:
            return np.asarray(elements.to_numpy(zero_copy_only=False).reshape(len(column), *shape))
    return _objects(_list_row(row, field) for row in _python_values(column))


def _python_values(column: pa.Array) -> list[Any]:
    try:
        values: list[Any] = column.to_pylist()
    except OverflowError:
        values = list(map(_python_value, column))
    return values


def _python_value(value: pa.Scalar) -> Any:
    """A time outside the years 1 to 9999, which Python's types cannot hold, becomes one of NumPy's."""
    try:
        return value.as_py()
    except OverflowError:
        if pa.types.is_struct(value.type):
            return {member.name: _python_value(value[index]) for index, member in enumerate(value.type)}
        if pa.types.is_map(value.type):
            return [(_python_value(entry[0]), _python_value(entry[1])) for entry in value.values]
        if is_list(value.type):
            return _python_values(value.values)
        return pa.repeat(value, 1).to_numpy(zero_copy_only=False)[0]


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


def _list_row(row: list[Any] | None, field: Field) -> Array | None:
    if row is None:
        return None
    if field.is_numeric and (field.dtype.startswith("float") or not _has_none(row)):
        with suppress(ValueError, TypeError):  # The inner lists differ in length, or one is null.
            if (array := np.array(row, field.dtype)).ndim == len(field.shape):
                return array
    return _objects(row)


def _has_none(items: list[Any]) -> bool:
    return None in items or (bool(items) and isinstance(items[0], list) and any(map(_has_none, items)))


def _objects(items: Iterable[Any]) -> Array:
    return np.fromiter(items, object)
