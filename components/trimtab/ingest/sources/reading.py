"""Reads the source, its views and its SQL into one Spark frame."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from trimtab.dataset.parquet.table import open_snapshot
from trimtab.errors import InputError
from trimtab.ingest.sources import connectors, lineage, parquet_sources
from trimtab.ingest.sources.connectors import has_jar, read_jdbc, refuse_table
from trimtab.ingest.sources.images import read_images
from trimtab.ingest.sources.petastorm_files import read_petastorm
from trimtab.ingest.sources.source_table import Conventions, Reading, SourceTable
from trimtab.ingest.sources.test_set import with_same_types
from trimtab.ingest.sources.text.column_roles import role_of
from trimtab.ingest.sources.text.files import TEXT_FORMATS, read_text_files
from trimtab.ingest.spark import connect
from trimtab.ingest.spark.errors import worded_errors
from trimtab.serving import folded
from trimtab.spec.pipeline import Pipeline, SourceSettings
from trimtab.spec.secrets import Scrubber, from_environment
from trimtab.spec.source import FILE_FORMATS, TEST, Table, key_of
from trimtab.store import source_files
from trimtab.store.clouds import cloud_of
from trimtab.store.location import Location
from trimtab.store.query import Kept, Query

Declared = Mapping[str, pa.DataType]
"""The types of columns that may be in partition folders too."""


@dataclass(frozen=True)
class SourceRows:
    rows: DataFrame
    """After `sql`. Those columns that only the current model needs come last."""
    table: SourceTable | None
    """Where there are files and no `sql`, so that a row can be traced to its file."""
    test: DataFrame | None
    """`source.test` after `sql`, in the types of `rows` where its values fit them."""
    tables: dict[str, SourceTable]
    """Before `sql`, by their place in the pipeline file."""
    query: Query
    """Of all columns of `rows`."""
    added: list[str]
    """The columns that only the current model needs."""
    logged_query: Query | None
    """What `Kept.logged_source` makes of this run's tables, where it runs on them."""

    @property
    def schema(self) -> T.StructType:
        """The schema of the query's own result."""
        return T.StructType([column for column in self.rows.schema if column.name not in self.added])

    @property
    def source(self) -> SourceTable:
        return self.tables["source"]

    def spelling_of(self, name: str) -> str:
        reading, column = self._origin(name)
        return reading.spellings.get(column, "")

    def unit_of(self, name: str) -> str:
        reading, column = self._origin(name)
        return reading.units.get(column, "")

    def _origin(self, name: str) -> tuple[Reading, str]:
        """How the first table with such a column is written, the source or else a view; and its name there."""
        if name in self.query.derived and (only := re.fullmatch(r"(?:\w+\.)?`([^`]+)`", self.query.derived[name].text)):
            name = only[1]  # The query only renames it.
        for table in self.tables.values():
            if alike := [name] if name in table.names else [c for c in table.names if folded(c) == folded(name)]:
                return table.reading, alike[0]
        return Reading(), name

    def conventions(self, pipeline: SourceSettings) -> dict[str, Conventions]:
        """Of the source and the views that are text files, for the columns that the pipeline uses."""
        return {
            place: table.conventions().of_columns(lambda name: role_of(pipeline, name) != "unused")
            for place, table in self.tables.items()
            if table.reading.form and place != TEST
        }

    @property
    def skipped(self) -> dict[str, dict[str, int]]:
        return skipped_in(self.tables)


def skipped_in(tables: Mapping[str, SourceTable]) -> dict[str, dict[str, int]]:
    """For each table that has any, the lines and files that are no rows of it."""
    return {place: table.reading.skipped for place, table in tables.items() if table.reading.skipped}


def versions_of(tables: Mapping[str, SourceTable]) -> dict[str, dict[str, str]]:
    """For each table with a log, its format and the version that was read."""
    return {place: table.version for place, table in tables.items() if table.version}


def read_tables(
    spark: SparkSession,
    pipeline: SourceSettings,
    as_of: datetime,
    say: Callable[[str], None],
    like: Mapping[str, Conventions] | None = None,
) -> dict[str, SourceTable]:
    """`like` has, by their place in the pipeline file, how earlier files of these tables were read."""
    reader = partial(_Reader, spark, pipeline, as_of)
    names = {key_of(name): name for name in ("source", *pipeline.source.views)}
    tables = {place: reader(name, (like or {}).get(place, Conventions())).read() for place, name in names.items()}
    if pipeline.source.test:  # The pipeline file decides which of the source's options it has.
        tables[TEST] = reader(TEST, replace(tables["source"].conventions(), options={})).read()
    for place, table in tables.items():
        for note in table.reading.notes:
            say(f"{place}: {note}")
    return tables


