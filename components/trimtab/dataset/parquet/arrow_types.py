"""Chooses one type for a column that files store in several ways, and matches a table's columns with a file's."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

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
