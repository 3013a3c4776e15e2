"""Raw Arrow columns as numbers, category keys and tensors. Fitting and encoding both read columns through here."""

import math
import unicodedata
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


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def folded(name: str) -> str:
    """Equal for names that differ only by letter case, surrounding spaces or Unicode form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()).strip()


def is_valid(column: pa.Array) -> Array:
    valid: Array = column.is_valid().to_numpy(zero_copy_only=False)
    return valid


def lengths(lists: pa.Array) -> Array:
    """int64 (rows,), with 0 for a null row."""
    counts: Array = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    return counts


def positions(counts: Array) -> Array:
    """Each element's place in its own list, for lists of these lengths."""
    places: Array = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return places


def byte_lists(column: pa.Array) -> pa.Array:
    """Bytes or text as lists of uint8."""
    column = column.cast(pa.large_binary())
    offsets = np.frombuffer(column.buffers()[1], np.int64)[column.offset : column.offset + len(column) + 1]
    data = np.frombuffer(column.buffers()[2] or b"", np.uint8)
    return pa.LargeListArray.from_arrays(offsets, data, mask=column.is_null())


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous array, not dictionary-encoded."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def tidied(column: pa.Array) -> pa.Array:
    """Text as a CSV source's cells are read: trimmed, with null for a word that means missing."""
    column = plain(column)
    if not is_text(column.type):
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


def elements(column: pa.Array, name: str) -> Array:
    """As `numbers`, but integers with no null among them stay integers."""
    exact = pa.types.is_integer(column.type) and not column.null_count
    return column.to_numpy(zero_copy_only=False) if exact else numbers(column, name)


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
        column = byte_lists(column)
    if not is_list(column.type):
        raise ColumnError(f"Column '{name}' must hold arrays, but holds {column.type}.")
    items, shape = flatten_lists(column)
    if shape is None:
        raise ColumnError(
            f"Column '{name}' holds arrays of different lengths, or a null in place of one. Pad or cut them to one "
            "shape: only a sequence's outermost list may vary."
        )
    return elements(items, name).reshape(len(column), math.prod(shape)), shape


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
    full[is_valid(plain(column))] = values
    return full
