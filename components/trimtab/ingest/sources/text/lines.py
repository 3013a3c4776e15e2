"""Text files as lines: the start of each for the driver, and one pass for what the starts cannot show."""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from trimtab.ingest.spark.versions import is_valid_utf8
from trimtab.serving import ColumnError
from trimtab.spec.encodings import WINDOWS, encoding_of
from trimtab.store.location import Location

LINE, CORRUPT, UTF_8 = "_trimtab_line", "_trimtab_corrupt", "UTF-8"
_SAMPLE_BYTES = 1 << 20
_JAVA_NAMES = {"utf-8": UTF_8, "utf-8-sig": UTF_8, WINDOWS: "windows-1252", "mac-roman": "x-MacRoman"}
_NOT_TEXT = {
    b"\x1f\x8b": "is compressed with gzip. Add .gz to its name",
    b"PK\x03\x04": "is a zip archive or an Excel workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "is an Excel workbook. Save it as CSV",
    b"PAR1\x15": "is Parquet. Set format: parquet",
}


@dataclass
class TextFiles:
    spark: SparkSession
    path: str | list[str]
    """As Spark takes it."""
    listed: Sequence[Location]
    """Empty where only Spark can list the files."""
    given: Mapping[str, Any]
    """The user's options, with their names in lower case."""
    usual_encoding: str | None = None
    """Of the same writer's other files. It is taken only for text that is not Unicode."""

    @cached_property
    def names(self) -> list[str]:
        if self.listed and self.given.keys().isdisjoint(("pathglobfilter", "modifiedafter", "modifiedbefore")):
            return [file.uri for file in self.listed]
        return sorted(re.sub("^file:/+", "/", unquote(uri)) for uri in self.lines().inputFiles())

    @cached_property
    def sample(self) -> bytes:
        return self._start(self.names[0], _SAMPLE_BYTES)

    @cached_property
    def encoding(self) -> str:
        """Java's name for it. `census` corrects it where only later lines show it."""
        named = str(self.given.get("encoding", ""))
        is_open = re.fullmatch(r"(?i)|utf[-_]?(16|32).*", named)  # The bytes tell the byte order best.
        return self._detected(self.sample) if is_open else _JAVA_NAMES.get(_codec(named), named)

    @property
    def is_wide(self) -> bool:
        return self.encoding.startswith(("UTF-16", "UTF-32"))

    def text(self, name: str, size: int = _SAMPLE_BYTES) -> str:
        """The start of a file, decompressed. It may end inside a line."""
        start = self.sample if name == self.names[0] else self._start(name, size)
        return start.decode(_codec(self.encoding), errors="replace").removeprefix("\ufeff")

    def lines(self, whole: bool = False) -> DataFrame:
        """`LINE` holds the bytes of each line, or of each file, undecoded. Partition columns follow."""
        options = {key: value for key, value in self.given.items() if key != "encoding"} | {"wholetext": whole}
        return self.spark.read.format("text").schema(f"{LINE} string").options(**options).load(self.path)

    def census(self, signs: str, *sums: Column, whole: bool = False) -> list[int]:
        """Sums over all lines. They are 0 for a file that lacks the pattern `signs`, so a small one needs no job."""
        is_all = bool(self.listed) and len(self.names) == 1 and len(self.sample) < _SAMPLE_BYTES
        if is_all and not re.search(signs, self.text(self.names[0])):
            return [0] * len(sums)
        line = F.col(LINE)
        is_valid, is_ascii = is_valid_utf8(line), F.octet_length(line) == F.length(line)
        odd = F.max(F.when(~is_valid, line.cast("binary"))), F.bool_or(is_valid & ~is_ascii)
        [(invalid, has_utf_8, *found)] = self.lines(whole).agg(*odd, *(F.sum(n.cast("long")) for n in sums)).collect()
        if invalid and not self.is_wide and "encoding" not in self.given:
            self.encoding = self._detected(bytes(invalid))
            if self.encoding == UTF_8 or (has_utf_8 and not self.usual_encoding):
                raise ColumnError(
                    f"{self.place} has text that is not UTF-8, {bytes(invalid[:60])!r}, while other lines are. "
                    "Save it in one encoding, or set options: {encoding: UTF-8} to replace such bytes."
                )
        return [count or 0 for count in found]

    def _detected(self, content: bytes) -> str:
        try:
            found = encoding_of(content)
        except UnicodeError as error:
            if self.usual_encoding:
                return self.usual_encoding
            raise ColumnError(
                f"{self.place} has text that is neither UTF-8 nor Windows-1252 throughout: {error}. Save it as UTF-8, "
                "or name its encoding in options, as in {encoding: windows-1251}, Shift_JIS or GBK."
            ) from None
        usual = self.usual_encoding if found == WINDOWS else None
        return usual or _JAVA_NAMES.get(found, re.sub("-(?=[LB]E)", "", found.upper()))

    @property
    def place(self) -> str:
        return self.names[0] if len(self.names) == 1 else "A file"

    def _start(self, name: str, size: int) -> bytes:
        if self.listed and not name.lower().endswith((".deflate", ".zstd")):
            try:
                with (file := Location(name)).filesystem.open_input_stream(file.path) as stream:
                    start = bytes(stream.read(size))
            except OSError as error:
                raise ColumnError(f"Cannot read {name}: {error}. Check that it is whole, and readable.") from None
        else:
            lines = self.spark.read.text(re.sub(r"([*?\[\]{}\\])", r"\\\1", name), lineSep="\n").limit(1000)
            start = b"\n".join(row[0] for row in lines.select(F.col("value").cast("binary").substr(1, size)).collect())
        if advice := next((advice for mark, advice in _NOT_TEXT.items() if start.startswith(mark)), None):
            raise ColumnError(f"{name} {advice}.")
        return start


def _codec(name: str) -> str:
    try:
        return codecs.lookup(re.sub(r"(?i)^(x-)?(windows-|ibm)?", "", name)).name
    except LookupError:
        raise ColumnError(f"options.encoding is '{name}', which is unknown. Use one such as UTF-8.") from None
