"""Reads CSV. Spark's own inference would take a number column with one `NA` in it for text."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from trimtab.ingest.names import positional, quoted
from trimtab.store.location import Location

NULL_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "NaN", "nan", "?")

_DATE = r"\d{4}-\d\d-\d\d"
# Narrowest first. Integers too long for 64 bits stay text, since a double would change them.
_TYPES = {
    "bigint": r"[+-]?\d{1,18}",
    "double": r"[+-]?(\d{1,18}|(\d+\.\d*|\.\d+|\d+)[eE][+-]?\d+|\d+\.\d*|\.\d+|(?i:inf|infinity))",
    "boolean": r"(?i:true|false)",
    "date": _DATE,
    "timestamp": _DATE + r"([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?",
}
_SAMPLE_BYTES = 1 << 20


def reader_options(first_file: Location | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The user's options over our defaults: a header, RFC 4180 quoting, and no bad row passed over."""
    options: dict[str, Any] = {"header": True, "escape": '"', "mode": "FAILFAST", "enforceschema": False}
    options |= {"ignoreleadingwhitespace": True, "ignoretrailingwhitespace": True}
    if first_file:
        options |= _dialect(sample(first_file).decode(errors="replace"))
    if "delimiter" in given:
        options.pop("sep", None)
    return {**options, **given}


def sample(file: Location) -> bytes:
    with file.filesystem.open_input_stream(file.path) as stream:
        return bytes(stream.read(_SAMPLE_BYTES))


def with_types(rows: DataFrame, null_words: Sequence[str]) -> DataFrame:
    # Folders such as `day=3` give columns that have a type already.
    types = _infer_types(rows.select(*(quoted(name) for name, kind in rows.dtypes if kind == "string")), null_words)

    def typed(name: str) -> Column:
        column = F.col(quoted(name))
        return F.when(~column.isin(*null_words), column).cast(types[name]).alias(name) if name in types else column

    return rows.select(*map(typed, rows.columns))


def _infer_types(text: DataFrame, null_words: Sequence[str]) -> dict[str, str]:
    """The narrowest SQL type that holds every value of each column. Reads the table once."""
    names, words = text.columns, list(null_words)

    def possible_types(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        possible, seen = [list(_TYPES) for _ in names], set()
        for batch in batches:
            for index, column in enumerate(batch.columns):
                values = pc.unique(column).drop_null() if possible[index] else column[:0]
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
