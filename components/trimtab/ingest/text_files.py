"""Reads CSV and JSON files as a table."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import SparkSession

from trimtab.ingest import csv_files
from trimtab.ingest.source_table import SourceTable
from trimtab.serving.columns import ColumnError
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.source import Table
from trimtab.store.location import Location

TEXT_FORMATS = ("csv", "json")


def read_text_files(
    spark: SparkSession,
    pipeline: Pipeline,
    table: Table,
    kind: str,
    path: str | list[str],
    files: Sequence[Location],
    like: SourceTable | None = None,
) -> SourceTable:
    """`path` is as Spark takes it. `files` are those behind it, or none where only Spark can list them."""
    given: dict[str, Any] = {key.lower(): value for key, value in table.options.items()}
    if kind == "csv":
        options = csv_files.reader_options(files, given)
    else:
        is_array = bool(files and csv_files.sample(files[0]).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["))
        options = {"mode": "FAILFAST", "multiline": is_array, **given}
    rows = spark.read.format(kind).options(**options).load(path)
    if not rows.columns:
        raise ColumnError(f"{table.path} has no rows. Point it at files with rows in them.")
    if kind == "csv" and "inferschema" not in given:
        rows = csv_files.with_types(rows, given)
    return SourceTable(rows, has_files=True)
