"""A table as it was read, the place of a row in its files, and words for its counts and its version."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

FILE, FILE_ORDER = "_trimtab_file", "_trimtab_order"

FILLED = "Missing values filled"


@dataclass(frozen=True)
class Reading:
    """What was inferred about text files. Empty for a format that carries its own types."""

    form: str = ""
    """Such as "CSV in UTF-8, separated by ';'"."""
    skipped: dict[str, int] = field(default_factory=dict)
    """Lines and rows that are no rows of the table, by what they are."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the user: what was skipped, and each guess that could be wrong."""
    spellings: dict[str, str] = field(default_factory=dict)
    """For each column that was converted from text, a key of `serving.spellings.SPELLINGS`."""
    options: dict[str, Any] = field(default_factory=dict)
    """Those of the user's options that say what a value means, and not where it stands in the file."""
    units: dict[str, str] = field(default_factory=dict)
    """For each column of numbers, the unit that was dropped from them, or the empty text."""


@dataclass(frozen=True)
class Conventions:
    """How one table of text was read, which settles what another from the same writer leaves open."""

    spellings: dict[str, str] = field(default_factory=dict)
    text: list[str] = field(default_factory=list)
    """The columns that stayed text."""
    options: dict[str, Any] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)

    def of_columns(self, is_kept: Callable[[str], bool]) -> "Conventions":
        spellings = {name: spelling for name, spelling in self.spellings.items() if is_kept(name)}
        units = {name: unit for name, unit in self.units.items() if is_kept(name)}
        return Conventions(spellings, list(filter(is_kept, self.text)), self.options, units)


@dataclass(frozen=True)
class SourceTable:
    rows: DataFrame
    has_files: bool
    reading: Reading = field(default_factory=Reading)
    version: dict[str, str] = field(default_factory=dict)
    """The `format` and `version` of a table with a log."""

    @cached_property
    def names(self) -> list[str]:
        return self.rows.columns

    def conventions(self) -> Conventions:
        text = [name for name, kind in self.rows.dtypes if kind == "string"]
        return Conventions(self.reading.spellings, text, self.reading.options, self.reading.units)

    def with_places(self) -> DataFrame:
        """Adds each row's file, and a value that sorts the rows of a file as they stand in it."""
        order = F.struct(F.col("_metadata.file_block_start").alias("block"), F.monotonically_increasing_id())
        return self.rows.select("*", F.col("_metadata.file_path").alias(FILE), order.alias(FILE_ORDER))

    def in_file_order(self) -> DataFrame:
        """Spark would otherwise put the largest file first."""
        return self.with_places().orderBy(FILE, FILE_ORDER).drop(FILE, FILE_ORDER) if self.has_files else self.rows


def first_place(table: SourceTable, condition: Column) -> tuple[str, int] | None:
    """The file, and the position there from 0, of the first row that meets a condition."""
    placed = table.with_places().select(FILE, FILE_ORDER, condition.alias("found")).localCheckpoint()
    first = placed.where("found").orderBy(FILE, FILE_ORDER).first()
    if not first:
        return None
    block, number = first[FILE_ORDER]
    earlier = F.col(FILE_ORDER) < F.struct(F.lit(block).cast("long").alias("block"), F.lit(number).cast("long"))
    return re.sub("^file:/+", "/", first[FILE]), placed.where((F.col(FILE) == first[FILE]) & earlier).count()


def say_counts(say: Callable[[str], None], what: str, by_column: Mapping[str, int]) -> None:
    """Says nothing where there are none."""
    if by_column:
        say(f"{what}: " + ", ".join(f"{name} {count:,}" for name, count in by_column.items()))


def version_in_words(place: str, read: Mapping[str, str]) -> str:
    """`read` has the `format` and `version` of the table at that place in the pipeline file."""
    return f"{place}: {read['format'].title()} table, version {read['version']}"
