"""Lengths of time, written as `90m`, `12h`, `30d` or `4w`."""

import re
from datetime import timedelta

from trimtab.errors import InputError

PATTERN = r"^[1-9]\d{0,4}[mhdw]$"
EXAMPLES = "90m, 12h, 30d or 4w"
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_duration(text: str, place: str) -> timedelta:
    if not re.fullmatch(PATTERN, text):
        raise InputError(f"{place} is '{text}'. Write it like {EXAMPLES}.")
    return timedelta(**{_UNITS[text[-1]]: int(text[:-1])})
