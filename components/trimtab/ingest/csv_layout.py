"""Finds the separator, the header and what stands around it in the start of a CSV file. Needs no Spark."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from trimtab.serving.columns import NULL_WORDS, ColumnError, folded
from trimtab.serving.spellings import RARE_NULL_WORDS

Row = list[str]

MAX_TITLE_ROWS = 50
_SAMPLE_ROWS = 250
_SEPARATORS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)
_VALUE = re.compile(r"[-+\u2212($€£]*[.,]?\d[\d\s.,:/'+-]*(?:[eE][-+]?\d+|T[\d:.+Z-]+|[)%€])?|(?i:true|false)")
_MISSING = frozenset((*NULL_WORDS, *RARE_NULL_WORDS))


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    header: Row | None
    above: list[Row] = field(default_factory=list)
    """Rows above the header, but for empty ones."""
    units: Row | None = None
    starts_with_header: bool = False
    """Spark's own `header` option would pass over the right line."""
    header_is_like_data: bool = False


def is_on(option: Any) -> bool:
    if str(option).lower() not in ("true", "false"):
        raise ColumnError(f"An option that is true or false is set to '{option}'. Check the reader's options.")
    return str(option).lower() == "true"


def find_separator(text: str, given: Mapping[str, Any]) -> str:
    if named := str(given.get("sep") or given.get("delimiter") or ""):
        return codecs.decode(named, "unicode_escape") if re.fullmatch(r"\\(t|u[0-9a-fA-F]{4}|\\)", named) else named
    if declared := _SEP_LINE.match(text):
        return declared[1]

    def merit(separator: str) -> tuple[bool, int, int]:
        rows = [row for row in _rows(text, separator, given)[_skip_count(given) :] if any(row)]
        width = _usual_width(rows)
        full = [row for row in rows if len(row) == width]
        # The commas of `1,5;2,5` are regular too, but leave the other separator in the cells of the first row.
        is_clean = width > 1 and not any(";" in cell or "\t" in cell for cell in full[0])
        is_regular = bool(full) and rows[-len(full) :] == full
        return width > 1, len(full) + is_clean + is_regular, width

    return max(_SEPARATORS, key=merit)


