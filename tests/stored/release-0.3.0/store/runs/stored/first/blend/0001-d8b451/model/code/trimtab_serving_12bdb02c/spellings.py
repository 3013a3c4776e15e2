"""The ways in which people write numbers, dates and booleans, and their standard form. Sources and models share it."""

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

_MISSING = (
    "na",
    "n/a",
    "n.a.",
    "nan",
    "nat",
    "null",
    "none",
    "nil",
    "missing",
    "<na>",
    "(null)",
    "\\n",
    "-",
    "--",
    ".",
)
_SHEET_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#NV", "#WERT!", "\u2013", "\u2014")
_NO_TIMES = ("NaT", "0000-00-00", "0000-00-00 00:00:00")  # As pandas and MySQL write them.
RARE_NULL_WORDS = (
    *(form(word) for word in _MISSING for form in (str, str.upper, str.title)),
    *_NO_TIMES,
    *_SHEET_ERRORS,
)
"""These mean missing among numbers, dates or booleans. Among words they may be data."""

SWITCHES = {"true": "false", "t": "f", "yes": "no", "y": "n", "on": "off", "1": "0", "ja": "nein", "oui": "non"}
SWITCHES |= {"wahr": "falsch", "vrai": "faux", "verdadero": "falso", "vero": "falso"}
_TRUE, _FALSE = "|".join(SWITCHES), "|".join(SWITCHES.values())

_CURRENCY = r"(?:US|[ACR])?\$|[€£¥₹]|EUR|USD|GBP|CHF|JPY"
_MEASURE = r"%|°[CF]?|[kmµ]?g|[kcmµ]?m[²³]?|lbs?|oz|ft|mi|m?[lL]|[kM]?Wh?|[kKMGT]B|km/h|mph|m/s|ms|sec|min"
# One letter is a unit only after a space: `80s` and `4h` are names too.
UNIT = rf"(?:{_CURRENCY}|{_MEASURE}|\pZ[shtV])"
_SIGN = r"[+\-\x{2212}\x{2013}]"
_GAP = r"[\pZ'\x{2019}]"
_INFINITY = r"(?i:inf|infinity)"

_MONTHS = [
    name.lower() for name in ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
]
_DAY, _MONTH = r"(?P<day>0?[1-9]|[12]\d|3[01])", r"(?P<month>0?[1-9]|1[0-2])"
_YEAR, _ANY_YEAR = r"(?P<year>[12]\d{3})", r"(?P<year>[12]\d{3}|\d\d)"
_MONTH_NAME = (
    r"(?P<month>(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?))\.?"
)
_CLOCK = (
    r"(?:(?:T|,? +)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?P<second>:[0-5]\d(?:[.,]\d+)?)?"
    r"\pZ?(?P<half>[AaPp][Mm])? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?"
)


@dataclass(frozen=True)
class Spelling:
    kind: Literal["number", "boolean", "date"]
    description: str
    pattern: str
    is_standard: bool = False
    """Spark and Arrow can cast such values as they are."""


def _number(mark: str, group: str) -> str:
    whole = rf"\d{{1,18}}|[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:{_GAP}\d{{3}})+)"
    if group == ",":
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # Lakhs and crores.
    digits = rf"(?:(?:{whole})(?:{mark}\d*)?|\d*{mark}\d+)(?:[eE][+-]?\d+)?"
    amount = rf"(?:(?:{_CURRENCY})\pZ?{_SIGN}?)?{digits}(?:\pZ?{UNIT})?"
    return rf"{_SIGN}?(?:{amount}|{_INFINITY})|{amount}-|\({amount}\)"


_INTEGER = r"[+-]?\d{1,18}"  # Longer ones stay text, since a double would change them.
_DOUBLE = rf"[+-]?(\d{{1,18}}|(\d+\.\d*|\.\d+|\d+)[eE][+-]?\d+|\d+\.\d*|\.\d+|{_INFINITY})"
_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?"

SPELLINGS = {
    "integer": Spelling("number", "integers", _INTEGER, True),
    "number": Spelling("number", "numbers", _DOUBLE, True),
    "point": Spelling("number", "numbers like 1,234.5", _number(r"\.", ",")),
    "comma": Spelling("number", "numbers like 1.234,5", _number(",", r"\.")),
    "boolean": Spelling("boolean", "true and false", "(?i:true|false)", True),
    "switch": Spelling("boolean", "words for true and false", f"(?i:{_TRUE}|{_FALSE})"),
    "iso": Spelling("date", "ISO dates", _ISO, True),
    "year-first": Spelling("date", "dates like 2024/01/31", f"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_CLOCK}"),
    "day-first": Spelling("date", "dates like 31/01/2024", f"{_DAY}[-/]{_MONTH}[-/]{_ANY_YEAR}{_CLOCK}"),
    "month-first": Spelling("date", "dates like 01/31/2024", f"{_MONTH}[-/]{_DAY}[-/]{_ANY_YEAR}{_CLOCK}"),
    "short-year-first": Spelling(
        "date", "dates like 24/01/31", r"(?P<year>\d\d)[-/](?P<month>0[1-9]|1[0-2])[-/](?P<day>[0-3]\d)" + _CLOCK
    ),
    "dotted": Spelling("date", "dates like 31.01.2024", rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}{_CLOCK}"),
    "day-name": Spelling("date", "dates like 31 Jan 2024", rf"{_DAY}\.?[- ]?{_MONTH_NAME}[- ]?{_ANY_YEAR}{_CLOCK}"),
    "name-day": Spelling("date", "dates like Jan 31, 2024", f"{_MONTH_NAME} {_DAY},? {_YEAR}{_CLOCK}"),
}
"""The plainest first."""


