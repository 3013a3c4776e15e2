"""Reads JSON: one object a line, or one array of objects a file."""

import json
import re
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.ingest import text_survey
from trimtab.ingest.cell_profiles import Profile
from trimtab.ingest.column_roles import Role, role_of
from trimtab.ingest.csv_layout import is_on
from trimtab.ingest.csv_rows import CORRUPT, MALFORMED
from trimtab.ingest.names import quoted
from trimtab.ingest.source_table import Reading, SourceTable, first_place
from trimtab.ingest.text_lines import LINE, TextFiles
from trimtab.ingest.text_samples import UTF_8
from trimtab.ingest.text_survey import DATA
from trimtab.ingest.text_types import Typing
from trimtab.serving.columns import ColumnError
from trimtab.serving.spellings import SPELLINGS

_SHAPE_BYTES = 64 << 10
_COMMENTS = re.compile(r"(?:\s|//.*|/\*(?s:.*?)\*/)*")
_TWO_VALUES = r'^(?:"(?:[^"\\]++|\\.)*+"|[^"\x27/}\]]++|[}\]](?!\s*[{\[]))*+[}\]]'
_ARRAY_START = r"^\[\s*(?:\{|$)"
_SEVERAL_VALUES = (
    "several JSON values that are neither one a line nor in one array. Put each on one line, as `jq -c` does."
)
_TRAILING_COMMA = r'("(?:[^"\\]++|\\.)*+")|,(?=\s*[\]}])'


def read_json(files: TextFiles, typing: Typing, mode: str) -> SourceTable | None:
    """None if the files hold no object."""
    if not files.names:
        return None
    census = files.census(comment="//", patterns=(_TWO_VALUES, _ARRAY_START))
    is_whole = is_on(files.given["multiline"]) if "multiline" in files.given else _is_whole(files, census.encoding)
    joined, arrays = census.matching
    if joined or (is_whole and arrays > len(files.names) and "multiline" not in files.given):
        raise ColumnError(f"{files.names[0] if len(files.names) == 1 else 'A file'} holds {_SEVERAL_VALUES}")
    options = {"allowcomments": True, **files.given, "multiline": is_whole, "mode": "PERMISSIVE"}
    options |= {"columnnameofcorruptrecord": CORRUPT}
    # Spark expands a multi-line file's name twice, and finds no line ends in UTF-16.
    is_awkward = files.is_wide or (is_whole and any(re.search(r"[*?\[\]{}\\,]", name) for name in files.names))
    rows = _parsed(files, options, census.encoding, through_text=is_awkward)
    if CORRUPT in rows.columns and mode != "PERMISSIVE" and not is_awkward:
        # That way forgives a last comma, and lets the corrupt records be counted and found.
        rows = _parsed(files, options, census.encoding, through_text=True)
    if CORRUPT in rows.columns and mode == "FAILFAST":
        raise ColumnError(_malformed(files, rows, is_whole))
    names = [name for name in rows.columns if name != CORRUPT]
    if not names:
        return None

    text = [name for name, dtype in rows.dtypes if dtype == "string" and name != CORRUPT]
    skipped = {} if is_whole else {"empty rows": census.blank, "comment lines": census.comments}
    if CORRUPT in rows.columns and mode == "DROPMALFORMED":
        skipped["malformed files" if is_whole else MALFORMED] = rows.where(F.col(CORRUPT).isNotNull()).count()
        rows = rows.where(F.isnull(CORRUPT))
    profiles = text_survey.survey(rows, text, F.lit(DATA), files.given).profiles if text else {}
    roles = {name: role_of(typing.pipeline, name) for name in text}
    profiles = {name: profile for name, profile in profiles.items() if not _is_meant_as_text(profile, roles[name])}
    types, notes = typing.choose(rows, profiles)
    values, spellings, words = typing.by_pattern(rows, types), {}, text_survey.null_words(files.given)
    for name, chosen in types.items():
        if chosen.spelling and name not in values:
            if chosen.sql in ("date", "timestamp") and roles[name] != "time":
                chosen = replace(chosen, sql="string")  # As JSON's own ISO dates are.
            values[name], spellings[name] = text_survey.typed(name, chosen, profiles[name], words), chosen.spelling
    if CORRUPT in rows.columns and mode == "PERMISSIVE":
        values[own := str(files.given.get("columnnameofcorruptrecord", "_corrupt_record"))] = F.col(CORRUPT)
        names = [own if name == CORRUPT else name for name in rows.columns]
    rows = rows.select(*(values.get(name, F.col(quoted(name))).alias(name) for name in names))
    form = f"JSON in {census.encoding}, {'one value a file' if is_whole else 'one object a line'}"
    return SourceTable(rows, True, Reading(form, {what: n for what, n in skipped.items() if n}, notes, spellings))