def find_layout(text: str, separator: str, given: Mapping[str, Any], columns: Sequence[str] | None = None) -> Layout:
    """`text` is the start of a file. A ColumnError's message continues a sentence that starts with the file."""
    parsed = _rows(text, separator, given)
    skip = max(_skip_count(given), bool(_SEP_LINE.match(text)))
    above, rows = [row for row in parsed[:skip] if any(row)], [row for row in parsed[skip:] if any(row)]
    if not rows:
        return Layout(separator, [], None, above)
    width = _usual_width(rows)
    body = [row for row in rows[min(MAX_TITLE_ROWS, (len(rows) + 1) // 2) :] if len(row) == width]
    typed = [index for index in range(width) if _holds_values([row[index] for row in body])]

    has_header = is_on(given["header"]) if "header" in given else not columns or _same(rows[0], columns)
    if columns and not has_header and "header" not in given and _names_all(rows[0], typed):
        raise ColumnError(
            f"seems to have a header, {_shown(rows[0], separator)}, and columns is for a file with none. Remove "
            "columns, or set options: {header: true} to replace those names."
        )
    if not has_header:
        return Layout(separator, _names([""] * width, columns, body or rows), None, above)

    at = 0 if "skiprows" in given else _header_index(rows, body, typed)
    header, below = rows[at], rows[at + 1 :]
    is_described = "header" in given or "skiprows" in given
    units = below[0] if below and not is_described and _is_units(below[0], below[1:], width) else None
    cells = list(header)
    if below and not any(cells[width:]) and not any(any(row[len(cells) :]) for row in below if len(row) == width):
        cells = (cells + [""] * width)[:width]  # Only the header, or only the rows, end in a separator.
    # Spaces inside quotes are part of a name.
    cells = [cell and (kept[1] if (kept := _padded(cell, text)) else cell) for cell in cells]
    is_first = not above and header is next(row for row in parsed if row) and not text[:1].isspace()
    names = _names(cells, columns, below or rows)
    return Layout(separator, names, header, above + rows[:at], units, is_first, _is_like_data(header, below, typed))


def _rows(text: str, separator: str, given: Mapping[str, Any]) -> list[Row]:
    quote, escape = str(given.get("quote", '"'))[:1], str(given.get("escape", ""))[:1]
    if "linesep" in given:
        text = text.replace(str(given["linesep"]), "\n")
    if len(separator) > 1:
        text, separator = text.replace(separator, "\x1f"), "\x1f"
    comment = str(given.get("comment", ""))
    lines = ("\n" if comment and line.startswith(comment) else line for line in io.StringIO(text, newline=""))
    rows: list[Row] = []
    # A cell beyond the module's limit ends the sample, not the reading.
    with suppress(csv.Error):
        reader = csv.reader(
            lines,
            delimiter=separator,
            quotechar=quote or None,
            quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
            escapechar=escape if escape not in ("", quote) else None,
            skipinitialspace=separator != " ",
        )
        for row in islice(reader, _SAMPLE_ROWS + _skip_count(given)):
            rows.append([cell.strip(" \t\r\n\0") for cell in row])
    return rows


def _skip_count(given: Mapping[str, Any]) -> int:
    count = str(given.get("skiprows", 0))
    if not count.isdecimal():
        raise ColumnError(f"cannot be read with options.skipRows: {count}. Give the number of lines above the header.")
    return int(count)


def _usual_width(rows: Sequence[Row]) -> int:
    """That of most rows. The later half counts twice, since the first may be a title's."""
    widths = Counter(map(len, [*rows, *rows[len(rows) // 2 :]]))
    return widths.most_common(1)[0][0] if widths else 0


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def _holds_values(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell not in _MISSING]
    return 2 * sum(map(_is_value, present)) >= len(present) > 0


def _names_all(row: Row, typed: Sequence[int]) -> bool:
    """Whether words stand where the rows have numbers or dates."""
    cells = [row[index] for index in typed if index < len(row) and row[index] not in _MISSING]
    return bool(cells) and not any(map(_is_value, cells))


def _header_index(rows: Sequence[Row], body: Sequence[Row], typed: Sequence[int]) -> int:
    # An index column, the first, may have no name.
    used = [index for index, cells in enumerate(zip(*body, strict=True)) if index and any(cells)]

    def is_complete(row: Row) -> bool:
        return all(index < len(row) and row[index] for index in used) and not row[0].endswith(":")

    candidates = [index for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]) if is_complete(row)]
    if not candidates:
        return 0
    at = candidates[0]
    row, following = rows[at], rows[min(at + 1, len(rows) - 1)]
    # Group names repeat over their columns, and a remark may have just as many commas as a row.
    may_stand_above = len(set(row)) < len(row) or row[0].startswith("# ")
    if may_stand_above and len(set(following)) == len(row) and all(following) and _names_all(following, typed):
        return at + 1
    is_titled = all(sum(map(bool, title)) == 1 or title[0].startswith("#") for title in rows[:at])
    return at if is_titled or _names_all(row, typed) else 0


def _is_units(row: Row, rest: Sequence[Row], width: int) -> bool:
    rest = [other for other in rest if len(other) == width]
    if len(row) != width or any(map(_is_value, row)):
        return False
    columns = {index: [other[index] for other in rest] for index in range(width) if row[index] not in _MISSING}
    if any(row[index] in cells for index, cells in columns.items()):
        return False
    over_values = sum(map(_holds_values, columns.values()))
    over_text = [index for index, cells in columns.items() if not _holds_values(cells) and row[index][0] not in "(["]
    return over_values > len(over_text)


def _is_like_data(header: Row, below: Sequence[Row], typed: Sequence[int]) -> bool:
    values = [header[index] for index in typed if index < len(header) and header[index] not in _MISSING]
    if values:
        return all(map(_is_value, values))
    recurring = sum(any(row[index : index + 1] == [cell] for row in below) for index, cell in enumerate(header))
    return 2 * recurring > len(header) and header not in below


def _padded(name: str, text: str) -> re.Match[str] | None:
    line = text.partition("\n")[0]
    return re.search(f'"( *{re.escape(name)} *)"', line) if ' "' in line or '" ' in line else None


def _names(header: Row, columns: Sequence[str] | None, rows: Sequence[Row]) -> list[str]:
    """Unnamed and repeated columns are named as Spark names them."""
    if columns:
        if len(columns) > len(header) or any(any(row[len(columns) : len(header)]) for row in rows):
            raise ColumnError(
                f"has {len(header)} cells in a row, but columns has {len(columns)} names. "
                "Name every column, in the file's order; or set options.sep if the cells are split wrongly."
            )
        if repeated := [name for name, count in Counter(name.lower() for name in columns).items() if count > 1]:
            raise ColumnError(f"cannot be read with '{repeated[0]}' twice in columns. Give each column its own name.")
        header = [*columns, *[""] * (len(header) - len(columns))]
    counts = Counter(name.lower() for name in header)
    return [f"{name or '_c'}{i}" if not name or counts[name.lower()] > 1 else name for i, name in enumerate(header)]


def _same(row: Row, names: Sequence[str]) -> bool:
    return [folded(cell) for cell in row if cell] == [folded(name) for name in names]


def _shown(row: Row, separator: str) -> str:
    return repr(separator.join(row)[:80])
