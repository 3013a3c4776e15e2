"""Reads CSV and JSON files as a table.

An untidy file gives the table that the clean one would: the same types and values, and so the same row ids and split.
Where it can be read in two ways, the error names the value and the option to set.
"""

from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import SparkSession

from trimtab.ingest.sources.source_table import Conventions, SourceTable
from trimtab.ingest.sources.text.column_types import Typing
from trimtab.ingest.sources.text.csv_files import read_csv
from trimtab.ingest.sources.text.json_files import read_json
from trimtab.ingest.sources.text.lines import TextFiles
from trimtab.serving import ColumnError
from trimtab.spec.pipeline import SourceSettings
from trimtab.spec.source import Table
from trimtab.store.location import Location

TEXT_FORMATS = ("csv", "json")
_ALIASES = {"delimiter": "sep", "charset": "encoding"}
_CHOICES = {"mode": ("failfast", "dropmalformed", "permissive"), "decimal": (".", ","), "classCase": ("lower", "keep")}
_CHOICES |= dict.fromkeys(("header", "inferSchema", "multiLine", "unitRow"), ("true", "false"))
_VALUE_OPTIONS = (("dateformat", "timestampformat"), ("decimal",), ("nullvalue",), ("totalrows",), ("unitrow",))
"""Those of one group settle the same question."""


def read_text_files(
    spark: SparkSession,
    pipeline: SourceSettings,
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
    given = {_ALIASES.get(key, key): value for key, value in table.reader_options().items()}
    for group in [group for group in _VALUE_OPTIONS if given.keys().isdisjoint(group)]:
        given |= {key: like.options[key] for key in group if key in like.options}
    for name, choices in _CHOICES.items():
        if (key := name.lower()) in given:
            if (choice := str(given[key]).lower()) not in choices:
                raise ColumnError(f"options.{name} is '{given[key]}'. Use {' or '.join(map(repr, choices))}.")
            given[key] = {"true": True, "false": False}.get(choice, choice)
    if table.columns and kind != "csv":
        raise ColumnError("columns is for a CSV file with no header, and JSON names its own. Remove it.")
    text, typing = TextFiles(spark, path, files, given, like.options.get("encoding")), Typing(pipeline, given, like)
    read = text.names and (read_csv(text, table.columns, typing) if kind == "csv" else read_json(text, typing))
    if not read:
        raise ColumnError(f"{table.path} has no rows. Point it at files with rows in them.")
    options, notes = {key: given[key] for group in _VALUE_OPTIONS for key in group if key in given}, []
    if "encoding" in given and not text.is_wide:
        options["encoding"] = text.encoding
    elif not text.encoding.startswith("UTF") and not text.usual_encoding:
        notes.append(f"The text is not UTF-8, and is read as {text.encoding}. If that is wrong, set options.encoding.")
    if skipped := {what: count for what, count in read.reading.skipped.items() if count > 0}:
        notes.append(f"Skipped: {', '.join(f'{what} {count:,}' for what, count in skipped.items())}.")
    found = {"notes": notes + typing.notes, "spellings": typing.spellings, "units": typing.units}
    return replace(read, reading=replace(read.reading, skipped=skipped, options=options, **found))  # type: ignore[arg-type]
