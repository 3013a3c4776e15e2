"""From the source to encoded, shuffled datasets for training, validation and testing."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.layout import ROW_ID, SPLITS
from trimtab.dataset.writer import Columns
from trimtab.errors import InputError
from trimtab.ingest import ordering
from trimtab.ingest.fitting import fit_encoding
from trimtab.ingest.names import at, positional, quoted
from trimtab.ingest.selection import Selected, select_columns, unnamed_index
from trimtab.ingest.session import worded_errors
from trimtab.ingest.sources import SourceTable, first_place, read_source
from trimtab.ingest.statistics import SPLIT, ColumnStatistics, gather
from trimtab.ingest.writing import Part, Target, write_parts
from trimtab.serving.encoder import Encoding
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location

_MOST_TRACED_COLUMNS = 3


@dataclass(frozen=True)
class Materialized:
    encoding: Encoding
    rows: dict[str, int]
    dropped: dict[str, int]
    """Rows dropped, by the first column that they lack; the label comes first."""
    filled: dict[str, int]
    first_bad_rows: dict[str, tuple[str, int]]
    """For columns that the data scan will reject, the source's file and row, where they can be known."""


def materialize(
    spark: SparkSession,
    pipeline: Pipeline,
    as_of: datetime,
    datasets: Location,
    raw: Location,
    say: Callable[[str], None],
) -> Materialized:
    """Writes each split below `datasets`, and the validation and test rows as they were below `raw`."""
    source, table = read_source(spark, pipeline, as_of)
    selected = select_columns(pipeline, source.schema)
    for name in unnamed_index(source.columns) if not pipeline.features else []:
        say(f"Column '{name}' is an unnamed index, so it is not a feature.")
    with worded_errors("source"):
        rows = _with_splits(source, selected, pipeline).persist()
        statistics, splits = gather(rows, selected)
        counts = _row_counts(splits, selected)
        encoding = fit_encoding(selected, statistics, say)
        share = ordering.order_share(rows, pipeline.materialize.shuffle)

        def encoded(batch: pa.RecordBatch) -> Columns:
            pairs = zip(selected, encoding.columns, strict=True)
            values = {c.name: column.stored(batch.column(at(c.index))) for c, column in pairs}
            return {ROW_ID: batch.column(ROW_ID), **values}

        def as_read(batch: pa.RecordBatch) -> Columns:
            return {ROW_ID: batch.column(ROW_ID), **{c.name: _raw(batch.column(at(c.index))) for c in selected}}

        parts = [
            Part(counts[name], [Target(datasets / name, encoded), *[Target(raw / name, as_read)] * (name != "train")])
            for name in SPLITS
        ]
        row_bytes = 8 + sum(math.prod(c.shape) * np.dtype(c.stored_as).itemsize for c in encoding.columns)
        write_parts(rows.where(F.col(SPLIT) >= 0), F.col(SPLIT), share, parts, row_bytes)
        rows.unpersist()
        pairs = list(zip(selected, statistics, strict=True))
        return Materialized(
            encoding,
            counts,
            {selected[-1 - split].name: count for split, count in sorted(splits.items()) if split < 0},
            {column.name: found.missing for column, found in pairs if found.missing and column.missing == "fill"},
            _first_bad_rows(table, selected, statistics) if table else {},
        )


def _with_splits(source: DataFrame, selected: Sequence[Selected], pipeline: Pipeline) -> DataFrame:
    rows = ordering.with_ids(positional(source), pipeline.seed, pipeline.materialize.shuffle)
    split = ordering.split_index(pipeline.seed, pipeline.split.validation, pipeline.split.test)
    lacks = [
        F.when(_is_missing(F.col(at(column.index)), column), -1 - index)
        for index, column in sorted(enumerate(selected), key=lambda pair: not pair[1].is_label)
        if column.missing == "drop"
    ]

    def used(column: Selected) -> Column:
        as_double = isinstance(source.schema[column.index].dataType, T.DecimalType | T.NullType)
        return F.col(at(column.index)).cast("double") if as_double else F.col(at(column.index))

    values = [used(column).alias(at(column.index)) for column in selected]
    return rows.select(ROW_ID, ordering.ORDER, F.coalesce(*lacks, split).alias(SPLIT), *values)


def _is_missing(values: Column, column: Selected) -> Column:
    can_be_nan = column.kind != "tensor" and column.value_type.startswith("float")
    return values.isNull() | F.isnan(values) if can_be_nan else values.isNull()


def _row_counts(splits: Counter[int], selected: Sequence[Selected]) -> dict[str, int]:
    total, kept = splits.total(), {name: splits[index] for index, name in enumerate(SPLITS)}
    if not total:
        raise InputError("source: it has no rows. Check source.path, and any filter in source.sql.")
    if not any(kept.values()):
        name = selected[-1 - splits.most_common(1)[0][0]].name
        raise InputError(f"source: all {total:,} rows were dropped, most for a missing '{name}'. Check that column.")
    for name in SPLITS[:2]:
        if not kept[name]:
            raise InputError(
                f"split: none of the {sum(kept.values())} rows fell into the {name} split. "
                "Use more rows, or give that split a larger share."
            )
    return {"source": total, "dropped": total - sum(kept.values()), **kept}


def _raw(values: pa.Array) -> pa.Array:
    """Only floats can hold a null inside an array. The data scan rejects such a row, so it must get that far."""
    kind: Any = pa.float64()
    elements = values
    while pa.types.is_list(elements.type):
        kind, elements = pa.list_(kind), elements.flatten()
    return values.cast(kind, safe=False) if elements is not values and elements.null_count else values


def _first_bad_rows(
    table: SourceTable, selected: Sequence[Selected], statistics: Sequence[ColumnStatistics]
) -> dict[str, tuple[str, int]]:
    kept = F.lit(True)
    for column in selected:
        if column.missing == "drop":
            kept &= ~_is_missing(F.col(quoted(column.name)), column)
    places: dict[str, tuple[str, int]] = {}
    for column, found in zip(selected, statistics, strict=True):
        if (found.not_finite or (found.missing and column.missing == "fail")) and len(places) < _MOST_TRACED_COLUMNS:
            values = F.col(quoted(column.name))
            bad = _is_missing(values, column) if column.missing == "fail" else F.lit(False)
            if column.kind in ("number", "tensor"):
                bad |= _not_finite(values, table.rows.schema[column.index].dataType)
            if place := first_place(table, bad & kept):
                places[column.name] = place
    return places


def _not_finite(values: Column, kind: T.DataType, inside: bool = False) -> Column:
    if isinstance(kind, T.ArrayType):
        element = kind.elementType
        return F.exists(values, lambda item: item.isNull() | _not_finite(item, element, inside=True))
    if isinstance(kind, T.BinaryType):
        return F.lit(False)
    number = values.try_cast("double")
    return (F.abs(number) == float("inf")) | (F.isnan(number) & F.lit(inside))
