"""A 64-bit fingerprint of each row as a model gets it, so that all rows can be compared without being held."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from trimtab.parity.reference.in_memory import Rows
from trimtab.serving import Array, Column, Encoding, SparseRows
from trimtab.serving.scaling import Scaling

_SCALING_ERROR = 1e-3
"""In units of the stored integers. A graph may multiply by 1/255 where NumPy divides by 255."""
_FLOAT32_ERROR = 2.0**-21


@dataclass(frozen=True)
class Prints:
    features: Array
    targets: Array
    """Of the label, with its mask and the row's weight."""

    @classmethod
    def joined(cls, parts: Sequence["Prints"]) -> "Prints":
        none = np.zeros(0, np.uint64)
        return cls(*(np.concatenate([none, *(getattr(p, name) for p in parts)]) for name in ("features", "targets")))

    @property
    def rows(self) -> Array:
        return self.features + self.targets

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | Array) -> "Prints":
        return Prints(self.features[rows], self.targets[rows])


class Rounding:
    """Makes a number that was held as float32 before it was standardised equal to the one that was not."""

    def __init__(self, column: Column, stored: Sequence[Array]) -> None:
        self._offset = max(map(_offset, column.scalings))
        self._values = values = np.unique(np.concatenate(stored)).astype(np.float64)
        # Stored values that lie as close as the error count as one, or a value could be taken for its neighbour.
        is_first = np.concatenate([[True], np.diff(values) > 2 * self._error(values[1:])])
        self._common = values[is_first][np.cumsum(is_first) - 1]

    def __call__(self, values: Array) -> Array:
        error = self._error(values)
        near = np.minimum(np.searchsorted(self._values, values - error), len(self._values) - 1)
        return np.where(np.abs(self._values[near] - values) <= error, self._common[near], values)

    def _error(self, values: Array) -> Array:
        return _FLOAT32_ERROR * (np.abs(values) + self._offset)


def _offset(scaling: Scaling) -> float:
    """How far the raw zero lies from the scaled one, in scaled units where the scaling is steepest."""
    offset = 0.0 if scaling.is_constant else abs(scaling.mean / scaling.spread)
    return (offset + 1) / scaling.curve[1] if scaling.curve else offset


@dataclass(frozen=True)
class Printer:
    """Equal values have equal prints, whatever their type. A row's print is the sum of its columns'."""

    encoding: Encoding
    with_weights: bool = True
    roundings: Mapping[str, Rounding] = field(default_factory=dict)

    def __call__(self, rows: Rows) -> Prints:
        prints = {name: self.column(name, values) for name, values in self.columns(rows).items()}
        features = np.sum([prints.pop(name) for name in rows.features], axis=0)
        return Prints(features, np.sum(list(prints.values()), axis=0))

    @cached_property
    def _divisors(self) -> dict[str, float]:
        return {column.name: column.divisor for column in self.encoding.columns}

    def columns(self, rows: Rows) -> dict[str, Any]:
        label, weight = self.encoding.label, self.encoding.weight
        mask = {} if rows.mask is None else {label.stored_names[-1]: rows.mask}
        weights = {weight.name: rows.weights} if weight and self.with_weights else {}
        return {**rows.features, label.name: rows.labels, **mask, **weights}

    def column(self, name: str, values: Any) -> Array:
        salt = np.uint64(zlib.crc32(name.encode()))
        if isinstance(values, SparseRows):
            entries = _mixed(_mixed(values.indices.astype(np.uint64) + salt) + _bits(values.values))
            sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(entries * (values.values != 0), dtype=np.uint64)])
            return _mixed(np.diff(sums[values.offsets]) + salt)
        values = values.reshape(len(values), -1).astype(np.float64)
        if name in self.roundings:
            values = self.roundings[name](values)
        if (divisor := self._divisors.get(name, 1)) != 1:
            values = values * divisor
            whole = np.rint(values)
            values = np.where(np.abs(values - whole) < _SCALING_ERROR, whole, values)
        places = _mixed(np.arange(values.shape[1], dtype=np.uint64) + salt) | np.uint64(1)
        return _mixed(_bits(values) @ places + salt)


def _bits(values: Array) -> Array:
    bits = np.add(values, 0.0, dtype=np.float64, order="C").view(np.uint64)  # Adding makes -0 into 0.
    folded: Array = bits ^ (bits >> np.uint64(32))  # A round number has only high bits, which a product would lose.
    return folded


def _mixed(values: Array) -> Array:
    """SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values
