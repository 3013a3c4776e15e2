"""Tells a CSV file's rows from its titles, empty rows, totals and malformed lines."""

import math
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from trimtab.ingest.csv_layout import Layout, Row
from trimtab.ingest.names import quoted
from trimtab.ingest.text_survey import DATA, MAYBE_TOTAL, Survey, as_number
from trimtab.serving.spellings import SPELLINGS

CORRUPT = "_trimtab_corrupt"
BLANK, EMPTY, ABOVE, HEADER, UNITS = "blank", "empty rows", "lines above the header", "header", "rows of units"
MALFORMED, UNCLOSED = "malformed rows", "unclosed"

# Python and Spark treat these differently around a cell.
_IGNORED = '\ufeff \t\r\n"\0'
_TOTAL = r"(?i)^((grand|overall) )?(totals?|totale|totaal|sum|summe|gesamt|gesamtsumme|gesamtergebnis):?$"


def row_kind(layouts: Sequence[Layout], keeps_malformed: bool, may_be_unclosed: bool) -> Column:
    """Spark cannot skip lines, so those that the samples showed are known by their cells."""
    names = layouts[0].names
    cells, corrupt = [F.col(quoted(name)) for name in names], F.col(CORRUPT)
    filled = [F.coalesce(cell, F.lit("")) for cell in cells]
    first, key = F.translate(filled[0], _IGNORED, ""), F.translate(F.concat_ws("\x1f", *filled), _IGNORED, "")

    def is_one_of(rows: Sequence[Row | None]) -> Column:
        table = dict.fromkeys(map(ord, _IGNORED))
        keys = {tuple(cell.translate(table) for cell in (row + [""] * len(names))[: len(names)]) for row in rows if row}
        # The first cell spares nearly all rows the comparison of the rest.
        return first.isin([key[0] for key in keys]) & key.isin(list(map("\x1f".join, keys))) if keys else F.lit(False)

    is_empty = is_one_of([[""]]) & ~F.coalesce(corrupt.rlike(r"[\p{L}\p{N}]"), F.lit(False))
    # A row may equal a header such as `0,1`, or that of a lone column.
    may_be_data = len(names) == 1 or layouts[0].header_is_like_data
    is_passed_over = all(layout.starts_with_header for layout in layouts)
    headers = [] if may_be_data and is_passed_over else [layout.header for layout in layouts]
    kind = (
        F.when(is_empty, F.when(corrupt.rlike(r"^[ \r\n]*$"), BLANK).otherwise(EMPTY))
        .when(is_one_of(headers), HEADER)
        .when(is_one_of([row for layout in layouts for row in layout.above]), ABOVE)
        .when(is_one_of([layout.units for layout in layouts]), UNITS)
    )
    if may_be_unclosed:
        sign = f"\\x{{{ord(layouts[0].separator[-1]):x}}}"
        holds_a_row = f"\\n(?:[^{sign}\\n\\x1f]*+{sign}){{{len(names) - 1}}}"
        kind = kind.when(F.concat_ws("\x1f", *filled).rlike(holds_a_row), UNCLOSED)
    if not keeps_malformed:
        kind = kind.when(corrupt.isNotNull(), MALFORMED)
    return kind.when(F.coalesce(*cells).rlike(_TOTAL), MAYBE_TOTAL).otherwise(DATA)


def are_totals(rows: DataFrame, kind: Column, found: Survey, files: int) -> bool:
    """A row that starts with `Total` is one if that word stands among numbers, or if half its numbers are sums."""
    if not 0 < found.counts[MAYBE_TOTAL] <= files or found.counts[DATA] < 2:
        return False
    numbers = []
    for name, total in found.total_profiles.items():
        column = found.profiles[name]
        if total.values and not total.possible and column.values and column.possible:
            return True
        fitting = [spelling for spelling in total.possible if spelling in column.possible]
        if total.values and fitting and SPELLINGS[fitting[0]].kind == "number":
            numbers.append(F.sum(as_number(name, fitting[0])))
    if not numbers:
        return False
    sums = rows.groupBy(kind.alias(CORRUPT + "_kind")).agg(*numbers).collect()
    by_kind = {row[0]: row[1:] for row in sums}
    pairs = zip(by_kind[DATA], by_kind[MAYBE_TOTAL], strict=True)
    agreeing = [summed for summed, stated in pairs if summed and stated and math.isclose(summed, stated, rel_tol=1e-4)]
    return 2 * len(agreeing) >= len(numbers)
