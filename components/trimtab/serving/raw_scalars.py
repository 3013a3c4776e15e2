"""A caller's numbers, categories and times, in whatever type pandas, JSON, CSV or Spark has left them."""

from collections import Counter
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from . import columns, spellings
from .columns import ColumnError, Series
from .kinds.column import Column

_RIVALS = {"point": "comma", "comma": "point", "day-first": "month-first", "month-first": "day-first"}


def plain(series: Series, feature: Column) -> pa.Array:
    try:
        return columns.plain(pa.array(series, from_pandas=True))
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # JSON may have 3 in one row and "3" in the next.
        from pandas.api.types import is_scalar

        if not all(map(is_scalar, series)):
            raise
    return as_text(series, feature)


def as_text(series: Series, feature: Column) -> pa.Array:
    return pa.array([_text(cell, feature) for cell in series], pa.string())


def numbers(values: pa.Array, feature: Column) -> pa.Array:
    """Numbers or booleans, in a type and spelling that the encoder reads as it read the source's."""
    if pa.types.is_decimal(values.type) and feature.value_type != "integer":
        return values.cast(pa.string()).cast(pa.float64())  # A direct cast may miss the nearest float.
    return _from_text(columns.tidied(values), feature) if columns.is_text(values.type) else values


def dates(text: pa.Array, feature: Column) -> pa.Array:
    text = columns.tidied(text)
    if feature.spelling in _RIVALS:
        _refuse_two_spellings(text, feature.name, feature.spelling)
    return spellings.respelled(text, "date", feature.spelling)


def keys(values: pa.Array, feature: Column) -> pa.Array:
    """The keys of a category of text, also where pandas or JSON made numbers of them."""
    is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    return _codes(values, feature) if is_number else _as_keys(values, feature)


def _text(cell: Any, feature: Column) -> str | None:
    if columns.is_null_cell(cell):
        return None
    # Where the source has a decimal comma, the text 1.234 is over a thousand.
    return f"{cell:.17e}" if isinstance(cell, float) and feature.spelling == "comma" else str(cell)


def _from_text(text: pa.Array, feature: Column) -> pa.Array:
    """A CSV writer spells 2 as `2.0` beside a missing value, and may have `True` for 1."""
    if feature.value_type == "boolean":
        return spellings.respelled(_without_zero_fraction(text), "boolean", feature.spelling).cast(pa.bool_())
    if feature.spelling == "comma" or not casts(text, pa.float64()):
        _refuse_two_spellings(text, feature.name, "comma" if feature.spelling == "comma" else "point")
        _refuse_other_units(text, feature)
        text = spellings.respelled(text, "number", feature.spelling)
        text = pc.replace_substring_regex(pc.replace_substring_regex(text, "^(?i:true)$", "1"), "^(?i:false)$", "0")
    return _without_zero_fraction(text) if feature.value_type == "integer" else text


def _without_zero_fraction(text: pa.Array) -> pa.Array:
    """A longer number keeps its fraction and is then refused as an integer, since a float may have rounded it."""
    return pc.replace_substring_regex(text, r"^\+?(-?\d{1,15})(?:\.0*)?$", r"\1")


def _refuse_two_spellings(text: pa.Array, name: str, own: str) -> None:
    """A value that has two readings gets the source's, but not beside one that can only have the other."""
    fits_own, fits_rival = (spellings.matches(text, spelling) for spelling in (own, _RIVALS[own]))
    if not len(foreign := text.filter(pc.and_not(fits_rival, fits_own))):
        return
    both = text.filter(pc.and_(fits_own, fits_rival))
    if len(unclear := both.filter(pc.not_equal(*(spellings.standard(both, one) for one in (own, _RIVALS[own]))))):
        raise ColumnError(
            f"Column '{name}' has '{unclear[0]}', which can be read in two ways, beside '{foreign[0]}'. "
            f"Spell all its values as in training: {spellings.SPELLINGS[own].description}."
        )


def _refuse_other_units(text: pa.Array, feature: Column) -> None:
    """A bare number is in training's unit, as it is in JSON."""
    numeric = text.filter(pc.or_(spellings.matches(text, "point"), spellings.matches(text, "comma")))
    for unit, cell in spellings.units_in(numeric).items():
        if feature.unit is not None and unit not in ("", feature.unit):
            usual = f"numbers in {feature.unit}" if feature.unit else "bare numbers"
            raise ColumnError(f"Column '{feature.name}' has '{cell}', where training had {usual}. Convert it to those.")


def casts(values: pa.Array, kind: pa.DataType) -> bool:
    with suppress(pa.ArrowInvalid):
        values.cast(kind)
        return True
    return False


def _as_keys(values: pa.Array, feature: Column) -> pa.Array:
    """The reader gave some text a standard form: dates in JSON, and a pair of words in mixed case."""
    if not feature.spelling or not columns.is_text(values.type):
        return values
    values = values.cast(pa.string())
    known = pc.utf8_lower(values) if feature.spelling == "switch" else spellings.standard(values, feature.spelling)
    return pc.if_else(pc.is_in(values, pa.array(feature.values, pa.string())), values, known)


def _codes(values: pa.Array, feature: Column) -> pa.Array:
    """Numbers as the keys that they were read from, such as 7 from "007"."""
    known = pa.array(feature.values, pa.string())
    known = known.filter(pc.match_substring_regex(known, r"^[+-]?\d{1,15}(\.\d*)?$"))
    meant, given = known.cast(pa.float64()), values.cast(pa.float64(), safe=False)
    shared = [number for number, count in Counter(meant.to_pylist()).items() if count > 1]
    if pc.any(pc.is_in(given, pa.array(shared, pa.float64()))).as_py():
        raise ColumnError(f"Column '{feature.name}' has codes that are equal as numbers. Pass it as text (dtype=str).")
    found = known.take(pc.index_in(given, meant))
    is_padded = pc.any(pc.match_substring_regex(known, r"^0\d")).as_py()
    if feature.hash_buckets and is_padded and found.null_count > values.null_count:  # A rare code's text is hashed.
        raise ColumnError(f"Column '{feature.name}' has codes with leading zeros. Pass it as text (dtype=str).")
    return pc.coalesce(found, columns.keys(values, feature.name, "text"))
