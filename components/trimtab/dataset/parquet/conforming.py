"""Brings a column of one file to the type that it has in the whole table, and never changes a value for that."""

import math

import numpy as np
import pyarrow as pa

from trimtab.dataset.parquet.arrow_types import is_tensor, matched
from trimtab.dataset.parquet.calendars import Calendar
from trimtab.serving.columns import plain
from trimtab.store.tables.snapshot import with_members


def conformed(column: pa.Array, kind: pa.DataType, calendar: Calendar | None = None) -> pa.Array:
    """Raises `pa.ArrowException` if a value does not fit `kind`. A struct's members that the file lacks are null."""
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if isinstance(column, pa.ExtensionArray):
        return conformed(_nested(column) if is_tensor(column.type) else column.storage, kind, calendar)
    column = plain(column)
    if pa.types.is_struct(column.type) and pa.types.is_struct(kind):
        parts = [
            pa.nulls(len(column), member.type) if at is None else conformed(column.field(at), member.type, calendar)
            for member, at in zip(kind, matched(list(kind), list(column.type)), strict=True)
        ]
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=column.is_null())
    if pa.types.is_map(column.type) and pa.types.is_map(kind):
        parts = [conformed(column.keys, kind.key_type, calendar), conformed(column.items, kind.item_type, calendar)]
        return _around(column, kind, pa.StructArray.from_arrays(parts, fields=[kind.key_field, kind.item_field]))
    if hasattr(column.type, "value_field") and hasattr(kind, "value_field"):
        if hasattr(column, "sizes"):  # A list view, whose rows need not lie in order.
            ends = np.cumsum([0, *column.value_lengths().fill_null(0).to_numpy()])
            column = pa.LargeListArray.from_arrays(ends, column.flatten(), mask=column.is_null())
        values = conformed(column.values, kind.value_type, calendar)
        lists = _around(column, with_members(column.type, lambda _: kind.value_field), values)
        return lists if lists.type == kind else lists.cast(kind)
    return _exactly(calendar.corrected(column) if calendar else column, kind)


def _around(lists: pa.Array, kind: pa.DataType, values: pa.Array) -> pa.Array:
    """The same lists with other values in them."""
    own = lists.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(lists), own, lists.null_count, lists.offset, [values])


def _exactly(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    if pa.types.is_decimal(column.type) and pa.types.is_floating(kind):
        # Arrow's own cast neither finds the nearest float nor notices lost digits.
        floats = column.cast(pa.string()).cast(kind)
        if not floats.cast(pa.string()).cast(column.type).equals(column):
            raise pa.ArrowInvalid(f"A decimal has more digits than a {kind} holds")
        return floats
    return column.cast(kind)


def _nested(tensors: pa.ExtensionArray) -> pa.Array:
    """Returns Arrow's tensors as nested lists, with the axes in the order that their type's permutation gives."""
    kind, flat = tensors.type, tensors.storage.drop_null()
    shape, values = kind.shape or [1], flat.flatten()
    if kind.permutation:
        places = np.arange(len(values)).reshape(len(flat), *shape).transpose(0, *(a + 1 for a in kind.permutation))
        shape, values = places.shape[1:], values.take(places.reshape(-1))
    for axis in reversed(range(len(shape))):
        ends = np.arange(len(flat) * math.prod(shape[:axis]) + 1) * shape[axis]
        values = pa.ListArray.from_arrays(pa.array(ends, pa.int32()), values)
    if not tensors.null_count:
        return values
    is_null = tensors.is_null().to_numpy(zero_copy_only=False)
    return values.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null))
