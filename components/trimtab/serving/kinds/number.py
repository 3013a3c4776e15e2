"""Columns of one number a row: a feature or a label, and the rows' weight."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa

from .. import columns, raw_scalars
from ..columns import Array, Series
from .column import Column, Faults

_FAR_WIDTHS, _FAR_SHARE, _SPREADS, _MOST_FAR = 2.0, 0.5, 2.5, 0.5
_FINEST_SHARE = 1e-6
"""Of a number's spread. A float32 input shows little that is finer."""


class NumberColumn(Column):
    kind = source_kind = "number"
    is_scalar = True

    def store(self, raw: pa.Array, dtype: str | None = None) -> dict[str, Array]:
        values = columns.centred(raw, self.name, self.mean)
        with np.errstate(over="ignore"):
            filled = np.where(np.isnan(values), self._fill - self.mean, values)
            return {self.name: self.scalings[0].of_centred(filled).astype(dtype or self.stored_as)}

    def flat(self, raw: pa.Array) -> Array:
        return columns.numbers(raw, self.name)

    def oddities(self, raw: pa.Array) -> dict[str, int]:
        with suppress(columns.ColumnError):  # An earlier release's model may take what this one's would refuse.
            return super().oddities(raw) | {"far": int(self.is_far(self.flat(raw)).sum())}
        return super().oddities(raw)

    def unlike_training(self, oddities: Mapping[str, int], given: int) -> str:
        if not (usual := self.training_range) or oddities["far"] <= _MOST_FAR * given:
            return ""
        span = f"which went from about {usual[0]:.4g} to {usual[1]:.4g}"
        return f"{oddities['far']:,} of {given:,} values lie far outside those of training, {span}"

    @property
    def training_range(self) -> list[float] | None:
        """The least and greatest value but for outliers. An encoding of 0.3.0 has only the mean and the spread."""
        if self.is_constant:
            return None
        if self.seen:
            return self.seen[0]
        reach = _SPREADS * self.spread
        return [self.mean - reach, self.mean + reach] if self.is_scaled else None

    def is_far(self, values: Array) -> Array:
        """Far in widths of the training range, and also beside the values' size: years and epoch seconds move on."""
        if not (usual := self.training_range):
            return np.zeros(len(values), bool)
        margin = max(_FAR_WIDTHS * (usual[1] - usual[0]), _FAR_SHARE * max(map(abs, usual)))
        far: Array = np.all(
            [(values < low - margin) | (values > high + margin) for low, high in self.seen or [usual]], 0
        )
        return far

    def _raw(self, series: Series) -> pa.Array:
        values = raw_scalars.numbers(raw_scalars.plain(series, self), self)
        # pandas makes floats of integers beside a missing value, which blurs those that differ in their last digits.
        centre = abs(float(self.mean))
        needs_all_digits = centre >= columns.EXACT_BELOW and np.spacing(centre) > _FINEST_SHARE * self.spread
        is_at_risk = self.value_type == "integer" and not self.is_constant and needs_all_digits
        is_rounded = is_at_risk and (pa.types.is_floating(values.type) or not raw_scalars.casts(values, pa.int64()))
        if is_rounded and values.null_count < len(values):
            raise columns.rounded(self.name)
        return values


class WeightColumn(NumberColumn):
    kind = "weight"

    @property
    def fed_shape(self) -> tuple[int, ...]:
        return ()

    def faults(self, stored: Mapping[str, Array]) -> Faults:
        values = stored[self.name]
        yield "infinity", np.isinf(values)
        yield "a missing weight", np.isnan(values)
        yield "a negative weight", values < 0
