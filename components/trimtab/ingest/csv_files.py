"""Reads CSV. Spark splits the cells; the layout and the types are found here, where Spark's own guesses are poor."""

import re
from dataclasses import replace
from itertools import takewhile
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.ingest import csv_rows, text_survey
from trimtab.ingest.column_roles import is_named
from trimtab.ingest.csv_layout import Layout, find_layout, find_separator, is_on
from trimtab.ingest.csv_rows import ABOVE, BLANK, CORRUPT, EMPTY, HEADER, MALFORMED, UNCLOSED
from trimtab.ingest.names import quoted
from trimtab.ingest.source_table import Reading, SourceTable, first_place
from trimtab.ingest.text_lines import Census, TextFiles
from trimtab.ingest.text_samples import SAMPLE_BYTES, UTF_8
from trimtab.ingest.text_survey import DATA, MAYBE_TOTAL, Survey
from trimtab.ingest.text_types import Typing
from trimtab.serving.columns import ColumnError, folded

_DEFAULTS = {"escape": '"', "ignoreleadingwhitespace": True, "ignoretrailingwhitespace": True}
_HEADER_BYTES = 64 << 10


def read_csv(files: TextFiles, columns: list[str] | None, typing: Typing, mode: str) -> SourceTable | None:
    """None if the files hold no line. Reads them twice before it returns: as lines, then as cells."""
    given = files.given
    if not files.names:
        return None
    separator = find_separator(files.text(files.names[0], files.known_encoding or UTF_8), given)
    census = files.census(separator, str(given.get("quote", '"')), str(given.get("comment", "")))
    layouts = _layouts(files, census.encoding, separator, columns)
    if not layouts:
        return None
    first, typing = layouts[0], replace(typing, separator=separator)
    _refuse_data_as_header(files, first, typing, columns)

    options = _options(files, layouts, census)
    schema = T.StructType([T.StructField(name, T.StringType()) for name in (*first.names, CORRUPT)])
    reader = files.spark.read.format("csv").options(**options)
    cells = reader.options(mode="PERMISSIVE", columnnameofcorruptrecord=CORRUPT).schema(schema).load(files.path)
    may_be_unclosed = census.has_open_quotes and census.has_odd_quote and "multiline" not in given
    kind = csv_rows.row_kind(layouts, mode == "PERMISSIVE", may_be_unclosed)
    # Folders such as `day=3` give columns that have a type already.
    text = [name for name, dtype in cells.dtypes if dtype == "string" and name != CORRUPT]
    found = text_survey.survey(cells, text, kind, given)
    _refuse_bad_rows(cells, kind, found, layouts, mode)

    kept = [DATA] if csv_rows.are_totals(cells, kind, found, len(files.names)) else [DATA, MAYBE_TOTAL]
    if MAYBE_TOTAL in kept:
        for name, profile in found.profiles.items():
            profile.merge(found.total_profiles[name])
    others = {name: count for name, count in found.counts.items() if name not in kept}
    rows = cells.where(kind.isin(kept)) if others else cells
    skipped = _skipped(others, census, rows, options, len(files.names))
    form = f"CSV in {census.encoding}, separated by {separator!r}"
    form += ", with line breaks inside cells" * census.has_open_quotes + ", with no header" * (not first.header)
    reading = Reading(form, skipped)

    if "inferschema" in given and is_on(given["inferschema"]) and others.keys() <= {MALFORMED} and not columns:
        return SourceTable(files.spark.read.format("csv").options(**options, mode=mode).load(files.path), True, reading)
    names = [name for name in cells.columns if name != CORRUPT]
    for name in takewhile(lambda name: _is_stray(name, found, typing), first.names[:0:-1]):
        names.remove(name)
    if not is_on(given.get("inferschema", True)):
        return SourceTable(rows.select(*map(quoted, names)), True, reading)
    types, notes = typing.choose(rows, {name: found.profiles[name] for name in names if name in text})
    words = text_survey.null_words(given)
    values = {name: text_survey.typed(name, chosen, found.profiles[name], words) for name, chosen in types.items()}
    values |= (by_pattern := typing.by_pattern(rows, types))
    spellings = {name: chosen.spelling for name, chosen in types.items() if chosen.spelling and name not in by_pattern}
    rows = rows.select(*(values.get(name, F.col(quoted(name))).alias(name) for name in names))
    return SourceTable(rows, True, replace(reading, notes=notes, spellings=spellings))


def _layouts(files: TextFiles, encoding: str, separator: str, columns: list[str] | None) -> list[Layout]:
    """Spark takes one file's header for all, and would put another file's values in the wrong columns."""
    layouts: list[Layout] = []
    size, first_name, usual_start = SAMPLE_BYTES, "", ""
    for name in files.names:
        text = files.text(name, encoding, size)
        if usual_start and text.startswith(usual_start):
            continue
        try:
            layout = find_layout(text, separator, files.given, columns)
        except ColumnError as error:
            raise ColumnError(f"{name} {error}") from None
        if not layout.names:
            continue
        if not layouts:
            size, first_name = _HEADER_BYTES + 100 * len(layout.names), name.rpartition("/")[2]
            if _spark_can_compare(layout) and "\n" not in "".join(layout.names):
                usual_start = "".join(text.partition("\n")[:2])
        elif _heading(layout) != _heading(layouts[0]):
            raise ColumnError(
                f"{name} has another header than {first_name}. Give all files the same columns in the same order, "
                "or read them as separate views."
            )
        layouts.append(layout)
        if not files.listed and _spark_can_compare(layouts[0]):
            break
    return layouts