def matches(values: pa.Array, spelling: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{SPELLINGS[spelling].pattern})$")


def standard(values: pa.Array, spelling: str) -> pa.Array:
    """Text in a spelling, as `-1234.5`, `true` or `2024-01-31 09:30:00`. Other text stays as it is."""
    found = SPELLINGS[spelling]
    if found.is_standard:
        return values
    encoded = values.cast(pa.string()).dictionary_encode()
    distinct = encoded.dictionary
    fits = matches(distinct, spelling)
    text = pc.if_else(fits, distinct, None)
    if found.kind == "number":
        text = _standard_numbers(text, "," if spelling == "comma" else ".")
    elif found.kind == "boolean":
        text = pc.match_substring_regex(text, f"^(?i:{_TRUE})$").cast(pa.string())
    else:
        text = _standard_dates(text, found.pattern)
    return pc.if_else(fits, text, distinct).take(encoded.indices)


def respelled(values: pa.Array, kind: str, spelling: str = "") -> pa.Array:
    """A caller's trimmed text in the standard form of `kind`, where the source had that column in `spelling`.

    A value in another spelling is converted only if it can be read in one way. The rest stay, for a cast to refuse.
    """
    if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
        return values
    values = values.cast(pa.string())
    values = pc.if_else(pc.is_in(values, pa.array(RARE_NULL_WORDS)), None, values)
    names = [name for name, found in SPELLINGS.items() if found.kind == kind]
    readings = {name: pc.if_else(matches(values, name), standard(values, name), None) for name in names}
    plain = [readings.pop(name) for name in names if SPELLINGS[name].is_standard]
    first = pc.coalesce(*readings.values())
    for other in readings.values():
        first = pc.if_else(pc.not_equal(first, other).fill_null(False), None, first)
    own = "point" if spelling == "number" else spelling
    return pc.coalesce(*([readings[own]] if own in readings else []), *plain, first, values)


def _standard_numbers(text: pa.Array, mark: str) -> pa.Array:
    negative = pc.match_substring_regex(text, r"^[^\d]*[(\-\x{2212}\x{2013}]|-$")
    parts = pc.extract_regex(text, rf"(?P<digits>[.,]?\d(?:[\d.,]|{_GAP}\d)*(?:[eE][+-]?\d+)?|{_INFINITY})")
    digits = pc.replace_substring_regex(pc.struct_field(parts, "digits"), f"[{'.' if mark == ',' else ','}]|{_GAP}", "")
    return _joined(pc.if_else(negative, "-", ""), pc.replace_substring(digits, ",", "."))


def _standard_dates(text: pa.Array, pattern: str) -> pa.Array:
    found = pc.extract_regex(text, f"^{pattern}$")
    part = {field.name: pc.struct_field(found, field.name) for field in found.type}
    year, month = part["year"], part["month"]
    # As in POSIX, 69 is 1969 and 68 is 2068.
    year = pc.if_else(
        pc.equal(pc.utf8_length(year), 2), _joined(pc.if_else(pc.less(year, "69"), "20", "19"), year), year
    )
    named = pc.index_in(pc.utf8_lower(pc.utf8_slice_codeunits(month, 0, 3)), pa.array(_MONTHS))
    month = pc.coalesce(pc.add(named, 1).cast(pa.string()), month)
    date = _joined(year, "-", _padded(month), "-", _padded(part["day"]))

    hour, half = (
        pc.if_else(pc.equal(part["hour"], ""), None, part["hour"]).cast(pa.int64()),
        pc.utf8_lower(part["half"]),
    )
    hour = pc.if_else(pc.and_(pc.equal(half, "am"), pc.equal(hour, 12)), 0, hour)
    hour = pc.if_else(pc.and_(pc.equal(half, "pm"), pc.less(hour, 12)), pc.add(hour, 12), hour)
    second = pc.if_else(pc.equal(part["second"], ""), ":00", pc.replace_substring(part["second"], ",", "."))
    zone = pc.replace_substring_regex(part["zone"], "UTC|GMT", "Z")
    return pc.coalesce(_joined(date, " ", _padded(hour.cast(pa.string())), ":", part["minute"], second, zone), date)


def _padded(digits: pa.Array) -> pa.Array:
    return pc.utf8_lpad(digits, 2, "0")


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
