"""`filters` in PyArrow's form: what they say of rows, and of a row group of which only the bounds are known.

A null meets no comparison, not even `!=`. As in PyArrow, `in` and `not in` take it for the value None.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.dataset.filters.values import scalar_for
from trimtab.dataset.format.layout import Array
from trimtab.errors import InputError, brief

_ORDERINGS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_OPERATORS = ("=", "==", "!=", *_ORDERINGS, "in", "not in")
_EXAMPLE = '[("day", ">=", "2026-03-01"), ("store", "in", [1, 2])]'

Verdict = bool | None
"""True if every row matches, False if none does, and None if they must be read to tell."""


class Bounds(NamedTuple):
    """What is known of a column in some rows."""

    ends: pa.Array | None = None
    """The least and the greatest value, or the one value that all rows have, which may be null."""
    may_have_nulls: bool = True


@dataclass(frozen=True, eq=False)
class Condition:
    column: str
    operator: str
    value: Any
    """A list, for `in` and `not in`."""
    _operands: dict[pa.DataType, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"({self.column!r}, {self.operator!r}, {repr(self.value)[:80]})"

    @property
    def is_negated(self) -> bool:
        return self.operator in ("!=", "not in")

    @property
    def matches_null(self) -> bool:
        return self.operator in ("in", "not in") and any(value is None for value in self.value) != self.is_negated

    def matches(self, column: pa.Array) -> Array:
        """A boolean a row."""
        if pa.types.is_null(column.type):
            return np.full(len(column), self.matches_null)
        with self._naming(column.type):
            operand = self._operand(column.type)
            if self.operator in _ORDERINGS:
                found = _compared(_ORDERINGS[self.operator], column, operand)
            else:
                found = pc.is_in(_without_negative_zero(column), operand)
            found = found.fill_null(False).to_numpy(zero_copy_only=False) != self.is_negated
        return np.where(column.is_null().to_numpy(zero_copy_only=False), self.matches_null, found)

    def decide(self, bounds: Bounds) -> Verdict:
        ends = bounds.ends
        if ends is None:
            return None
        verdicts = set(self.matches(ends).tolist())
        if len(ends) == 1:
            return bool(verdicts.pop())
        if self.operator not in _ORDERINGS and ends[0] != ends[1]:
            listed = self._operand(ends.type)
            if pc.any(pc.and_(pc.greater_equal(listed, ends[0]), pc.less_equal(listed, ends[1]))).as_py():
                return None
        if bounds.may_have_nulls:
            verdicts.add(self.matches_null)
        if pa.types.is_floating(ends.type):  # Parquet's bounds leave NaN out.
            verdicts.add(self.is_negated)
        return bool(verdicts.pop()) if len(verdicts) == 1 else None

    def _operand(self, kind: pa.DataType) -> Any:
        """A scalar for an ordering, and else an array of those values that `kind` can hold."""
        if kind not in self._operands:
            values = self.value if isinstance(self.value, list) else [self.value]
            scalars = [scalar_for(value, kind) for value in values if value is not None]
            held = _without_negative_zero(pa.array([scalar for scalar in scalars if scalar.type == kind], kind))
            self._operands[kind] = scalars[0] if self.operator in _ORDERINGS else held
        return self._operands[kind]

    @contextmanager
    def _naming(self, kind: pa.DataType) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise InputError(
                f"The filter {self} cannot be applied to {kind} ({brief(error)}). Pass a value that this type holds."
            ) from None
        except ValueError as error:
            raise InputError(f"The filter {self} does not fit '{self.column}', which is {kind}. {error}.") from None


def _compared(function: str, column: pa.Array, value: pa.Scalar) -> pa.Array:
    if pa.types.is_integer(column.type) and value.type != column.type:
        column = column.cast(pa.decimal128(20))  # Left to itself, Arrow leaves the largest integers a digit short.
    return pc.call_function(function, [column, value])


def _without_negative_zero(values: pa.Array) -> pa.Array:
    """`is_in` compares bits."""
    return pc.add(values, pa.scalar(0.0, values.type)) if pa.types.is_floating(values.type) else values


@dataclass(frozen=True)
class Filters:
    alternatives: tuple[tuple[Condition, ...], ...]
    """A row matches if it meets all the conditions of any one of them."""

    @property
    def conditions(self) -> list[Condition]:
        return [condition for alternative in self.alternatives for condition in alternative]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(condition.column for condition in self.conditions))

    def matches(self, columns: Mapping[str, pa.Array]) -> Array:
        met = (reduce(np.logical_and, (c.matches(columns[c.column]) for c in each)) for each in self.alternatives)
        return np.asarray(reduce(np.logical_or, met))

    def decide(self, bounds: Mapping[str, Bounds]) -> Verdict:
        """Nothing is known of a column that `bounds` lacks."""
        met = [
            _joined((c.decide(bounds.get(c.column, Bounds())) for c in each), settled_by=False)
            for each in self.alternatives
        ]
        return _joined(met, settled_by=True)

    def may_match(self, partition: Mapping[str, pa.Scalar]) -> bool:
        """False if a file's partition values rule out all its rows. A value of another sort rules out nothing."""
        known = {name: value for name, value in partition.items() if name in self.columns and value.is_valid}
        with suppress(InputError):  # It is reported once the columns' types are certain.
            return self.decide({name: Bounds(pa.repeat(value, 1)) for name, value in known.items()}) is not False
        return True

    def rules_out_nulls(self, column: str) -> bool:
        return all(any(c.column == column and not c.matches_null for c in each) for each in self.alternatives)


def _joined(verdicts: Iterable[Verdict], settled_by: bool) -> Verdict:
    found = set(verdicts)
    return settled_by if settled_by in found else None if None in found else not settled_by


def parse_filters(given: Any) -> Filters | None:
    """Takes a list of conditions, or a list of such lists. Returns None for None and for an empty list."""
    if given is None or (isinstance(given, list | tuple) and not given):
        return None
    if not isinstance(given, list | tuple) or not all(isinstance(item, list | tuple) and item for item in given):
        raise InputError(f"filters is {repr(given)[:200]}. Pass a list of conditions, such as {_EXAMPLE}.")
    alternatives = [given] if isinstance(given[0][0], str) else given
    return Filters(tuple(tuple(map(_condition, alternative)) for alternative in alternatives))


def _condition(given: Sequence[Any]) -> Condition:
    if not (isinstance(given, list | tuple) and len(given) == 3 and isinstance(given[0], str)):
        raise InputError(f"filters has {repr(given)[:200]}. Write each as (column, operator, value), as in {_EXAMPLE}.")
    condition = column, operator, value = tuple(given)
    place, is_many = (
        f"The filter {repr(condition)[:200]}",
        isinstance(value, Iterable) and not isinstance(value, str | bytes),
    )
    if operator not in _OPERATORS:
        raise InputError(f"{place} has an unknown operator. Use one of: {', '.join(_OPERATORS)}.")
    if operator in ("in", "not in"):
        if not is_many:
            raise InputError(f"{place} has a single value. Pass a list, as in ({column!r}, {operator!r}, [{value!r}]).")
        return Condition(column, operator, list(value))
    if is_many:
        raise InputError(f"{place} has several values. Pass one, or use the operator 'in' or 'not in'.")
    if value is None:
        raise InputError(f"{place} compares with None. Pass ({column!r}, 'in', [None]) for nulls, or 'not in'.")
    if isinstance(value, float) and math.isnan(value):
        raise InputError(f"{place} compares with NaN. To leave NaN out, pass ({column!r}, '>=', float('-inf')).")
    return Condition(column, operator, value)