def _is_meant_as_text(profile: Profile, role: Role) -> bool:
    """JSON has numbers of its own, so a quoted one is converted only where a number is wanted."""
    if not profile.values:
        return True
    if not profile.possible or role in ("number", "time"):
        return False
    spelling = SPELLINGS[profile.possible[0]]
    if spelling.kind != "number":
        return spelling.is_standard
    if "zero-led" in profile.examples or role in ("category", "class", "text"):
        return True
    has_null_words = profile.examples.keys() & {"null word", "rare null word"}
    return role != "inferred" and spelling.is_standard and not has_null_words


def _is_whole(files: TextFiles, encoding: str) -> bool:
    """Whether each file is one value. Spark reads a file's or a line's first value, and drops the rest unsaid."""
    shapes: dict[bool, str] = {}
    for name in files.names if files.listed else files.names[:1]:
        text = files.text(name, encoding, _SHAPE_BYTES)
        start = _skip_comments(text, 0)
        if start == len(text):
            continue
        try:
            end = json.JSONDecoder().raw_decode(text, start)[1]
        except (ValueError, RecursionError):  # Longer than the sample, or malformed.
            shapes[text[start] == "[" or bool(re.match(r"\{[ \t]*[\r\n]", text[start:]))] = name
            continue
        rest = _skip_comments(text, end + text.startswith(",", end))
        spans_lines, has_more = bool(re.search(r"[\r\n]", text[start:end])), text.startswith(("{", "["), rest)
        if has_more and (spans_lines or not re.search(r"[\r\n]", text[end:rest])):
            raise ColumnError(f"{name} holds {_SEVERAL_VALUES}")
        if spans_lines or has_more:
            shapes[spans_lines] = name
    if len(shapes) > 1:
        raise ColumnError(
            f"{shapes[True]} is one JSON value, but {shapes[False]} has one a line. "
            "Save all files in one way, or read them as separate views."
        )
    return next(iter(shapes), False)


def _skip_comments(text: str, start: int) -> int:
    found = _COMMENTS.match(text, start)
    return found.end() if found else start


def _parsed(files: TextFiles, options: dict[str, Any], encoding: str, through_text: bool) -> DataFrame:
    options = {key: value for key, value in options.items() if key not in ("encoding", "charset")}
    if not through_text:
        named = {} if encoding == UTF_8 and not files.known_encoding else {"encoding": encoding}
        ends = {"linesep": "\n"} if named and not options["multiline"] else {}
        return files.spark.read.format("json").options(**(ends | options | named)).load(files.path)
    lines = files.lines(whole=options["multiline"])
    text = F.regexp_replace(F.decode(F.col(LINE).cast("binary"), encoding), "^\ufeff", "")
    text = F.regexp_replace(text, _TRAILING_COMMA, "$1")
    lines = lines.withColumn(LINE, text).where(~F.col(LINE).rlike(r"^\s*(//.*)?\s*$"))
    options = {key: str(value) for key, value in options.items() if key not in ("multiline", "linesep")}
    schema = files.spark.read.options(**options).json(lines.select(LINE).rdd.map(lambda row: row[0])).schema
    if not schema.names:
        return lines.select()
    if CORRUPT in schema.names:
        parsed = F.coalesce(
            F.from_json(LINE, T.ArrayType(schema), options), F.array(F.from_json(LINE, schema, options))
        )
    else:
        parsed = F.from_json(LINE, T.ArrayType(schema), options)
    folders = [quoted(name) for name in lines.columns if name != LINE]
    return lines.select(F.inline(parsed), *folders)


def _malformed(files: TextFiles, rows: DataFrame, is_whole: bool) -> str:
    table, is_bad = SourceTable(rows, True), F.col(CORRUPT).isNotNull()
    file, position = first_place(table, is_bad) or (files.names[0], 0)
    row = SourceTable(rows.where(is_bad), True).in_file_order().select(F.substring(CORRUPT, 1, 1 << 20)).head()
    text, fault = row[0] if row else "", "it holds another value"
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        fault = f"{error.msg.lower()}, at {f'line {error.lineno}, ' * is_whole}column {error.colno}"
        text = text[max(0, error.pos - 40) :]
    if is_whole:
        return f"{file} is not a JSON array of objects: {fault}: {text[:80]!r}. Correct it."
    return (
        f"{file}: row {position} (from 0) is not a JSON object: {fault}: {text[:80]!r}. "
        "Correct it, or set options: {mode: DROPMALFORMED} to skip and count such rows."
    )
