"""The part of `trimtab check` that needs Spark: how the source is read, and what each column would be used as."""

from datetime import UTC, datetime
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.errors import InputError
from trimtab.ingest.fitting.identifiers import without_ids
from trimtab.ingest.fitting.texts import with_free_text, with_tokenizers
from trimtab.ingest.fitting.vocabularies import with_shared_sizes
from trimtab.ingest.selection import select_columns
from trimtab.ingest.sources.reading import read_rows, versions_of
from trimtab.ingest.sources.source_table import version_in_words
from trimtab.ingest.spark.errors import worded_errors
from trimtab.ingest.spark.names import positional
from trimtab.ingest.spark.session import spark_session
from trimtab.ingest.spark.versions import to_arrow
from trimtab.ingest.splitting.splits import check_splits
from trimtab.preflight.sample_encoding import TooFewRows, sample_encoding
from trimtab.runs.context import Outcome
from trimtab.serving.spellings import SPELLINGS
from trimtab.spec.pipeline import Pipeline
from trimtab.store.model_code import models_of

_SAMPLE_ROWS, _EXAMPLE_LENGTH = 10_000, 40


def run(pipeline: Pipeline) -> Outcome:
    with spark_session(pipeline) as spark:
        has_own_models = "models" in pipeline.model_fields_set or bool(models_of(pipeline)[0].file)
        return Outcome(describe(spark, pipeline, with_encoding=has_own_models))


def describe(spark: SparkSession, pipeline: Pipeline, with_encoding: bool = False) -> dict[str, Any]:
    """`columns` has each column's name, type and use; `cells` its spelling, missing values and an example.

    `encoding` is one to build the models with, if that is asked for and the first rows give one.
    """
    notes: list[str] = []
    read = read_rows(spark, pipeline, datetime.now(UTC), notes.append)
    selected = with_shared_sizes(select_columns(pipeline, read.rows.schema))
    check_splits(read.rows, selected, pipeline, read.test)
    with worded_errors("source"):
        sampled, found = _sample(read.rows)
        selected = without_ids(read.rows.limit(_SAMPLE_ROWS), selected, pipeline, notes.append)
        selected = with_tokenizers(selected, pipeline)
        selected = with_free_text(positional(read.rows.limit(_SAMPLE_ROWS)), selected, pipeline, notes.append)
    if not pipeline.source.window and not sampled:
        raise InputError("source: it has no rows. Check source.path, and any filter in source.sql.")
    encoding = None
    try:
        with worded_errors("source"):
            encoding = sample_encoding(read.rows, selected, pipeline).to_json() if with_encoding else None
    except TooFewRows as reason:
        notes.append(f"The models were not built: {reason}")
    uses = {column.index: f"label ({column.kind})" if column.is_label else column.kind for column in selected}
    uses |= {column.index: "tensor or sequence" for column in selected if column.may_be_sequence}
    written = {name: SPELLINGS[one].description for name in read.rows.columns if (one := read.spelling_of(name))}
    forms = [f"{place}: {table.reading.form}" for place, table in read.tables.items() if table.reading.form]
    return {
        "files": forms + [version_in_words(*pair) for pair in versions_of(read.tables).items()],
        "notes": notes,
        "encoding": encoding,
        "columns": [[name, kind, uses.get(index, "not used")] for index, (name, kind) in enumerate(read.rows.dtypes)],
        "sampled": sampled,
        "cells": [[name, written.get(name, ""), *one] for name, one in zip(read.rows.columns, found, strict=True)],
    }


def _sample(rows: DataFrame) -> tuple[int, list[tuple[int, str]]]:
    """How many rows were looked at; and for each column, how many of them lack it, and its first value."""
    rows = positional(rows)
    texts = to_arrow(rows.select(*(_as_text(field).alias(field.name) for field in rows.schema)).limit(_SAMPLE_ROWS))
    return texts.num_rows, [(cells.null_count, "".join(cells.drop_null()[:1].to_pylist())) for cells in texts.columns]


def _as_text(field: T.StructField) -> Column:
    values = F.col(field.name)
    if isinstance(field.dataType, T.BinaryType):
        return F.concat(F.octet_length(values), F.lit(" bytes"))
    if isinstance(field.dataType, T.FloatType | T.DoubleType):
        values = F.when(~F.isnan(values), values)
    if isinstance(field.dataType, T.ArrayType):
        values = F.slice(values, 1, _EXAMPLE_LENGTH)
    text = values.cast("string")
    cut = F.concat(text.substr(1, _EXAMPLE_LENGTH), F.lit("..."))
    return F.when(F.length(text) > _EXAMPLE_LENGTH, cut).otherwise(text)
