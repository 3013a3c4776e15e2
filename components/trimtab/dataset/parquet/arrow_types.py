"""Chooses one type for a column that files store in several ways, and casts to it without changing a value."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from trimtab.dataset.parquet.calendars import Calendar
from trimtab.serving.columns import plain
from trimtab.store.tables.snapshot import STORED_ID, STORED_NAMES, with_members

_FIELD_ID = b"PARQUET:field_id"
_PLAINER = {"string_view": pa.large_string(), "binary_view": pa.large_binary(), "date64[ms]": pa.date32()}
_UNITS = ["s", "ms", "us", "ns"]


def is_tensor(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", "") == "arrow.fixed_shape_tensor"


def members(kind: pa.DataType) -> list[pa.Field]:
    """The fields directly inside a struct, map or list type."""
    if pa.types.is_map(kind):
        return [kind.key_field, kind.item_field]
    return [kind.field(index) for index in range(kind.num_fields)]


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Returns the type without dictionaries, views and extensions. A tensor becomes nested lists."""
    if is_tensor(kind):
        nested = plain_type(kind.value_type)
        for _ in kind.shape or [1]:
            nested = pa.list_(nested)
        return nested
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if kind.num_fields:
        # In a file that lacks a struct, even its required members are null.
        is_struct = pa.types.is_struct(kind)
        return with_members(kind, lambda m: m.with_type(plain_type(m.type)).with_nullable(m.nullable or is_struct))
    return _PLAINER.get(str(kind), kind)


def common_type(one: pa.DataType, other: pa.DataType, finest_unit: str = "ns") -> pa.DataType:
    """Returns the type that can hold the values of both. Raises `pa.ArrowException` if there is none."""
    if one == other or pa.types.is_null(other):
        return one
    if pa.types.is_null(one):
        return other
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        joined = {member.name: member.type for member in one}
        for name, member in zip(names_in(list(joined), [member.name for member in other]), other, strict=True):
            joined[name] = common_type(joined.get(name, pa.null()), member.type, finest_unit)
        return pa.struct(joined)
    if pa.types.is_map(one) and pa.types.is_map(other):
        keys = common_type(one.key_type, other.key_type, finest_unit)
        return pa.map_(keys, common_type(one.item_type, other.item_type, finest_unit))
    pair = one, other
    if all(hasattr(kind, "value_field") and not pa.types.is_map(kind) for kind in pair):
        values = common_type(one.value_type, other.value_type, finest_unit)
        return pa.large_list(values) if any(map(pa.types.is_large_list, pair)) else pa.list_(values)
    if all(pa.types.is_timestamp(kind) or pa.types.is_date(kind) for kind in pair):
        finest = max(_UNITS.index(getattr(kind, "unit", "s")) for kind in pair)
        zones = {kind.tz for kind in pair if pa.types.is_timestamp(kind)}
        return pa.timestamp(_UNITS[min(finest, _UNITS.index(finest_unit))], zones.pop() if len(zones) == 1 else "UTC")
    if any(map(pa.types.is_decimal, pair)):
        # Arrow would leave the largest integers a digit short, and round decimals to a float32.
        one, other = (_beside_decimal(kind) for kind in pair)
    return pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})], promote_options="permissive").types[0]


def names_in(known: Sequence[str], names: Sequence[str]) -> list[str]:
    """Returns `names` as `known` spells them. As in Spark, letter case counts only where one file has both forms."""
    exact, present = set(known), set(names)
    free = {name.lower(): name for name in reversed(known) if name not in present}
    return [name if name in exact else free.pop(name.lower(), name) for name in names]


def matched(wanted: Sequence[pa.Field], stored: Sequence[pa.Field]) -> list[int | None]:
    """Returns the index in `stored` of each wanted field, or None for one that the file lacks."""
    by_id = {_marks(field)[_FIELD_ID]: index for index, field in enumerate(stored) if _FIELD_ID in _marks(field)}
    by_id.pop(b"-1", None)
    aliases = [json.loads(_marks(f)[STORED_NAMES]) if STORED_NAMES in _marks(f) else [f.name] for f in wanted]
    spelt = names_in([name for names in aliases for name in names], [field.name for field in stored])
    by_name = {name: index for index, name in enumerate(spelt)}
    return [
        by_id.get(_marks(field)[STORED_ID])
        if by_id and STORED_ID in _marks(field)
        else next((by_name[name] for name in names if name in by_name), None)
        for field, names in zip(wanted, aliases, strict=True)
    ]


def _marks(field: pa.Field) -> dict[bytes, Any]:
    return field.metadata or {}


def _beside_decimal(kind: pa.DataType) -> pa.DataType:
    return pa.decimal128(20) if pa.types.is_integer(kind) else pa.float64() if pa.types.is_floating(kind) else kind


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


def nullable(field: pa.Field) -> pa.Field:
    """The field with no part of it required, but a map's keys."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(nullable, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(kind.key_field, nullable(kind.item_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(nullable(kind.value_field))
    return field.with_type(kind).with_nullable(True)
