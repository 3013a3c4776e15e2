"""Reads CSV and JSON files as a table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import SparkSession

from trimtab.ingest.csv_files import read_csv
from trimtab.ingest.json_files import read_json
from trimtab.ingest.source_table import Conventions, SourceTable
from trimtab.ingest.text_lines import TextFiles
from trimtab.ingest.text_samples import WINDOWS
from trimtab.ingest.text_types import Typing
from trimtab.serving.columns import ColumnError
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.source import Table
from trimtab.store.location import Location

TEXT_FORMATS = ("csv", "json")
_MODES = ("FAILFAST", "DROPMALFORMED", "PERMISSIVE")
_VALUE_OPTIONS = (("dateformat", "timestampformat"), ("decimal",), ("nullvalue",))
"""Those of one group settle the same question."""


def read_text_files(
    spark: SparkSession,
    pipeline: Pipeline,
    table: Table,
    kind: str,
    path: str | list[str],
    files: Sequence[Location],
    like: Conventions,
) -> SourceTable:
    """`path` is as Spark takes it. `files` are those behind it, or none where only Spark can list them.

    `like` is of a table from the same writer: its text columns stay text, its spellings settle what is ambiguous,
    and its options apply unless `table` has its own.
    """
    given: dict[str, Any] = table.reader_options()
    for group in (group for group in _VALUE_OPTIONS if given.keys().isdisjoint(group)):
        given |= {key: like.options[key] for key in group if key in like.options}
    mode = str(given.get("mode", "FAILFAST")).upper()
    if mode not in _MODES:
        raise ColumnError(f"options.mode is '{given['mode']}'. Use one of: {', '.join(_MODES)}.")
    if table.columns and kind != "csv":
        raise ColumnError("columns is for a CSV file with no header, and JSON names its own. Remove it.")
    text, typing = TextFiles(spark, path, files, given, like.options.get("encoding")), Typing(pipeline, given, like)
    read = read_csv(text, table.columns, typing, mode) if kind == "csv" else read_json(text, typing, mode)
    if not read:
        raise ColumnError(f"{table.path} has no rows. Point it at files with rows in them.")
    notes = []
    if WINDOWS in read.reading.form and not (text.known_encoding or text.usual_encoding):
        notes.append(f"The text is not UTF-8, and is read as {WINDOWS}. If it is something else, set options.encoding.")
    if skipped := read.reading.skipped:
        notes.append(f"Skipped: {', '.join(f'{what} {count:,}' for what, count in skipped.items())}.")
    options = {key: given[key] for group in _VALUE_OPTIONS for key in group if key in given}
    options |= {"encoding": text.known_encoding} if text.known_encoding and not text.is_wide else {}
    return replace(read, reading=replace(read.reading, notes=notes + read.reading.notes, options=options))
