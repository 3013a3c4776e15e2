"""Finds the dialect, the header and what stands around it in the start of a CSV file. Needs no Spark.

The separator is a comma, a semicolon, a tab or a bar, or what a first line such as `sep=;` names. Quotes are those of
RFC 4180, unless the first rows show single quotes or Spark's backslash before a quote. Up to `_TITLE_ROWS` rows may
stand above the header.
"""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from trimtab.serving import ColumnError, folded
from trimtab.serving.columns import NULL_WORDS
from trimtab.serving.spellings import RARE_NULL_WORDS

Row = list[str]

_TITLE_ROWS, _SAMPLE_ROWS, _SNIFFED_CHARACTERS = 50, 250, 16_000
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]', re.IGNORECASE)
_VALUE = re.compile(r"[-+\u2212($€£]*[.,]?\d[\d\s.,:/'+-]*(?:[eE][-+]?\d+|T[\d:.+Z-]+|[)%€])?|(?i:true|false)")
_MISSING = frozenset((*NULL_WORDS, *RARE_NULL_WORDS))


@dataclass(frozen=True)
class Layout:
    names: list[str]
    header: Row | None
    above: list[Row]
    """Rows above the header, but for empty ones."""
    units: Row | None = None
    starts_with_header: bool = False
    """Spark's own `header` option would pass over the right line."""
    header_is_like_data: bool = False