def _heading(layout: Layout) -> str:
    return "\n".join(folded(cell).replace(" ", "") for cell in layout.header or ()).rstrip()


def _spark_can_compare(layout: Layout) -> bool:
    return layout.starts_with_header and layout.header == layout.names and not layout.units


def _options(files: TextFiles, layouts: list[Layout], census: Census) -> dict[str, Any]:
    # Only where it is needed: Spark cannot split a multi-line file among tasks.
    multiline = census.has_open_quotes or (files.is_wide and "linesep" not in files.given)
    options: dict[str, Any] = {**_DEFAULTS, "multiline": multiline}
    if not files.listed and _spark_can_compare(layouts[0]):
        options["enforceschema"] = False
    options |= {key: value for key, value in files.given.items() if key not in ("delimiter", "charset", "mode")}
    has_mark = files.first_start.startswith((b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff"))
    # Under the name with no byte order, Java drops the mark.
    encoding = census.encoding[:-2] if files.is_wide and has_mark and is_on(options["multiline"]) else census.encoding
    header = all(layout.starts_with_header for layout in layouts)
    return options | {"sep": layouts[0].separator.replace("\\", "\\\\"), "encoding": encoding, "header": header}


def _refuse_data_as_header(files: TextFiles, layout: Layout, typing: Typing, columns: list[str] | None) -> None:
    """Years or numbers may name columns, so this needs a pipeline file that knows none of the names."""
    is_asked_for = columns or "header" in files.given or any(is_named(typing.pipeline, name) for name in layout.names)
    if layout.header_is_like_data and not is_asked_for:
        raise ColumnError(
            f"{files.names[0]} seems to have no header: it starts with {', '.join(layout.header or ())[:80]!r}. "
            "Name its columns in `columns`, or set options: {header: true} if those are names."
        )


def _refuse_bad_rows(cells: DataFrame, kind: Column, found: Survey, layouts: list[Layout], mode: str) -> None:
    if found.counts[ABOVE] + found.counts[HEADER] < sum(len(layout.above) for layout in layouts):
        raise ColumnError(
            "The lines above the header cannot be told from the rows. Check their quotes, or remove them."
        )
    bad = UNCLOSED if found.counts[UNCLOSED] else MALFORMED if mode == "FAILFAST" and found.counts[MALFORMED] else None
    if not bad:
        return
    table = SourceTable(cells.where(kind.isin(DATA, MAYBE_TOTAL, bad)), True)
    file, position = first_place(table, kind == bad) or ("", 0)
    if bad == UNCLOSED:
        raise ColumnError(
            f"{file}: row {position} (from 0) opens a quote that is not closed, and swallows the rows below it. "
            "Close it; or set options: {quote: ''} if quotes are data, or {multiLine: true} if the cell is meant."
        )
    row = SourceTable(cells.where(kind == bad), True).in_file_order().head()
    names, more = layouts[0].names, found.counts[bad] - 1
    raise ColumnError(
        f"{file}: row {position} (from 0){f' and {more:,} more do' if more else ' does'} not have {len(names)} cells "
        f"separated by {layouts[0].separator!r}: {row[CORRUPT].strip()[:200] if row else ''!r}. Correct the row; or "
        "in options set sep, quote or skipRows, or mode: DROPMALFORMED to skip and count such rows."
    )


def _is_stray(name: str, found: Survey, typing: Typing) -> bool:
    """A separator at the end of every line makes a last column with no name and no value."""
    profile = found.profiles.get(name)
    is_empty = profile and not profile.values and "rare null word" not in profile.examples
    return bool(is_empty and re.fullmatch(r"_c\d+", name) and not is_named(typing.pipeline, name))


def _skipped(
    others: dict[str, int], census: Census, rows: DataFrame, options: dict[str, Any], files: int
) -> dict[str, int]:
    blank = census.blank
    if blank and census.has_open_quotes:
        cells = F.concat_ws(
            "x", *(quoted(name) for name, dtype in rows.dtypes if dtype == "string" and name != CORRUPT)
        )
        blank -= rows.agg(F.sum(F.regexp_count(cells, F.lit(r"\n[ \t\r]*(?=\n)")))).collect()[0][0] or 0
    skipped = {name: count for name, count in others.items() if name not in (BLANK, HEADER)}
    skipped[EMPTY] = skipped.get(EMPTY, 0) + blank
    skipped["repeated headers"] = others.get(HEADER, 0) - (0 if options["header"] else files)
    skipped["comment lines"] = census.comments
    return {name: count for name, count in skipped.items() if count > 0}
