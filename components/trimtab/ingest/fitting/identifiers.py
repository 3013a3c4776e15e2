"""Finds the integer columns that are ids or codes. As numbers, their order would pass for a meaning, or leak the label.

Values alone cannot tell a code from a count, so only a column whose name says so is treated in another way.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from trimtab.ingest.fitting.statistics import ColumnStatistics
from trimtab.ingest.selection import Selected
from trimtab.ingest.spark.names import at, positional
from trimtab.serving import Encoding, folded
from trimtab.spec.pipeline import Pipeline

_THINGS = "user|customer|client|account|member|patient|item|product|store|shop|merchant|seller|movie|session|device"
_ID = re.compile(
    rf"(.* )?(id|uid|uuid|guid)|id .*|({_THINGS})( ?(id|key|no|nr|nbr|number))?|(row|order|record|case|transaction)id"
)
_CODE = re.compile(rf"{_ID.pattern}|(.* )?(code|zip|zipcode|postcode|sku|isbn|fips)")
_SERIAL = re.compile(r"index|idx|row|row ?(num|number|no|index)|serial|pk|unnamed \d+|(.* )?(key|no|nr|nbr|number)")
"""These name an id only where each row has its own."""
_TIME = re.compile(r"(.* )?(t|ts|time|timestamp|step|epoch|period|second|minute|hour|day|date|week|month|year)s?( .*)?")
_UNIQUE_SHARE, _LEAST_ROWS = 0.9, 20


def without_ids(
    rows: DataFrame,
    selected: Sequence[Selected],
    pipeline: Pipeline,
    warn: Callable[[str], None],
    earlier: Encoding | None = None,
) -> list[Selected]:
    """An id that each row has to itself is left out, and a code that repeats becomes a category.

    A column that `earlier`, the encoding of a warm start, has keeps the kind that it has there.
    """
    known = {feature.name: feature.kind for feature in earlier.features} if earlier else {}
    undeclared = [column for column in selected if _is_undeclared(column, pipeline)]
    changed: dict[str, Selected | None] = {
        column.name: replace(column, kind="category") for column in undeclared if known.get(column.name) == "category"
    }
    named = [
        c for c in undeclared if c.name not in known and (_is(_CODE, c) or (_is(_SERIAL, c) and not _is(_TIME, c)))
    ]
    counts = [part for c in named for part in (F.count(at(c.index)), F.count_distinct(at(c.index)))]
    found = positional(rows).agg(*counts).collect()[0] if named else ()
    features = sum(column.is_feature for column in selected)
    for column, count, different in zip(named, found[::2], found[1::2], strict=True):
        is_unique = count >= _LEAST_ROWS and different >= _UNIQUE_SHARE * count
        is_group = folded(column.name) == folded(pipeline.split.group or "")
        start, declare = f"Column '{column.name}' looks like", "give it a kind in features"
        if (is_unique or is_group) and not pipeline.features and features > 1:
            changed[column.name], features = None, features - 1
            why = "no held-out row shares with a training row" if is_group else "nearly every row has to itself"
            warn(f"{start} an id, which {why}, so it is not a feature. To use it, {declare}.")
        elif is_unique:
            warn(f"{start} an id, but is fed as a number. Leave it out or, if it is a quantity, {declare}.")
        elif _is(_CODE, column) and different > 2:
            changed[column.name] = replace(column, kind="category")
            warn(f"{start} a code, so it is a category and not a number. If it is a quantity, {declare}.")
    return [kept for column in selected if (kept := changed.get(column.name, column))]


def point_out_row_numbers(
    rows: DataFrame,
    selected: Sequence[Selected],
    statistics: Sequence[ColumnStatistics],
    total: int,
    pipeline: Pipeline,
    warn: Callable[[str], None],
) -> None:
    """Warns of row numbers whose names do not give them away. They stay numbers, since they may count time."""
    for column, found in zip(selected, statistics, strict=True):
        is_unnamed = not any(_is(pattern, column) for pattern in (_CODE, _SERIAL, _TIME))
        if total >= _LEAST_ROWS and _is_undeclared(column, pipeline) and is_unnamed and found.train_range:
            low, high = found.train_range
            if total / 2 < high - low < 1.1 * total and rows.select(at(column.index)).distinct().count() == total:
                warn(
                    f"Column '{column.name}' counts the rows, and is fed as a number. If it is an id, exclude it: "
                    "the order of the rows may give the label away. If it is a quantity, give it a kind in features."
                )


def _is_undeclared(column: Selected, pipeline: Pipeline) -> bool:
    is_integer = (column.kind, column.value_type) == ("number", "integer") and not column.is_label
    is_time = folded(column.name) == folded(pipeline.split.time or "")
    return is_integer and not is_time and not column.settings.kind and column.settings.scale == "auto"


def names_an_entity(name: str) -> bool:
    """True for the name of an id, such as a customer's, and not for that of a code, such as a zip code."""
    return bool(_ID.fullmatch(_words(name)))


def names_a_code(name: str) -> bool:
    """True for the name of an id, or of a code such as a zip code."""
    return bool(_CODE.fullmatch(_words(name)))


def _is(pattern: re.Pattern[str], column: Selected) -> bool:
    return bool(pattern.fullmatch(_words(column.name)))


def _words(name: str) -> str:
    """The same for `userID`, `user_id` and `User Id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
