"""Raw Arrow columns as numbers, category keys and tensors. Fitting and encoding both read columns through here."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Array = NDArray[Any]

VALUE_TYPES = {
    "integer": pa.int64(),
    "float": pa.float64(),
    "float32": pa.float32(),
    "boolean": pa.bool_(),
    "text": pa.string(),
    "date": pa.date32(),
}

NULL_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "NaN", "nan", "?")
"""How text files spell a missing value."""


class ColumnError(ValueError):
    """A column's values do not fit what is asked of them. The message names the column."""


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous array, not dictionary-encoded."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def tidied(column: pa.Array) -> pa.Array:
    """Text as a CSV source's cells are read: trimmed, with null for a word that means missing."""
    column = plain(column)
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(column, pa.array(NULL_WORDS, column.type)), None, column)


def numbers(column: pa.Array, name: str) -> Array:
    """float64 (rows,), with NaN for null."""
    try:
        values: Array = tidied(column).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        raise ColumnError(f"Column '{name}' must hold numbers. {error}.") from None
    return values


def keys(column: pa.Array, name: str, value_type: str) -> pa.Array:
    """Values as text, with null for NaN. They pass through their type in the source, so 3, 3.0 and "3" are one key."""
    column = plain(column) if value_type == "text" else tidied(column)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        if not value_type.startswith("float") and pc.any(pc.greater(pc.abs(column), 2.0**53)).as_py():
            raise ColumnError(f"Column '{name}' holds ids that floats have rounded. Pass them as integers or text.")
    if column.null_count == len(column):
        return pa.nulls(len(column), pa.string())
    try:
        return column.cast(VALUE_TYPES[value_type]).cast(pa.string())
    except pa.ArrowException as error:
        raise ColumnError(f"Column '{name}' must hold {value_type} values. {error}.") from None


def flatten_lists(column: pa.Array) -> tuple[pa.Array, tuple[int, ...] | None]:
    """The elements of nested lists, and the shape of a row if all rows share one. Null rows are passed over."""
    shape: list[int | None] = []
    column = plain(column).drop_null()
    while is_list(column.type):
        lengths = pc.min_max(pc.list_value_length(column)).as_py()
        uniform = lengths["min"] == lengths["max"] and not column.null_count
        shape.append(lengths["min"] if uniform else None)
        column = column.flatten()
    return column, None if None in shape else tuple(size or 0 for size in shape)


def tensor_rows(column: pa.Array, name: str) -> tuple[Array, tuple[int, ...]]:
    """The rows that are not null as (rows, elements), with NaN for a null element, and the shape of one row."""
    column = plain(column).drop_null()
    if not len(column):
        return np.empty((0, 0), np.uint8), ()
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        column = column.cast(pa.large_binary())
        column = pa.LargeListArray.from_arrays(
            pa.Array.from_buffers(pa.int64(), len(column) + 1, [None, column.buffers()[1]], offset=column.offset),
            pa.array(np.frombuffer(column.buffers()[2], np.uint8)),
        )
    if not is_list(column.type):
        raise ColumnError(f"Column '{name}' must hold arrays, but holds {column.type}.")
    elements, shape = flatten_lists(column)
    if shape is None:
        raise ColumnError(f"Column '{name}' holds arrays of different lengths. Pad or cut them to one shape.")
    exact = pa.types.is_integer(elements.type) and not elements.null_count
    values = elements.to_numpy(zero_copy_only=False) if exact else numbers(elements, name)
    return values.reshape(len(column), math.prod(shape)), shape


def tensors(column: pa.Array, name: str, shape: Sequence[int], dtype: Any, fill: float) -> Array:
    """(rows, *shape), with `fill` throughout a null row."""
    values, found = tensor_rows(column, name)
    if len(values) and values.shape[1] != math.prod(shape):
        raise ColumnError(f"Column '{name}' holds arrays of shape {list(found)}, which do not fit {list(shape)}.")
    with np.errstate(over="ignore"):
        values = values.astype(dtype, copy=False).reshape(len(values), *shape)
    if len(values) == len(column):
        return values
    full = np.full((len(column), *shape), fill, dtype)
    full[plain(column).is_valid().to_numpy(zero_copy_only=False)] = values
    return full


def from_pandas(series: Any, name: str) -> pa.Array:
    """A pandas column as Arrow. Cells that hold arrays become flat lists."""
    try:
        if series.dtype == object and any(isinstance(cell, list | np.ndarray) for cell in series):
            return pa.array([_flat(cell) for cell in series], pa.large_list(pa.float64()))
        return plain(pa.array(series, from_pandas=True))
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise ColumnError(f"Column '{name}' must hold values of one type and shape. {error}.") from None


def _flat(cell: Any) -> Array | None:
    if not isinstance(cell, list | np.ndarray):
        return None
    if isinstance(cell, np.ndarray) and cell.dtype == object:  # Arrow gives nested lists as arrays of arrays.
        parts: list[Any] = [_flat(item) if np.ndim(item) else [item] for item in cell]
        return np.concatenate([np.asarray(part, np.float64) for part in parts])
    return np.asarray(cell, np.float64).ravel()
