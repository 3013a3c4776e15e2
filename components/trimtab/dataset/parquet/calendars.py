"""Corrects the far dates that Spark stores in ways of its own, so that they read as in Spark."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trimtab.dataset.format.layout import Array

_DAY_MICROS = 86_400_000_000
_JULIAN_DAY_OF_1970 = 2_440_588
_GREGORIAN_START_DAY, _DAY_OF_1900 = -141_427, -25_567
_UTC = ("UTC", "GMT", "Z", "Etc/UTC", "Etc/GMT", "+00:00")
# Past the year 287,000, Spark's INT96 has a negative day and negative nanoseconds, which Arrow takes as unsigned.
_UNSIGNED_ERROR = np.uint64((2**32 * _DAY_MICROS + 2**64 // 1000) % 2**64).astype(np.int64)


@dataclass(frozen=True)
class Calendar:
    has_int96: bool = False
    julian_dates: bool = False
    """Spark 2, and later ones in their LEGACY mode, count days before October 1582 by the Julian calendar."""
    julian_times: bool = False
    zone: str = "UTC"
    """The writer's. Before 1900, those releases also give a zone another offset than today's do."""

    @classmethod
    def of(cls, metadata: Mapping[bytes, bytes], has_int96: bool) -> "Calendar | None":
        """Takes a file's metadata, and returns None if its values need no correction."""
        version = metadata.get(b"org.apache.spark.version", b"9")
        dates = version < b"3.0" or b"org.apache.spark.legacyDateTime" in metadata
        times = (version < b"3.1" or b"org.apache.spark.legacyINT96" in metadata) if has_int96 else dates
        zone = metadata.get(b"org.apache.spark.timeZone", b"UTC").decode(errors="replace")
        return cls(has_int96, dates, times, zone) if has_int96 or dates or times else None

    def corrected(self, column: pa.Array) -> pa.Array:
        """Takes a column that is not nested. Raises `ValueError` for times that cannot be corrected."""
        kind = column.type
        if pa.types.is_date32(kind) and self.julian_dates:
            days = column.view(pa.int32()).fill_null(0).to_numpy()
            return _like(column, _gregorian(days).astype(np.int32))
        if not (pa.types.is_timestamp(kind) and kind.tz and kind.unit in ("ms", "us")):
            return column
        ticks, day = column.view(pa.int64()).fill_null(0).to_numpy(), _DAY_MICROS // (1000 if kind.unit == "ms" else 1)
        if ticks.min(initial=0) >= _DAY_OF_1900 * day:
            return column
        if self.has_int96:
            ticks = np.where(ticks < -_JULIAN_DAY_OF_1970 * _DAY_MICROS, ticks - _UNSIGNED_ERROR, ticks)
        if self.julian_times:
            if self.zone not in _UTC and ticks.min() < _DAY_OF_1900 * day:
                raise ValueError(
                    f"has times before 1900 in Spark's legacy calendar for {self.zone}, which only Spark can read. "
                    "Write the file again with Spark 3 or later, outside its LEGACY mode"
                )
            ticks = _gregorian(ticks // day) * day + ticks % day
        return _like(column, ticks)


def _like(column: pa.Array, values: Array) -> pa.Array:
    return pa.array(values, mask=column.is_null().to_numpy(zero_copy_only=False)).view(column.type)


def _gregorian(days: Array) -> Array:
    """Returns the days since 1970 whose Gregorian year, month and day are those that `days` have as Julian dates."""
    days, is_early = days.astype(np.int64), days < _GREGORIAN_START_DAY
    # From 1 March of the year -4800, so that a leap day ends its year.
    years, quarters = np.divmod(4 * (days[is_early] + _JULIAN_DAY_OF_1970 + 32_082) + 3, 1461)
    months, fifths = np.divmod(5 * (quarters // 4) + 2, 153)
    first_days = ((years - 4800 - 1970) * 12 + months + 2).astype("datetime64[M]").astype("datetime64[D]")
    days[is_early] = first_days.astype(np.int64) + fifths // 5
    return days
