"""Reads CSV. Spark splits the cells; which rows are data is found here, since Spark cannot skip lines.

Empty lines are passed over. Rows of separators only, lines above the header, repeats of the header, and what the
options `unitRow`, `totalRows`, `comment` and `mode: DROPMALFORMED` leave out are skipped and counted. An error's
position counts only the table's rows in that file. Under `mode: PERMISSIVE`, a row is padded or cut to fit.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.ingest.sources.source_table import Reading, SourceTable, first_place
from trimtab.ingest.sources.text.cell_profiles import DATA
from trimtab.ingest.sources.text.column_roles import is_named
from trimtab.ingest.sources.text.column_types import Typing
from trimtab.ingest.sources.text.csv_layout import Layout, Row, find_layout, with_dialect
from trimtab.ingest.sources.text.lines import CORRUPT, LINE, TextFiles
from trimtab.ingest.spark.names import quoted
from trimtab.serving import ColumnError, folded

_ABOVE, _HEADER, _MALFORMED, _UNCLOSED = "lines above the header", "repeated headers", "malformed rows", "unclosed"
_IGNORED = '\ufeff \t\r\n"\0'  # Python and Spark treat these differently around a cell.
_TOTAL = (
    r"(grand |overall |sub[- ]?)?(total(s|e|es)?|totaal|(gesamt|zwischen)?summe|gesamt(ergebnis)?|итого|[合总][计計]):?"
)
# These are also names and grades, so they count only where few rows start with them.
_MAYBE_TOTAL = rf"(?iu)^((\S+ ){{0,2}}{_TOTAL}( \S+){{0,2}}|(sum|average|avg|mean|mittelwert|durchschnitt|moyenne):?)$"


def read_csv(files: TextFiles, columns: list[str] | None, typing: Typing) -> SourceTable | None:
    """None if the files hold no line. Reads them twice before it returns: as lines, then as cells."""
    given = with_dialect(files.text(files.names[0]), files.given)
    line, quote, comment = F.col(LINE), str(given["quote"]), str(given.get("comment", ""))
    is_comment = line.startswith(comment) if comment else F.lit(False)
    quotes = F.when(~is_comment, F.octet_length(line) - F.octet_length(F.replace(line, F.lit(quote))))
    odd_lines, comments = files.census(f"[\0{re.escape(quote + comment)}]", quotes % 2, is_comment)
    if not (layouts := _layouts(files, given, columns)):
        return None
    first, typing.separator = layouts[0], given["sep"]
    # Years or numbers may name columns, so this needs a pipeline file that knows none of the names.
    is_asked_for = columns or "header" in given or any(is_named(typing.pipeline, name) for name in first.names)
    if first.header_is_like_data and not is_asked_for:
        raise ColumnError(
            f"{files.names[0]} seems to have no header: it starts with {', '.join(first.header or ())[:80]!r}. "
            "Name its columns in `columns`, or set options: {header: true} if those are names."
        )

    options: dict[str, Any] = {"ignoreleadingwhitespace": True, "ignoretrailingwhitespace": True, "mode": "failfast"}
    # Spark cannot split a multi-line file among tasks. A stray quote in one would join rows.
    options |= {"multiline": bool(odd_lines) or files.is_wide, "enforceschema": not _spark_compares(files, first)}
    options |= {"unescapedquotehandling": "RAISE_ERROR"} if odd_lines and "multiline" not in given else {}
    options |= given | {"sep": given["sep"].replace("\\", "\\\\"), "encoding": files.encoding}
    options["header"] = all(layout.starts_with_header for layout in layouts)
    schema = T.StructType([T.StructField(name, T.StringType()) for name in (*first.names, CORRUPT)])
    reader = files.spark.read.format("csv").options(**options)
    cells = reader.options(mode="permissive", columnnameofcorruptrecord=CORRUPT).schema(schema).load(files.path)
    kind = _row_kind(layouts, options, 0 if "multiline" in given else odd_lines)
    counts = typing.survey(cells, kind)
    _refuse_rows(cells, kind, counts, layouts, given, len(files.names))

    skipped = {what: count for what, count in counts.items() if not what.startswith(DATA)}
    rows = cells.where(kind.startswith(DATA)) if skipped else cells
    if given.get("inferschema") and skipped.keys() <= {_MALFORMED} and not columns:
        rows = files.spark.read.format("csv").options(**options).load(files.path)
    else:
        names = list(first.names)
        # A separator at the end of every line makes a last column with no name and no value.
        while re.fullmatch(r"_c[1-9]\d*", names[-1]) and typing.is_idle(names[-1]):
            rows = rows.drop(names.pop())
        rows = typing.typed(rows.drop(CORRUPT)) if given.get("inferschema", True) else rows.drop(CORRUPT)
    skipped |= {_HEADER: counts[_HEADER] - (0 if options["header"] else len(files.names)), "comment lines": comments}
    form = f"CSV in {files.encoding}, separated by {given['sep']!r}" + ", with no header" * (not first.header)
    return SourceTable(rows, True, Reading(form, skipped))


def _layouts(files: TextFiles, given: Mapping[str, Any], columns: list[str] | None) -> list[Layout]:
    """Spark takes one file's header for all, and would put another file's values in the wrong columns."""
    layouts: dict[str, Layout] = {}
    for name in files.names:
        first_name, first = next(iter(layouts.items()), ("", None))
        text = files.text(name, 64_000 + 100 * len(first.names)) if first else files.text(name)
        try:
            layout = find_layout(text, given, columns, 20 if first and first.starts_with_header else 250)
        except ColumnError as error:
            raise ColumnError(f"{name} {error}") from None
        headings = {folded("\n".join(one.header or ())).replace(" ", "") for one in (layout, first or layout)}
        if layout.names and len(headings) > 1:
            raise ColumnError(
                f"{name} has another header than {first_name.rpartition('/')[2]}. Give all files the same encoding, "
                "separator and columns in the same order, or read them as separate views."
            )
        layouts |= {name: layout} if layout.names else {}
        if not first and _spark_compares(files, layout):
            break
    return list(layouts.values())


def _spark_compares(files: TextFiles, layout: Layout) -> bool:
    """Whether comparing the headers is left to Spark, since the driver would need a job for each file."""
    return not files.listed and layout.starts_with_header and layout.header == layout.names and not layout.units


def _row_kind(layouts: Sequence[Layout], options: Mapping[str, Any], odd_lines: int) -> Column:
    """`DATA`, with the first cell after it where that may mark a total; or else the reason to skip the row."""
    names, corrupt = layouts[0].names, F.col(CORRUPT)
    cells = [F.col(quoted(name)) for name in names]
    joined, lead = F.concat_ws("\x1f", *(F.coalesce(cell, F.lit("")) for cell in cells)), F.coalesce(*cells)
    first, key = (F.translate(text, _IGNORED, "") for text in (F.coalesce(cells[0], F.lit("")), joined))

    def is_one_of(rows: Sequence[Row | None]) -> Column:
        table = dict.fromkeys(map(ord, _IGNORED))
        keys = {tuple(cell.translate(table) for cell in (row + [""] * len(names))[: len(names)]) for row in rows if row}
        # The first cell spares nearly all rows the comparison of the rest.
        return first.isin([key[0] for key in keys]) & key.isin(list(map("\x1f".join, keys))) if keys else F.lit(False)

    # A row may equal a header such as `0,1`, or that of a lone column.
    may_be_data = options["header"] and (len(names) == 1 or layouts[0].header_is_like_data)
    kind = (
        F.when(is_one_of([[""]]) & ~F.coalesce(corrupt.rlike(r"[\p{L}\p{N}]"), F.lit(False)), "empty rows")
        .when(is_one_of([layout.header for layout in layouts if not may_be_data]), _HEADER)
        .when(is_one_of([row for layout in layouts for row in layout.above]), _ABOVE)
        .when(is_one_of([layout.units for layout in layouts]), "rows of units")
    )
    if odd_lines % 2 or (odd_lines and len(names) > 1):  # These lines have an odd number of quotes.
        sign = f"\\x{{{ord(options['sep'][-1]):x}}}"
        row = f"\\n(?:[^{sign}\\n\\x1f]*+{sign}){{{len(names) - 1}}}"
        kind = kind.when(joined.rlike(row if odd_lines % 2 else f"(?:{row}[^{sign}\\n\\x1f]*+){{2}}$"), _UNCLOSED)
    if (totals := options.get("totalrows")) not in (None, "", "none", False):
        kind = kind.when(lead.isin(str(totals).split("|")), "total rows")
    if options["mode"] != "permissive":
        kind = kind.when(corrupt.isNotNull(), _MALFORMED)
    if totals is None:
        is_like_total = (F.length(lead) < 60) & lead.rlike(_MAYBE_TOTAL) & joined.rlike(r"\d")
        kind = kind.when(is_like_total, F.concat(F.lit(DATA), lead))
    return kind.otherwise(DATA)


def _refuse_rows(
    cells: DataFrame, kind: Column, counts: Counter[str], layouts: list[Layout], given: Mapping[str, Any], files: int
) -> None:
    names, above = layouts[0].names, sum(len(layout.above) for layout in layouts)
    if counts[_ABOVE] + counts[_HEADER] < above or (counts[_ABOVE] > above and not layouts[0].header):
        raise ColumnError(
            "The lines above the header cannot be told from the rows. Check their quotes, or remove them."
        )
    words = {what.removeprefix(DATA): count for what, count in counts.items() if what.startswith(DATA) and what != DATA}
    if counts[_UNCLOSED]:
        bad, fault = [_UNCLOSED], "opens a quote that is not closed, and swallows the rows below it"
        advice = "Close it; or set options: {quote: ''} if quotes are data, or {multiLine: true} if the cell is meant."
    elif counts[_MALFORMED] and given.get("mode", "failfast") == "failfast":
        bad, fault = [_MALFORMED], f"does not have {len(names)} cells separated by {given['sep']!r}"
        advice = (
            "Correct it; or in options set sep, quote or skipRows, or mode: DROPMALFORMED to skip and count such rows."
        )
    elif words and (sum(words.values()) <= 2 * files or any(re.fullmatch(_TOTAL, word.lower()) for word in words)):
        bad, fault = [DATA + word for word in words], "may be a total or data"
        advice = (
            f"Set options: {{totalRows: {'|'.join(sorted(words)[:20])!r}}} to skip every row that starts so, or "
            "{totalRows: none} to keep them."
        )
    else:
        return
    table = SourceTable(cells.where(kind.startswith(DATA) | kind.isin(bad)), True)
    file, position = first_place(table, kind.isin(bad)) or ("", 0)
    text = F.coalesce(CORRUPT, F.concat_ws(given["sep"], *(F.coalesce(quoted(name), F.lit("")) for name in names)))
    [(shown,)] = SourceTable(cells.where(kind.isin(bad)), True).in_file_order().select(text.substr(1, 200)).take(1)
    more = f", like {count - 1:,} more" if (count := sum(counts[what] for what in bad)) > 1 else ""
    raise ColumnError(f"{file}: row {position} (from 0) {fault}{more}: {shown.strip()!r}. {advice}")
