"""From the source to encoded, shuffled datasets for training, validation and testing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.layout import ROW_ID, SPLITS
from trimtab.dataset.writer import Columns
from trimtab.ingest import ordering
from trimtab.ingest.fitting import fit_encoding
from trimtab.ingest.names import at, quoted
from trimtab.ingest.selection import Selected, select_columns, unnamed_index
from trimtab.ingest.session import worded_errors
from trimtab.ingest.source_table import SourceTable, first_place
from trimtab.ingest.sources import read_source
from trimtab.ingest.spark_values import is_missing
from trimtab.ingest.splitting import row_counts, with_splits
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
        rows = with_splits(source, selected, pipeline).persist()
        statistics, splits = gather(rows, selected)
        counts = row_counts(splits, selected)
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
            kept &= ~is_missing(F.col(quoted(column.name)), column)
    places: dict[str, tuple[str, int]] = {}
    for column, found in zip(selected, statistics, strict=True):
        if (found.not_finite or (found.missing and column.missing == "fail")) and len(places) < _MOST_TRACED_COLUMNS:
            values = F.col(quoted(column.name))
            bad = is_missing(values, column) if column.missing == "fail" else F.lit(False)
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
