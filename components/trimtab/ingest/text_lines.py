"""Text files as lines of bytes: samples for the driver, and one pass for what a sample cannot show."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from trimtab.ingest import text_samples
from trimtab.ingest.text_samples import SAMPLE_BYTES, UTF_8
from trimtab.serving.columns import ColumnError
from trimtab.store.location import Location

LINE = "_trimtab_line"
_OWN_OPTIONS = ("encoding", "charset", "linesep", "wholetext")
_SAMPLE_LINES = 1000
_DRIVER_BYTES, _PLAIN_SUFFIXES = 64 << 20, (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class Census:
    encoding: str
    blank: int
    comments: int
    has_open_quotes: bool
    """A line ends inside a quoted cell."""
    has_odd_quote: bool
    matching: list[int]
    """Lines that match each of the patterns asked for."""


@dataclass(frozen=True)
class TextFiles:
    spark: SparkSession
    path: str | list[str]
    """As Spark takes it."""
    listed: Sequence[Location]
    """Empty where only Spark can list the files."""
    given: Mapping[str, Any]
    """The user's options, with their names in lower case."""
    usual_encoding: str | None = None
    """Of the same writer's other files. It is taken only for text that is not UTF-8."""

    @cached_property
    def names(self) -> list[str]:
        pattern = {"pathglobfilter", "modifiedafter", "modifiedbefore"} & self.given.keys()
        if self.listed and not pattern:
            return [file.uri for file in self.listed]
        return sorted(re.sub("^file:/+", "/", unquote(uri)) for uri in self._reader().load(self.path).inputFiles())

    @cached_property
    def first_start(self) -> bytes:
        return self.start(self.names[0]) if self.names else b""

    @cached_property
    def known_encoding(self) -> str | None:
        """What the user named, or the first bytes prove."""
        named = self.given.get("encoding") or self.given.get("charset")
        start = self.first_start
        return text_samples.named_encoding(str(named), start) if named else text_samples.wide_encoding(start)

    @property
    def is_wide(self) -> bool:
        return text_samples.is_wide(self.known_encoding or UTF_8)

    def start(self, name: str, size: int = SAMPLE_BYTES) -> bytes:
        """A file's first bytes, decompressed. They may end inside a line."""
        by_arrow = self.listed and not name.lower().endswith((".deflate", ".zstd"))
        start = text_samples.read_start(Location(name), size) if by_arrow else b""
        if not by_arrow or start.startswith(text_samples.GZIP):
            literal = re.sub(r"([*?\[\]{}\\])", r"\\\1", name)
            lines = self.spark.read.schema(f"{LINE} string").text(literal, lineSep="\n").limit(_SAMPLE_LINES)
            cut = F.substring(F.col(LINE).cast("binary"), 1, size)
            start = b"\n".join(bytes(row[0]) for row in lines.select(cut).collect())[:size]
        text_samples.refuse_binary(name, start)
        return start

    def text(self, name: str, encoding: str, size: int = SAMPLE_BYTES) -> str:
        start = self.first_start if name == self.names[0] else self.start(name, size)
        own = text_samples.wide_encoding(start)
        if own and own != encoding:
            raise ColumnError(f"{name} is in {own}, but is read as {encoding}. Save all files in one encoding.")
        return text_samples.decoded(start, encoding)

    def lines(self, whole: bool = False) -> DataFrame:
        """`LINE` holds the bytes of each line, or of each file, undecoded. Partition columns follow."""
        options: dict[str, Any] = {"wholetext": whole}
        if self.is_wide:
            text = text_samples.decoded(self.first_start, str(self.known_encoding))
            options |= {"encoding": self.known_encoding, "linesep": "\n" if "\n" in text else "\r"}
        if "linesep" in self.given:
            options["linesep"] = self.given["linesep"]
        rows: DataFrame = self._reader().options(**options).load(self.path)
        return rows

    def census(self, separator: str = ",", quote: str = "", comment: str = "", patterns: Sequence[str] = ()) -> Census:
        """Reads every line once: in the executors, unless the files are small and have nothing to count."""
        if not (comment or patterns) and self._are_small_and_plain(quote):
            return Census(self.known_encoding or UTF_8, 0, 0, False, False, [])
        line, file = F.col(LINE), F.col("_metadata.file_path")
        text = F.translate(line, "\0", "") if self.is_wide else line
        is_comment = text.startswith(comment) if comment else F.lit(False)
        has_quote = text.contains(quote) & ~is_comment if quote else F.lit(False)
        is_invalid = F.lit(False) if self.known_encoding else ~F.is_valid_utf8(line)
        quotes = F.octet_length(text) - F.octet_length(F.replace(text, F.lit(quote)))
        facts = self.lines().agg(
            F.count_if(text.rlike(r"^\s*$")),
            F.count_if(is_comment),
            F.count_if(has_quote & text.rlike(_open_quote(separator, quote or '"'))),
            F.sum(F.when(has_quote, quotes).otherwise(0)),
            F.max(F.when(is_invalid, F.struct(line.cast("binary"), file))),
            F.max(F.when(~is_invalid & (F.octet_length(line) != F.length(line)), file)),
            *(F.count_if(text.rlike(pattern)) for pattern in patterns),
        )
        [(blank, comments, open_quotes, all_quotes, invalid, valid, *matching)] = facts.collect()
        encoding = self.known_encoding or UTF_8
        if invalid:
            sample, name = bytes(invalid[0]), re.sub("^file:/+", "/", unquote(invalid[1]))
            if own := text_samples.wide_encoding(sample) or text_samples.wide_encoding(self.start(name, 200)):
                raise ColumnError(f"{name} is in {own}, but {self.names[0]} is not. Save all files in one encoding.")
            if valid:
                raise ColumnError(
                    f"{name} has text that is not UTF-8, {sample[:60]!r}, while other lines are. Save all text in one "
                    "encoding, or set options: {encoding: UTF-8} to read such bytes as a replacement sign."
                )
            encoding = self.usual_encoding or text_samples.legacy_encoding(name, sample)
        return Census(encoding, blank, comments, bool(open_quotes), bool((all_quotes or 0) % 2), matching)

    def _are_small_and_plain(self, quote: str) -> bool:
        if not self.listed or self.is_wide or "linesep" in self.given:
            return False
        if not all(file.is_local and file.name.lower().endswith(_PLAIN_SUFFIXES) for file in self.listed):
            return False
        try:
            is_small = sum(os.path.getsize(file.path) for file in self.listed) <= _DRIVER_BYTES
            return is_small and all(text_samples.is_plain(file.read_bytes(), quote) for file in self.listed)
        except OSError:
            return False  # Spark's pass words it.

    def _reader(self) -> Any:
        options = {key: value for key, value in self.given.items() if key not in _OWN_OPTIONS}
        return self.spark.read.format("text").schema(f"{LINE} string").options(**options)


def _open_quote(separator: str, quote: str) -> str:
    """A Java pattern. A quote counts only at the start of a cell, so `5" disk` opens nothing."""
    s, q = (f"\\x{{{ord(sign[-1]):x}}}" for sign in (separator, quote))
    inside = f" *+{q}(?:[^{q}]++|{q}{q})*+"
    return f"^\\ufeff?(?:(?:{inside}{q}|(?! *{q}))[^{s}]*+{s})*+{inside}$"
