"""Reads CSV. Spark's own inference would take a number column with one `NA` in it for text."""

import codecs
import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from trimtab.ingest.names import positional, quoted
from trimtab.serving.columns import NULL_WORDS, ColumnError
from trimtab.store.location import Location

ENCODING_OPTIONS = {"encoding", "charset"}

_DATE = r"\d{4}-\d\d-\d\d"
# Narrowest first. Integers too long for 64 bits stay text, since a double would change them.
_TYPES = {
    "bigint": r"[+-]?\d{1,18}",
    "double": r"[+-]?(\d{1,18}|(\d+\.\d*|\.\d+|\d+)[eE][+-]?\d+|\d+\.\d*|\.\d+|(?i:inf|infinity))",
    "boolean": r"(?i:true|false)",
    "date": _DATE,
    "timestamp": _DATE + r"([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?",
}
_SAMPLE_BYTES, _HEADER_BYTES = 1 << 20, 64 << 10


def reader_options(files: Sequence[Location], given: Mapping[str, Any]) -> dict[str, Any]:
    """The user's options over our defaults: a header, RFC 4180 quoting, and no bad row passed over."""
    options: dict[str, Any] = {"header": True, "escape": '"', "mode": "FAILFAST"}
    options |= {"ignoreleadingwhitespace": True, "ignoretrailingwhitespace": True}
    if files:
        start = sample(files[0])
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not given.keys() & ENCODING_OPTIONS:
            raise ColumnError(f"{files[0]} is UTF-16. Set options: {{encoding: UTF-16, multiLine: true}}.")
        options |= _dialect(start.decode(errors="replace"))
    else:
        options["enforceschema"] = False  # Only Spark can list these files, so it must compare their headers.
    if "delimiter" in given:
        options.pop("sep", None)
    options |= given
    if str(options["header"]).lower() == "true" and "comment" not in given:
        _check_headers(files)
    return options


def sample(file: Location, size: int = _SAMPLE_BYTES) -> bytes:
    try:
        with file.filesystem.open_input_stream(file.path) as stream:
            return bytes(stream.read(size))
    except OSError as error:
        raise ColumnError(f"Cannot read {file}: {error}. Check that it is whole, and readable.") from None


def _check_headers(files: Sequence[Location]) -> None:
    """Spark takes one file's header for all, and would put another file's values in the wrong columns."""

    def header(file: Location) -> bytes:
        line = sample(file, _HEADER_BYTES).removeprefix(codecs.BOM_UTF8).lstrip().partition(b"\n")[0]
        return line.translate(None, b'" \r')

    first = header(files[0]) if len(files) > 1 else b""
    for file in files[1:]:
        if header(file) not in (first, b""):
            raise ColumnError(
                f"{file} has another header than {files[0].name}. Give all files the same columns in the same order, "
                "or read them as separate views."
            )


def with_types(rows: DataFrame, given: Mapping[str, Any]) -> DataFrame:
    null_words = ("",) if "nullvalue" in given else NULL_WORDS
    # Folders such as `day=3` give columns that have a type already.
    text = rows.select(*(quoted(name) for name, kind in rows.dtypes if kind == "string"))
    types = _infer_types(text, null_words, must_be_utf8=not given.keys() & ENCODING_OPTIONS)

    def typed(name: str) -> Column:
        column = F.col(quoted(name))
        return F.when(~column.isin(*null_words), column).cast(types[name]).alias(name) if name in types else column

    return rows.select(*map(typed, rows.columns))


def _infer_types(text: DataFrame, null_words: Sequence[str], must_be_utf8: bool) -> dict[str, str]:
    """The narrowest SQL type that holds every value of each column. Reads the table once."""
    names, words = text.columns, list(null_words)

    def possible_types(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        possible, seen = [list(_TYPES) for _ in names], set()
        for batch in batches:
            for index, column in enumerate(batch.columns):
                values = pc.unique(column).drop_null()
                # Spark puts this character in place of bytes that it cannot decode.
                if must_be_utf8 and ("\ufffd" in names[index] or pc.any(pc.match_substring(values, "\ufffd")).as_py()):
                    raise ColumnError(
                        f"Column '{names[index]}' has text that is not UTF-8. "
                        "Name the file's encoding in options, as in {encoding: windows-1252}."
                    )
                values = values.filter(pc.invert(pc.is_in(values, pa.array(words, values.type))))
                if len(values):
                    seen.add(index)
                    possible[index] = [kind for kind in possible[index] if _all_match(values, _TYPES[kind])]
        schema = pa.schema({"column": pa.int32(), "types": pa.string()})
        yield pa.record_batch([list(seen), [" ".join(possible[index]) for index in seen]], schema)

    found: dict[int, list[str]] = {}
    for index, kinds in positional(text).mapInArrow(possible_types, "column int, types string").collect():
        found[index] = [kind for kind in found.get(index, _TYPES) if kind in kinds.split()]
    return {name: next(iter(found.get(index, ["double"])), "string") for index, name in enumerate(names)}


def _all_match(values: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(values, f"^(?:{pattern})$")).as_py())


def _dialect(text: str) -> dict[str, Any]:
    header = next((line for line in text.splitlines() if line.strip()), "")
    separator = max(",;\t|", key=lambda candidate: len(next(csv.reader([header], delimiter=candidate), [])))
    try:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        # Only where it is needed: Spark cannot split such a file among tasks.
        has_breaks = any("\n" in cell for row in rows for cell in row)
    except csv.Error:
        has_breaks = False
    return {"sep": separator, "multiline": has_breaks}