def with_dialect(text: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The user's options, with `sep`, `quote` and `escape` filled in from the start of a file."""
    from clevercsv import Detector  # The import is slow, and only CSV needs it.

    named = str(given.get("sep", "")) or (declared[1] if (declared := _SEP_LINE.match(text)) else "")
    named = codecs.decode(named, "unicode_escape") if re.fullmatch(r"\\(t|u[0-9a-fA-F]{4}|\\)", named) else named
    lines = text.replace("\0", "").splitlines()[:_SAMPLE_ROWS]
    # A sign that the header lacks separates the items of a list, however regular it is.
    signs = [sign for sign in ",;\t|" if all(sign in line for line in lines[:-1] or lines if line.strip())]
    found = Detector().detect("\n".join(lines)[:_SNIFFED_CHARACTERS], [named[-1]] if named else signs or ",;\t|")
    quote = given.get("quote", "'" if found and found.quotechar == "'" and '"' not in text else '"')
    escape = "\\" if found and found.escapechar == "\\" and f"\\{quote}" in text else quote or '"'
    return {"escape": escape, **given, "quote": quote, "sep": named or (found and found.delimiter) or [*signs, ","][0]}


def find_layout(text: str, given: Mapping[str, Any], columns: Sequence[str] | None, most: int = _SAMPLE_ROWS) -> Layout:
    """Reads `most` rows. `given` is from `with_dialect`. An error continues a sentence that starts with the file."""
    if not (skip := str(given.get("skiprows", int(bool(_SEP_LINE.match(text)))))).isdecimal():
        raise ColumnError(f"cannot be read with options.skipRows: {skip}. Give the number of lines above the header.")
    parsed = _rows(text, given, most + int(skip))
    above, rows = ([row for row in part if any(row)] for part in (parsed[: int(skip)], parsed[int(skip) :]))
    if not rows:
        return Layout([], None, above)
    # The later rows count twice, since the first may be a title's.
    [(width, _)] = Counter(map(len, rows + rows[len(rows) // 2 :])).most_common(1)
    body = [row for row in rows[min(_TITLE_ROWS, (len(rows) + 1) // 2) :] if len(row) == width]
    typed = [index for index, cells in enumerate(zip(*body, strict=True)) if _holds_values(cells)]

    if not given.get("header", not columns or [*map(folded, filter(None, rows[0]))] == [*map(folded, columns)]):
        if "header" not in given and _values_in(rows[0], typed) == {False}:
            raise ColumnError(
                f"seems to have a header, {given['sep'].join(rows[0])[:80]!r}, and columns is for a file with none. "
                "Remove columns, or set options: {header: true} to replace those names."
            )
        return Layout(_names([""] * width, columns, body or rows), None, above)

    at = 0 if "skiprows" in given else _header_index(rows, body, typed)
    header, below = rows[at], [row for row in rows[at + 1 :] if len(row) == width]
    units = below[0] if below and _is_like_units(below[0], below[1:]) else None
    if units and "unitrow" not in given and given.keys().isdisjoint(("header", "skiprows")):
        raise ColumnError(
            f"has a row below its header that may hold units or data: {given['sep'].join(units)[:200]!r}. "
            "Set options: {unitRow: true} to skip it, or {unitRow: false} to keep it."
        )
    # Only the header, or only the rows, may end in a separator.
    fits = below and not any(header[width:]) and not any(any(row[len(header) :]) for row in below)
    names = _names((header + [""] * width)[:width] if fits else header, columns, below or rows)
    recurring = sum(cell in cells for cell, cells in zip(header, zip(*below, strict=True), strict=False))
    is_like_data = all(_values_in(header, typed) or [2 * recurring > len(header) and header not in below])
    is_first = header is next(filter(None, parsed)) and not text[:1].isspace()
    return Layout(names, header, above + rows[:at], units if given.get("unitrow") else None, is_first, is_like_data)


def _rows(text: str, given: Mapping[str, Any], most: int) -> list[Row]:
    quote, escape, comment = (str(given.get(key, "")) for key in ("quote", "escape", "comment"))
    text = text.replace(str(given.get("linesep", "\n")), "\n")
    text, sign = (text, given["sep"]) if len(given["sep"]) == 1 else (text.replace(given["sep"], "\x1f"), "\x1f")
    lines = ("\n" if comment and line.startswith(comment) else line for line in io.StringIO(text, newline=""))
    dialect: Any = {"quotechar": quote[0]} if quote else {"quoting": csv.QUOTE_NONE}
    dialect |= {"escapechar": None if escape in ("", '"', quote) else escape[0], "skipinitialspace": sign != " "}
    rows: list[Row] = []
    with suppress(csv.Error):  # A cell beyond the module's limit ends the sample, not the reading.
        rows.extend(
            [cell.strip(" \t\r\n\0") for cell in row]
            for row in islice(csv.reader(lines, delimiter=sign, **dialect), most)
        )
    return rows


def _holds_values(cells: Sequence[str]) -> bool:
    present = [bool(_VALUE.fullmatch(cell)) for cell in cells if cell not in _MISSING]
    return 2 * sum(present) >= len(present) > 0


def _values_in(row: Row, typed: Sequence[int]) -> set[bool]:
    """For each of a row's cells in the columns `typed`, whether it is a number or a date."""
    return {bool(_VALUE.fullmatch(cell)) for index in typed for cell in row[index : index + 1] if cell not in _MISSING}


def _header_index(rows: Sequence[Row], body: Sequence[Row], typed: Sequence[int]) -> int:
    """The header is the first row that names every column. An index column, the first, may have no name."""
    used = [index for index, cells in enumerate(zip(*body, strict=True)) if index and any(cells)]
    complete = (all(any(row[i : i + 1]) for i in used) and not row[0].endswith(":") for row in rows[: _TITLE_ROWS + 1])
    at = next((index for index, is_complete in enumerate(complete) if is_complete), 0)
    row, following = rows[at], rows[min(at + 1, len(rows) - 1)]
    # Group names repeat over their columns, and a remark may have just as many commas as a row.
    may_stand_above = len(set(row)) < len(row) or row[0].startswith("# ")
    if may_stand_above and len({*following} - {""}) == len(row) and _values_in(following, typed) == {False}:
        return at + 1
    is_titled = all(sum(map(bool, title)) == 1 or title[0].startswith("#") for title in rows[:at])
    return at if is_titled or _values_in(row, typed) == {False} else 0


def _is_like_units(row: Row, rest: Sequence[Row]) -> bool:
    """Whether a row has no number, and its words stand mostly above numbers and in no later row."""
    pairs = [(cell, cells) for cell, cells in zip(row, zip(*rest, strict=True), strict=False) if cell not in _MISSING]
    if any(_VALUE.fullmatch(cell) or cell in cells for cell, cells in pairs):
        return False
    return sum(1 if _holds_values(cells) else -(cell[0] not in "([") for cell, cells in pairs) > 0


def _names(header: Row, columns: Sequence[str] | None, rows: Sequence[Row]) -> list[str]:
    """Unnamed and repeated columns are named as Spark names them."""
    if columns:
        if len(columns) > len(header) or any(any(row[len(columns) : len(header)]) for row in rows):
            raise ColumnError(
                f"has {len(header)} cells in a row, but columns has {len(columns)} names. "
                "Name every column, in the file's order; or set options.sep if the cells are split wrongly."
            )
        header = [*columns, *[""] * (len(header) - len(columns))]
    counts = Counter(name.lower() for name in header)
    if columns and (twice := [name for name in counts if name and counts[name] > 1]):
        raise ColumnError(f"cannot be read with '{twice[0]}' twice in columns. Give each column its own name.")
    return [f"{name or '_c'}{i}" if not name or counts[name.lower()] > 1 else name for i, name in enumerate(header)]
