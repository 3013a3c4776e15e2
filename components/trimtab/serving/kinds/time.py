"""Timestamps and dates as numbers that a model can use."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import columns, raw_scalars
from ..columns import Array, ColumnError, Series
from .column import Column

_PERIODS_DAYS = (1.0, 7.0, 365.2425)
WIDTH = 1 + 2 * len(_PERIODS_DAYS)
_MICROSECONDS_A_DAY = 86_400e6


class TimeColumn(Column):
    kind = source_kind = "time"
    is_scalar = True

    @property
    def flat_width(self) -> int:
        return 4

    def store(self, raw: pa.Array, dtype: str | None = None) -> dict[str, Array]:
        """(rows, WIDTH): the scaled time, then the sine and cosine of its place in the day, the week and the year."""
        moments = days(raw, self.name)
        angles = [2 * np.pi * (moments % period) / period for period in _PERIODS_DAYS]
        waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        values = np.stack([self.scalings[0](moments), *waves], axis=1).astype(np.float32)
        return {self.name: np.where(np.isnan(values), np.float32(self._fill), values)}

    def flat(self, raw: pa.Array) -> Array:
        moments = days(raw, self.name)
        return np.column_stack([moments, moments % 1, np.floor(moments) % 7, moments % 365.25])

    def example(self, random: np.random.Generator) -> Any:
        return str(np.datetime64(int((self.mean + self.spread * random.uniform(-0.5, 0.5)) * 86_400), "s"))

    def _raw(self, series: Series) -> pa.Array:
        # Objects go as text, since Arrow would give all times the zone of the first.
        values = (raw_scalars.as_text if series.dtype == object else raw_scalars.plain)(series, self)
        return raw_scalars.dates(values, self) if columns.is_text(values.type) else values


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


def _parsed(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(pc.replace_substring_regex(text, r" ?UTC$", "Z"), r"(\.\d{6})\d+", r"\1")
    # Arrow parses times with a zone or without one, but not both at once.
    has_zone = pc.match_substring_regex(text, r"\d[T ]\d.*[Z+-]")
    zoned = pc.if_else(has_zone, text, None).cast(pa.timestamp("us", "UTC")).cast(pa.timestamp("us"))
    return pc.coalesce(zoned, pc.if_else(has_zone, None, text).cast(pa.timestamp("us")))