def read_rows(
    spark: SparkSession,
    pipeline: SourceSettings,
    as_of: datetime,
    say: Callable[[str], None],
    like: Mapping[str, Conventions] | None = None,
    kept: Kept | None = None,
) -> SourceRows:
    """`like` is as for `read_tables`."""
    tables, kept = read_tables(spark, pipeline, as_of, say, like), kept or Kept()
    source, sql, parameters = tables["source"], pipeline.source.sql, pipeline.source.sql_parameters(as_of)
    views = {name: tables[key_of(name)].rows for name in pipeline.source.views}

    def queried(table: SourceTable, place: str, sql: str | None, parameters: dict[str, Any]) -> DataFrame:
        keeps_order = isinstance(pipeline, Pipeline) and not pipeline.materialize.shuffle
        rows = table.in_file_order() if keeps_order else table.rows
        if not sql:
            return rows
        with worded_errors(place):
            return connect.queried(spark, sql, {**views, "source": rows}, parameters)

    def traced(rows: DataFrame, sql: str, parameters: dict[str, Any]) -> Query:
        return lineage.traced(rows, {**views, "source": source.rows}, sql, parameters, Scrubber(pipeline.model_dump()))

    rows, test = queried(source, "source.sql", sql, parameters), None
    query, logged, definitions = traced(rows, sql, parameters) if sql else Query(), None, kept.definitions
    if before := kept.logged_source:
        with suppress(InputError):  # It may need a column or a view that is gone.
            bound = _logged_parameters(before, as_of)
            logged = traced(queried(source, "", before["sql"], bound), before["sql"], bound)
            definitions = {name: logged.definition(name) for name in kept.names}
    given = {query.definition(name).text for name in rows.columns}
    lacking = {one.text: one for one in definitions.values() if one.text not in given}
    wanted = {f"_champion_{index}": one for index, one in enumerate(lacking.values())}
    rows = lineage.with_definitions(rows, wanted, query) if wanted else rows
    wanted = {name: one for name, one in wanted.items() if name in rows.columns}
    if TEST in tables:
        test = queried(tables[TEST], f"source.sql, on {TEST}", sql, parameters)
        test = lineage.with_definitions(test, wanted, query) if wanted else test
        with worded_errors(TEST):
            rows, test = with_same_types(rows, test)
    table, query = source if source.has_files and not sql else None, replace(query, derived=query.derived | wanted)
    return SourceRows(rows, table, test, tables, query, list(wanted), logged)


def _logged_parameters(settings: Mapping[str, str], as_of: datetime) -> dict[str, Any]:
    """MLflow has each value as text, and those that were none as JSON."""
    values: dict[str, Any] = {"start": as_of - timedelta(days=1), "end": as_of} if "window" in settings else {}
    for name, text in ((key.removeprefix("params."), settings[key]) for key in settings if key.startswith("params.")):
        try:
            values[name] = json.loads(text)
        except ValueError:
            values[name] = text
    return values


