"""Reads the source, its views and its SQL into one Spark frame."""

import re
from datetime import datetime
from typing import Any

import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from trimtab.errors import InputError
from trimtab.ingest.names import quoted
from trimtab.ingest.session import worded_errors
from trimtab.ingest.source_table import SourceTable
from trimtab.ingest.text_files import TEXT_FORMATS, read_text_files
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location
from trimtab.store.source_files import detect_format, find_files, key_of

_FILE_FORMATS = ("parquet", "orc", "avro", "xml")


def read_source(spark: SparkSession, pipeline: Pipeline, as_of: datetime) -> tuple[DataFrame, SourceTable | None]:
    """The rows after `sql`; and the table itself where there is no `sql`, so that a row can be traced to its file."""
    tables = {name: _read_table(spark, pipeline, name) for name in pipeline.source.tables()}
    source = tables["source"]
    rows = source.rows if pipeline.materialize.shuffle else source.in_file_order()
    if not pipeline.source.sql:
        return rows, source if source.has_files else None
    for name, table in tables.items():
        (rows if table is source else table.rows).createOrReplaceTempView(name)
    with worded_errors("source.sql"):
        return spark.sql(pipeline.source.sql, args=pipeline.source.sql_parameters(as_of)), None


def _read_table(spark: SparkSession, pipeline: Pipeline, name: str) -> SourceTable:
    table, listing = pipeline.source.tables()[name], find_files(pipeline, name)
    kind, path = detect_format(pipeline, name, listing), pipeline.resolve_source(table.path)
    given: dict[str, Any] = {key.lower(): value for key, value in table.options.items()}
    files = [file for file, info in (listing or {}).items() if info.size]
    if files:
        # Spark reads every path as a glob, also one whose folder merely has a bracket in its name.
        literal = path if files[0].uri.startswith(path) else pipeline.resolve_source(".")
        if path.startswith(literal):
            path = re.sub(r"([*?\[\]{}\\])", r"\\\1", literal) + path.removeprefix(literal)
    with worded_errors(key_of(name)):
        if kind in TEXT_FORMATS:
            return read_text_files(spark, pipeline, table, kind, path, files)
        # Or Spark takes one file's columns for all, and leaves the others out unsaid.
        options = {"mergeschema": True, **given} if kind in ("parquet", "orc") else given
        rows = spark.read.format(kind).options(**options).load(path)
        if not rows.columns:
            raise InputError(f"{key_of(name)}.path: {table.path} has no rows. Point it at files with rows in them.")
        if kind == "parquet" and files:
            rows = _with_nanoseconds_as_times(rows, files[0])
    return SourceTable(rows, kind in _FILE_FORMATS)


def _with_nanoseconds_as_times(rows: DataFrame, file: Location) -> DataFrame:
    """pandas writes times in nanoseconds, which Spark reads only as integers."""
    with file.open_read() as source:
        times = [column.name for column in pq.read_schema(source) if getattr(column.type, "unit", "") == "ns"]
    as_integers = [name for name in times if (name, "bigint") in rows.dtypes]
    return rows.withColumns({name: F.expr(f"timestamp_micros({quoted(name)} div 1000)") for name in as_integers})
