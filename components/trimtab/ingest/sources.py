"""Reads the source, its views and its SQL into one Spark frame."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from trimtab.errors import InputError
from trimtab.ingest import csv_files
from trimtab.ingest.names import quoted
from trimtab.ingest.session import worded_errors
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location
from trimtab.store.source_files import detect_format, find_files, key_of

FILE, FILE_ORDER = "_trimtab_file", "_trimtab_order"
_FILE_FORMATS = ("csv", "json", "parquet", "orc", "avro", "xml")


@dataclass(frozen=True)
class SourceTable:
    rows: DataFrame
    has_files: bool

    def with_places(self) -> DataFrame:
        """Adds each row's file, and a value that sorts the rows of a file as they stand in it."""
        order = F.struct(F.col("_metadata.file_block_start").alias("block"), F.monotonically_increasing_id())
        return self.rows.select("*", F.col("_metadata.file_path").alias(FILE), order.alias(FILE_ORDER))

    def in_file_order(self) -> DataFrame:
        """Spark would otherwise put the largest file first."""
        return self.with_places().orderBy(FILE, FILE_ORDER).drop(FILE, FILE_ORDER) if self.has_files else self.rows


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


def first_place(table: SourceTable, condition: Column) -> tuple[str, int] | None:
    """The file, and the position there from 0, of the first row that meets a condition."""
    placed = table.with_places().select(FILE, FILE_ORDER, condition.alias("found")).localCheckpoint()
    first = placed.where("found").orderBy(FILE, FILE_ORDER).first()
    if not first:
        return None
    block, number = first[FILE_ORDER]
    earlier = F.col(FILE_ORDER) < F.struct(F.lit(block).cast("long").alias("block"), F.lit(number).cast("long"))
    return re.sub("^file:/+", "/", first[FILE]), placed.where((F.col(FILE) == first[FILE]) & earlier).count()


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
        rows = spark.read.format(kind).options(**_options(kind, files, given)).load(path)
        if not rows.columns:
            raise InputError(f"{key_of(name)}.path: {table.path} has no rows. Point it at files with rows in them.")
        if kind == "csv" and "inferschema" not in given:
            rows = csv_files.with_types(rows, given)
        elif kind == "parquet" and files:
            rows = _with_nanoseconds_as_times(rows, files[0])
    return SourceTable(rows, kind in _FILE_FORMATS)


def _options(kind: str, files: Sequence[Location], given: Mapping[str, Any]) -> dict[str, Any]:
    if kind == "csv":
        return csv_files.reader_options(files, given)
    if kind == "json":
        is_array = bool(files and csv_files.sample(files[0]).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["))
        return {"mode": "FAILFAST", "multiline": is_array, **given}
    # Or Spark takes one file's columns for all, and leaves the others out unsaid.
    return {"mergeschema": True, **given} if kind in ("parquet", "orc") else dict(given)


def _with_nanoseconds_as_times(rows: DataFrame, file: Location) -> DataFrame:
    """pandas writes times in nanoseconds, which Spark reads only as integers."""
    with file.open_read() as source:
        times = [column.name for column in pq.read_schema(source) if getattr(column.type, "unit", "") == "ns"]
    as_integers = [name for name in times if (name, "bigint") in rows.dtypes]
    return rows.withColumns({name: F.expr(f"timestamp_micros({quoted(name)} div 1000)") for name in as_integers})
