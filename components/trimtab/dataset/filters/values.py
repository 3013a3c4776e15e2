"""Makes a value that a user typed comparable with a column."""

import datetime
import math
import re
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

_BEYOND_INTEGERS = 2**65
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def scalar_for(value: Any, kind: pa.DataType) -> pa.Scalar:
    """Returns `value` as `kind`, or in a type of its own if `kind` cannot hold it, as with 2.5 among integers.

    Raises `ValueError`, which says what to pass, for a value of another sort.
    """
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        own = _time(value, getattr(kind, "tz", None))
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        own = _number(value, kind)
    else:
        return pa.scalar(_plain(value, kind), kind)
    with suppress(pa.ArrowException):
        if (cast := own.cast(kind)).cast(own.type) == own:
            return cast
    return own


def _plain(value: Any, kind: pa.DataType) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    accepted: type
    if pa.types.is_boolean(kind):
        accepted, wanted = bool, "True or False"
    elif pa.types.is_string(kind) or pa.types.is_large_string(kind):
        accepted, wanted = str, "text"
    elif pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        accepted, wanted = bytes, "bytes"
    else:
        raise ValueError("Filter on a column of numbers, text, booleans, dates or timestamps")
    if not isinstance(value, accepted):
        raise ValueError(f"Pass {wanted}")
    return value


def _number(value: Any, kind: pa.DataType) -> pa.Scalar:
    if isinstance(value, bool) or not isinstance(value, Real | Decimal) or value != value:
        raise ValueError("Pass a number")
    if pa.types.is_floating(kind):
        return pa.scalar(float(value), kind)  # So 0.1 finds the float32 that was written as 0.1.
    if pa.types.is_decimal(kind):
        return pa.scalar(Decimal(str(value)))
    exact: Any = max(-_BEYOND_INTEGERS, min(_BEYOND_INTEGERS, value.item() if isinstance(value, np.generic) else value))
    whole, limits = math.floor(exact), np.iinfo(kind.to_pandas_dtype())
    if whole == exact and limits.min <= whole <= limits.max:
        return pa.scalar(whole, kind)
    # Among integers, the half-way point sorts as any other fraction does, and a decimal holds it exactly.
    return pa.scalar(Decimal(whole) if whole == exact else whole + Decimal("0.5"))


def _time(value: Any, zone: str | None) -> pa.Scalar:
    """A time without a zone is in UTC, as the times of a batch are."""
    import pandas as pd

    is_text = isinstance(value, str) and _ISO_DATE.match(value)
    time = pd.NaT
    if is_text or isinstance(value, datetime.date | np.datetime64):
        with suppress(ValueError):
            time = pd.Timestamp(str(value) if is_text else value)
    if time is pd.NaT:
        raise ValueError("Pass a date or a time, or text such as '2026-03-01' or '2026-03-01 12:00:00'")
    if time.tz is not None and zone is None:
        raise ValueError("The column has no time zone, so pass a time without one")
    unit = "ns" if time.nanosecond else "us"
    return pa.scalar(int(time.as_unit(unit).asm8.astype(np.int64)), pa.timestamp(unit, zone))