@dataclass(frozen=True)
class _Reader:
    spark: SparkSession
    pipeline: SourceSettings
    as_of: datetime
    name: str
    """Of the table to read."""
    like: Conventions
    """It settles what the spellings in a text file leave open."""

    def read(self) -> SourceTable:
        table, place = self.pipeline.source.tables()[self.name], key_of(self.name)
        with worded_errors(place):
            if source_files.source_path(self.pipeline, self.name):
                return self._files(table)
            options = from_environment(table.options, f"{place}.options")
            if table.is_jdbc:
                rows = read_jdbc(self.spark, options | ({"dbtable": table.table} if table.table else {}), place)
            else:
                reader = self.spark.read.options(**options)
                reader = reader.format(table.format) if table.format else reader
                rows = reader.table(table.table) if table.table else reader.load()
            return SourceTable(connect.analysed(rows), has_files=False)

    def _files(self, table: Table) -> SourceTable:
        spark, pipeline, name = self.spark, self.pipeline, self.name
        path = source_files.source_path(pipeline, name)
        for_spark = connectors.connector_path(spark, path) if cloud_of(path) else path
        is_ours = not for_spark or (table.format or "").lower() in ("images", "petastorm")
        listing = (source_files.list_files if is_ours else source_files.find_files)(pipeline, name, self.as_of)
        kind = source_files.detect_format(pipeline, name, listing)
        if table.columns and kind not in TEXT_FORMATS:
            raise InputError(f"{key_of(name)}.columns is for CSV, and these files are {kind}. Rename columns in sql.")
        is_table = kind in source_files.TABLE_FORMATS
        if (is_table and not has_jar(spark, kind)) or (listing and kind == "parquet"):
            if snapshot := source_files.find_snapshot(pipeline, name, self.as_of):
                rows = parquet_sources.read_parquet(spark, open_snapshot(snapshot, with_counts=False))
                return SourceTable(rows, False, version={"format": snapshot.format, "version": snapshot.version})
            if is_table:
                raise InputError(f"{key_of(name)}.path: {path} is no {kind.title()} table. Correct it, or the format.")
        if is_table or not listing:
            if kind == "parquet":
                refuse_table(spark, for_spark or path)
            return self._with_spark(table, kind, for_spark or path, [], {})
        root, files = source_files.root_folder(path), [file for file, info in listing.items() if info.size]
        if kind == "images":
            return _without_options(read_images(spark, root, listing, key_of(name)), table)
        if kind == "petastorm":
            tensors = [column for column, feature in (pipeline.features or {}).items() if feature.kind == "tensor"]
            tensors += [one.label for one in pipeline.by_label] if isinstance(pipeline, Pipeline) else []
            rows = read_petastorm(spark, path, listing, tensors, key_of(name))
            return _without_options(SourceTable(rows, has_files=False), table)
        if kind == "parquet":
            with_spark = partial(self._listed, table, kind, for_spark, listing) if for_spark else None
            return parquet_sources.read_parquet_source(spark, path, files, table.reader_options(), with_spark)
        if not for_spark and kind in FILE_FORMATS:
            copy = connectors.local_copy(spark, root, files, kind)
            files = [copy / file.uri.removeprefix(root.uri).lstrip("/") for file in files]
            return self._with_spark(table, kind, _literal(copy.uri), files, {})
        return self._listed(table, kind, for_spark or path, listing, {})

    def _listed(
        self, table: Table, kind: str, for_spark: str, listing: source_files.Files, declared: Declared
    ) -> SourceTable:
        """Has Spark read the files that were listed, which under a window may be fewer than its path has."""
        pipeline, path = self.pipeline, source_files.source_path(self.pipeline, self.name)
        root, files = source_files.root_folder(path), [file for file, info in listing.items() if info.size]
        if pipeline.source.window and len(listing) < len(source_files.list_files(pipeline, self.name)):
            base = root.uri if root.is_local else for_spark.rstrip("/")
            folders = [base + folder.removeprefix(root.uri) for folder in dict.fromkeys(f.parent.uri for f in files)]
            table = table.model_copy(update={"options": {"basepath": base, **table.reader_options()}})
            return self._with_spark(table, kind, list(map(_literal, folders)), files, declared)
        literal = for_spark if files[0].uri.startswith(path) else pipeline.resolve_source(".")
        if for_spark.startswith(literal):
            for_spark = _literal(literal) + for_spark.removeprefix(literal)
        return self._with_spark(table, kind, for_spark, files, declared)

    def _with_spark(
        self, table: Table, kind: str, path: str | list[str], files: Sequence[Location], declared: Declared
    ) -> SourceTable:
        given = table.reader_options()

        def read() -> SourceTable:
            if kind in TEXT_FORMATS:
                return read_text_files(self.spark, self.pipeline, table, kind, path, files, self.like)
            # Or Spark takes one file's columns for all, and leaves the others out unsaid.
            options = {"mergeschema": True} if kind in ("parquet", "orc") else {}
            rows = self.spark.read.format(kind).options(**options | given).load(path)
            if not rows.columns:
                place = f"{key_of(self.name)}.path: {table.path}"
                raise InputError(f"{place} has no rows. Point it at files with rows in them.")
            return SourceTable(rows, kind in FILE_FORMATS)

        base = str(given.get("basepath", path))
        return parquet_sources.with_partition_types(self.spark, read, base, files, declared)


def _without_options(read: SourceTable, table: Table) -> SourceTable:
    if not table.options:
        return read
    return replace(
        read, reading=replace(read.reading, notes=[*read.reading.notes, parquet_sources.unused_options(table.options)])
    )


def _literal(path: str) -> str:
    """Spark reads every path as a glob, also one whose folder merely has a bracket in its name."""
    return re.sub(r"([*?\[\]{}\\])", r"\\\1", path)
