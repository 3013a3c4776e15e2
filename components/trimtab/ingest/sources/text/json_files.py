"""Reads JSON: one object a line, or objects and arrays of objects in any layout.

Comments, and a comma after the last item, are allowed.
"""

import json
import re
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.ingest.sources.source_table import Reading, SourceTable, first_place
from trimtab.ingest.sources.text.cell_profiles import DATA
from trimtab.ingest.sources.text.column_types import Typing
from trimtab.ingest.sources.text.lines import CORRUPT, LINE, UTF_8, TextFiles
from trimtab.ingest.spark.connect import is_connect
from trimtab.ingest.spark.names import quoted
from trimtab.ingest.spark.versions import made_valid_utf8
from trimtab.serving import ColumnError

_STRING = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_NEXT_ARRAY, _NEXT_OBJECT = r"\}\s*\]\s*,?\s*[\[{/]", r"\}\s*,?\s*[{/]"
_GAP = r"(?:\s*\](?:\s*\[?|,\r?\n\[))?\s*(?=\{)"  # Between two values that stand at the top.
# These turn what a file or a line holds into one array, and leave the text in quotes alone.
_TIDYING = (
    (rf"({_STRING})|^\ufeff|//.*|/\*(?s:.*?)\*/", "$1"),
    (r"(?s)^\s*+(?!\[)(.+)", "[$1]"),
    (rf"({_STRING})|,(?=\s*[\]}}])", "$1"),
    (rf"""\G((?:{_STRING}|[^"'}}]++|\}}(?!{_GAP}))*+\}}){_GAP}""", "$1,"),
)


def read_json(files: TextFiles, typing: Typing) -> SourceTable | None:
    """None if the files hold no object."""
    starts = [files.text(name, 64_000) for name in (files.names if files.listed else files.names[:1])]
    heads = [re.sub(r"^(?:\s|//.*|/\*(?s:.*?)\*/)*", "", start[:64_000], count=1) for start in starts]
    spans_lines = any(re.match(r"\[|\{(?:[^\r\n]*[^\s}][ \t]*,|[^\r\n]*[\[{])?[ \t]*[\r\n]", head) for head in heads)
    is_whole, mode = files.given.get("multiline", spans_lines), files.given.get("mode", "failfast")
    # Spark reads the first value of a line or a file, and drops the rest unsaid.
    several = _NEXT_ARRAY if is_whole else f"{_NEXT_ARRAY}|{_NEXT_OBJECT}"
    [needs_care] = files.census(several, F.col(LINE).rlike(several), whole=is_whole)
    # It also expands the name of a multi-line file twice.
    needs_care |= is_whole and bool(
        {head[:1] for head in heads} - {"["} or re.search(r"[*?\[\]{}\\,]", "".join(files.names))
    )
    options = {"allowcomments": True, **files.given, "mode": "permissive", "columnnameofcorruptrecord": CORRUPT}
    options = {key: str(value) for key, value in options.items() if key not in ("encoding", "multiline")}
    is_plain = files.encoding == UTF_8 and not needs_care
    rows = files.spark.read.format("json").options(**options, multiline=is_whole).load(files.path) if is_plain else None
    if rows is None or CORRUPT in rows.columns:
        rows = _tidied(files, options, is_whole)
    is_bad = F.col(CORRUPT).isNotNull() if CORRUPT in rows.columns else F.lit(False)
    if CORRUPT in rows.columns and mode == "failfast":
        raise ColumnError(_malformed(rows, is_whole))
    if not {*rows.columns} - {CORRUPT}:
        return None
    what, is_dropped = "malformed files" if is_whole else "malformed rows", is_bad & F.lit(mode == "dropmalformed")
    counts = typing.survey(rows, F.when(is_dropped, what).otherwise(DATA))
    own = str(files.given.get("columnnameofcorruptrecord", "_corrupt_record"))
    rows = rows.withColumnRenamed(CORRUPT, own) if mode == "permissive" else rows.where(~is_dropped).drop(CORRUPT)
    form = f"JSON in {files.encoding}, {'one value a file' if is_whole else 'one object a line'}"
    return SourceTable(typing.typed(rows), True, Reading(form, {what: counts[what]}))


def _tidied(files: TextFiles, options: dict[str, Any], is_whole: bool) -> DataFrame:
    lines = files.lines(whole=is_whole or files.is_wide)
    text = F.col(LINE)
    text = F.decode(text.cast("binary"), files.encoding) if files.encoding != UTF_8 else made_valid_utf8(text)
    lines = lines.withColumn(LINE, F.explode(F.split(text, r"[\r\n]")) if files.is_wide and not is_whole else text)
    text = F.col(LINE)
    for pattern, replacement in _TIDYING:
        text = F.regexp_replace(text, pattern, replacement)
    lines = lines.withColumn(LINE, text).where(F.col(LINE).rlike(r"\S"))
    texts: Any = lines.select(LINE) if is_connect(files.spark) else lines.select(LINE).rdd.map(lambda row: row[0])
    schema = files.spark.read.options(**options).json(texts).schema
    parsed = F.from_json(LINE, T.ArrayType(schema), options)
    if CORRUPT in schema.names:
        parsed = F.coalesce(parsed, F.array(F.from_json(LINE, schema, options)))
    folders = [quoted(name) for name in lines.columns if name != LINE]
    return lines.select(F.inline(parsed), *folders) if schema.names else lines.select()


def _malformed(rows: DataFrame, is_whole: bool) -> str:
    file, position = first_place(SourceTable(rows, True), F.col(CORRUPT).isNotNull()) or ("A file", 0)
    row = SourceTable(rows.where(F.col(CORRUPT).isNotNull()), True).in_file_order().select(CORRUPT).head()
    text, fault = row[0][1:-1] if row else "", "it holds another value"
    try:
        json.loads(f"[{text}]")
    except json.JSONDecodeError as error:
        text, fault = text[max(0, error.pos - 40) :], error.msg.lower() + f", in line {error.lineno}" * is_whole
    if is_whole:
        return f"{file} is not a JSON array of objects: {fault}: {text[:80]!r}. Correct it."
    return (
        f"{file}: row {position} (from 0) is not a JSON object: {fault}: {text[:80]!r}. "
        "Correct it, or set options: {mode: DROPMALFORMED} to skip and count such rows."
    )
