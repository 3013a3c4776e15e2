"""What `to_tf` and `to_torch` share: the columns of an item, and numbers for times and decimals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from trimtab.dataset.format.layout import Array, Batch, Field
from trimtab.dataset.loaders.batches import Transform
from trimtab.errors import InputError, suggest

WAY_OUT = "Leave it out with columns=[...], or convert it with transform="
_EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class Items:
    """How a batch becomes what a model is fed."""

    fields: Sequence[Field]
    """The columns that are read."""
    label: str | tuple[str, ...] | None
    transform: Transform | None

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.fields]

    def arranged(self, columns: Mapping[str, Any]) -> Any:
        """The features by name; with a label, `(features, label)`, where several labels are by name too."""
        labels = (self.label,) if isinstance(self.label, str) else self.label or ()
        for name in labels:
            if name not in columns:
                raise InputError(f"The label '{name}' is not in what transform returned. {suggest(name, columns)}")
        features = {name: values for name, values in columns.items() if name not in labels}
        if self.label is None:
            return features
        return features, columns[self.label] if isinstance(self.label, str) else {n: columns[n] for n in labels}

    def as_numbers(self, batch: Batch) -> Batch:
        """Times become int64 nanoseconds since 1970, and decimals the nearest float64, with NaN for a null."""
        decimals = {field.name for field in self.fields if field.dtype == "decimal" and not field.shape}
        return {name: _as_numbers(name, values, name in decimals) for name, values in batch.items()}


def _as_numbers(name: str, values: Any, was_decimal: bool) -> Any:
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind in "Mm":
        return nanoseconds(name, values)
    if values.dtype == object and values.ndim == 1:
        first = next((value for value in values if value is not None), None)
        if isinstance(first, Decimal) or (first is None and was_decimal):
            return _floats(name, values)
    return values


def nanoseconds(name: str, times: Array) -> Array:
    if np.isnat(times).any():
        raise InputError(f"Column '{name}' has a null time, which no integer stands for. {WAY_OUT}.")
    if (np.abs(times.astype(f"{times.dtype.kind}8[s]").view(np.int64)) >= 2**63 // 10**9).any():  # They would wrap.
        raise InputError(
            f"Column '{name}' has a time outside the years 1678 to 2261, which nanoseconds cannot hold. {WAY_OUT}."
        )
    return times.astype(f"{times.dtype.kind}8[ns]").view(np.int64)


def _floats(name: str, decimals: Array) -> Array:
    floats = np.array([np.nan if value is None else float(value) for value in decimals], np.float64)
    for index in np.flatnonzero(np.abs(floats) >= _EXACT_INTEGERS):
        if Decimal(floats[index]) != decimals[index]:  # It may be an id.
            raise InputError(f"Column '{name}' has the decimal {decimals[index]}, too long for a float64. {WAY_OUT}.")
    return floats
