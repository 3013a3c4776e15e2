"""Timestamps and dates as numbers that a model can use."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import columns
from .columns import Array, ColumnError

PERIODS_DAYS = (1.0, 7.0, 365.2425)
WIDTH = 1 + 2 * len(PERIODS_DAYS)
_MICROSECONDS_A_DAY = 86_400e6


def days(column: pa.Array, name: str) -> Array:
    """float64 days since 1970 in UTC, with NaN for null. Text is ISO 8601, and a time with no zone is UTC."""
    column = columns.tidied(column)
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    try:
        if columns.is_text(column.type):
            column = _parsed(column)
        elif not (pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)):
            raise pa.ArrowInvalid(f"It holds {column.type}")
        ticks = column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False).cast(pa.int64())
    except pa.ArrowException as error:
        reason = str(error).split(" as a scalar")[0]
        raise ColumnError(f"Column '{name}' must hold times, or text such as 2026-03-01T14:30:00Z. {reason}.") from None
    return columns.numbers(ticks, name) / _MICROSECONDS_A_DAY


def expanded(values: Array, mean: float, spread: float) -> Array:
    """(rows, WIDTH): the standardised time, then the sine and cosine of its place in the day, the week and the year."""
    angles = [2 * np.pi * (values % period) / period for period in PERIODS_DAYS]
    waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
    return np.stack([(values - mean) / spread, *waves], axis=1).astype(np.float32)


def _parsed(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(pc.replace_substring_regex(text, r" ?UTC$", "Z"), r"(\.\d{6})\d+", r"\1")
    # Arrow parses times with a zone or without one, but not both at once.
    has_zone = pc.match_substring_regex(text, r"\d[T ]\d.*[Z+-]")
    zoned = pc.if_else(has_zone, text, None).cast(pa.timestamp("us", "UTC")).cast(pa.timestamp("us"))
    return pc.coalesce(zoned, pc.if_else(has_zone, None, text).cast(pa.timestamp("us")))
