"""Columns of keys that become ids: a category, and the classes of a label."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import columns, raw_scalars
from ..aliases import Aliases
from ..columns import Array, Series
from .column import NOT_FILLED, UNKNOWN, Column

_MOST_CLOSED_VALUES, _MOST_UNKNOWN = 1000, 0.9


class KeyedColumn(Column):
    """Gives each key its id."""

    _first_id = 1

    def ids(self, raw: pa.Array) -> Array:
        keys = columns.keys(raw, self.name, self.value_type)
        found = pc.index_in(keys, value_set=self._keys)
        if found.null_count > keys.null_count:  # A caller's CSV reader may have left the spaces around a cell.
            found = pc.coalesce(found, pc.index_in(columns.tidied(keys), value_set=self._keys))
            if not self.takes_aliases and len(self.values) <= 2:  # Yes and no, in any letter case.
                found = pc.coalesce(found, pc.index_in(pc.utf8_lower(columns.tidied(keys)), value_set=self._keys))
            # Where rare values are hashed, training has seen keys that are not among `values`.
            if self.takes_aliases and self.value_type == "text" and not self.hash_buckets:
                found = pc.coalesce(found, self._aliases.find(pc.if_else(found.is_null(), keys, None)))
        ids: Array = (found.fill_null(-1).to_numpy() + self._first_id).astype(np.int32)
        if self.hash_buckets:
            tidy = columns.tidied(keys)
            rare = (ids == UNKNOWN) & columns.is_valid(tidy)
            ids[rare] = 1 + len(self.values) + buckets(tidy.filter(pa.array(rare)), self.hash_buckets)
        if not self._fills_keys:
            ids[~columns.is_valid(keys)] = NOT_FILLED
        return ids

    @property
    def _fills_keys(self) -> bool:
        """True if a missing key counts as an unknown one."""
        return self.fill is not None

    @cached_property
    def _keys(self) -> pa.Array:
        return pa.array(self.values, pa.string())

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self.values, may_be_ids=self.is_open)


class CategoryColumn(KeyedColumn):
    kind = source_kind = "category"
    is_scalar = True

    @property
    def has_ids(self) -> bool:
        return True

    @property
    def _expects_new_values(self) -> bool:
        """True for ids or dates, which may well be all new in a later table."""
        is_dated = self.value_type == "date" or all(key[:2] in ("19", "20") and key[4:5] == "-" for key in self.values)
        return self.is_open or is_dated or bool(self.hash_buckets) or len(self.values) > _MOST_CLOSED_VALUES

    def store(self, raw: pa.Array, dtype: str | None = None) -> dict[str, Array]:
        return {self.name: self.ids(raw)}

    def oddities(self, raw: pa.Array) -> dict[str, int]:
        is_given = columns.is_valid(columns.keys(raw, self.name, self.value_type))
        return {"filled": int(np.sum(~is_given)), "unknown": int(np.sum((self.ids(raw) == UNKNOWN) & is_given))}

    def unlike_training(self, oddities: Mapping[str, int], given: int) -> str:
        if self._expects_new_values or oddities["unknown"] <= _MOST_UNKNOWN * given:
            return ""
        known = ", ".join(map(repr, self.values[:3]))
        return f"{oddities['unknown']:,} of {given:,} values never came in training, which had values such as {known}"

    def _raw(self, series: Series) -> pa.Array:
        values = raw_scalars.plain(series, self)
        if self.value_type == "text":
            return raw_scalars.keys(values, self)
        if self.value_type == "date" and columns.is_text(values.type):
            # JSON writers give a date a time of day, which a category of dates ignores, as it does a timestamp's.
            dates = raw_scalars.dates(values, self)
            return pc.replace_substring_regex(dates, r"^(\d{4}-\d\d-\d\d)[T ]\d\d:\d\d.*$", r"\1")
        return raw_scalars.numbers(values, self)


class ClassColumn(CategoryColumn):
    kind = "class"
    _first_id = 0

    @property
    def vocabulary_size(self) -> int:
        return len(self.values)

    @property
    def fed_shape(self) -> tuple[int, ...]:
        return ()


def buckets(keys: pa.Array, count: int) -> Array:
    """int64 (rows,) below `count`, from text with no nulls: the mixed sum of each UTF-8 byte mixed with its place.

    Stored models depend on this hash, so it must never change.

    With `mix` one step of SplitMix64, it is `mix(sum of mix(256 * position + byte))`, modulo 2^64 and then `count`.
    """
    data = columns.byte_lists(keys)
    sizes = columns.lengths(data)
    mixed = _mixed((columns.positions(sizes) * 256 + data.flatten().to_numpy()).astype(np.uint64))
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed)])
    ends = np.cumsum(sizes)
    return (_mixed(running[ends] - running[ends - sizes]) % np.uint64(count)).astype(np.int64)


def _mixed(values: Array) -> Array:
    """One step of the SplitMix64 generator."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(values ^ (values >> np.uint64(31)))
