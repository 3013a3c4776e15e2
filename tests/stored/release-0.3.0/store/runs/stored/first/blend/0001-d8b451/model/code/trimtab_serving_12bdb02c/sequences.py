"""Lists of different lengths, as padded arrays with a mask."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from . import columns
from .columns import Array, ColumnError


def steps(column: pa.Array, name: str) -> tuple[Array, tuple[int, ...]]:
    """The steps of all rows as (steps, elements), with NaN for a null number, and the shape of one step."""
    if not columns.is_list(column.type):
        raise ColumnError(f"Column '{name}' must hold lists, but holds {column.type}.")
    items = column.flatten()
    if not columns.is_list(items.type):
        return columns.elements(items, name)[:, None], ()
    if items.null_count:
        raise ColumnError(f"Column '{name}' has a null inside a list, in place of an array. Fill or remove it.")
    return columns.tensor_rows(items, name)


def shaped_steps(column: pa.Array, name: str, shape: Sequence[int]) -> Array:
    """(steps, *shape)."""
    values, found = steps(column, name)
    if len(values) and values.shape[1] != math.prod(shape):
        raise ColumnError(f"Column '{name}' has steps of shape {list(found)}, which do not fit {list(shape)}.")
    return values.reshape(len(values), *shape)


def padded(values: Array, counts: Array, length: int, keep: str) -> tuple[Array, Array]:
    """(rows, length, ...) with zeros after a row's end, and the mask of real steps. `values` has all rows' steps."""
    mask = np.arange(length) < counts[:, None]
    if (counts > length).any():
        places = columns.positions(counts)
        values = values[places < length if keep == "first" else places >= np.repeat(counts - length, counts)]
    full = np.zeros((len(counts), length, *values.shape[1:]), values.dtype)
    full[mask] = values
    return full, mask
