"""Labels in Spark: one-hot and multi-hot vectors as classes and tags, and the rows that lack one of several labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.format.layout import SPLITS
from trimtab.errors import InputError
from trimtab.ingest.fitting.statistics import SPLIT
from trimtab.ingest.selection import Selected, for_arrow, is_missing, is_vector
from trimtab.ingest.sources.test_set import place_in_test
from trimtab.ingest.spark.names import at, positional


def with_hot_widths(source: DataFrame, test: DataFrame | None, selected: Sequence[Selected]) -> list[Selected]:
    """Finds the labels that are vectors of 0 and 1. A class that is any other vector is refused."""
    found = []
    for column in selected:
        field = source.schema[column.index]
        is_numeric = is_vector(field.dataType) or (
            isinstance(field.dataType, T.ArrayType) and column.value_type != "text"
        )
        if column.kind in ("class", "tags") and is_numeric:
            rows = positional(source).select(at(column.index))
            rows = rows.union(positional(test).select(at(place_in_test(test, column, field)))) if test else rows
            if width := _hot_width(rows.dropna(), column, field.dataType):
                column = replace(column, hot_width=width, value_type="integer")
        found.append(column)
    return found


def values_of(column: Selected, kind: T.DataType) -> Column:
    """A selected column as the encoder reads it. A hot vector becomes the place of its 1, or the list of those."""
    values = F.col(at(column.index))
    if not column.hot_width:
        return F.array_distinct(for_arrow(values, kind)) if column.kind == "tags" else for_arrow(values, kind)
    _, _, places = _entries(values, kind)
    return places if column.kind == "tags" else F.get(places, 0)


def lacks_every_label(selected: Sequence[Selected]) -> Column:
    return reduce(and_, (is_missing(F.col(at(column.index)), column) for column in selected if column.is_label))


def lacking_rows(rows: DataFrame, selected: Sequence[Selected]) -> dict[str, dict[str, int]]:
    """For each of several labels and each split, the kept rows that lack it. `rows` are those of `with_splits`."""
    if not (labels := [column for column in selected if column.missing == "mask"]):
        return {}
    counts = (F.count_if(is_missing(F.col(at(label.index)), label)) for label in labels)
    lacking = {label.name: dict.fromkeys(SPLITS, 0) for label in labels}
    for split, total, *found in rows.where(F.col(SPLIT) >= 0).groupBy(SPLIT).agg(F.count("*"), *counts).collect():
        for label, count in zip(labels, found, strict=True):
            if count == total:
                raise InputError(
                    f"labels: '{label.name}' is missing in all {total:,} rows of the {SPLITS[split]} split, so it "
                    "cannot be learnt and checked. Use more rows or another split, or remove it from labels."
                )
            lacking[label.name][SPLITS[split]] = count
    return lacking


def _entries(values: Column, kind: T.DataType) -> tuple[Column, Column, Column]:
    """A list's or a vector's width, the numbers that it stores, and the places of those that are not 0."""
    parts = kind.sqlType() if isinstance(kind, T.UserDefinedType) else kind
    values, indices, size = for_arrow(values, kind), F.lit(None).cast("array<long>"), F.lit(None)
    if isinstance(parts, T.StructType):
        size = values["size"] if "size" in parts.names else size
        values, indices = values["values"], values["indices"]
    numbers = values.cast("array<double>")
    places = F.coalesce(indices, F.transform(numbers, lambda _, place: place)).cast("array<long>")
    hot = F.filter(places, lambda _, entry: F.get(numbers, entry) != 0)
    return F.when(indices.isNull(), F.array_size(numbers)).otherwise(size), numbers, hot


def _hot_width(rows: DataFrame, label: Selected, kind: T.DataType) -> int:
    """0 for lists whose items are the tags themselves."""
    width, numbers, hot = _entries(F.col(at(label.index)), kind)
    is_binary = F.forall(numbers, lambda number: F.coalesce(number.isin(0.0, 1.0), F.lit(False)))
    counts = (F.count_if(is_so) for is_so in (~is_binary, F.array_size(hot) == 0, F.array_size(hot) > 1))
    [[total, least, most, others, empty, several]] = rows.agg(
        F.count("*"), F.min(width), F.max(width), *counts
    ).collect()
    are_tags = label.kind == "tags" and not is_vector(kind) and (others or (most or 0) < 2 or least < most == 2)
    if are_tags or not total:
        return 0
    start = f"label: '{label.name}' is taken for a {'one' if label.kind == 'class' else 'multi'}-hot vector, but"
    if others:
        raise InputError(
            f"{start} {others:,} rows hold values other than 0 and 1. Correct them in source.sql; or use task: "
            f"regression for shares and scores{', or task: multilabel for a list of tags' * (label.kind == 'class')}."
        )
    if least is None or least != most:
        sizes = "it has no size" if least is None else f"its rows are {least:,} to {most:,} long"
        raise InputError(f"{start} {sizes}. Give every row the same length.")
    if label.kind == "class" and several:
        raise InputError(f"{start} {several:,} rows have more than one 1. Use task: multilabel.")
    if label.kind == "class" and empty:
        raise InputError(
            f"{start} {empty:,} rows have no 1. Spark's OneHotEncoder writes the last class so, unless it has "
            "dropLast=False. If those rows have no label, make them null in source.sql."
        )
    return int(most)
