"""Local SGD with an outer optimizer, as arithmetic on flat float32 weights."""

from dataclasses import dataclass

import numpy as np

from trimtab.serving.columns import Array

_TALLIES = 4
_ROW_BASE = 4096  # Rows travel as two digits of this base: a float32 alone counts exactly only to 2**24.


@dataclass(frozen=True)
class RoundSum:
    """A model's part of a round's buffer. Adding the parts of all shards, in any grouping, gives the round's result."""

    values: Array

    @staticmethod
    def size(weight_count: int) -> int:
        return weight_count + _TALLIES

    def add(self, start: Array, end: Array, rows: int, loss_sum: float) -> None:
        # Weight by rows, or a short shard would count as much as a full one.
        with np.errstate(over="ignore", invalid="ignore"):
            self.values[:-_TALLIES] += (end - start) * np.float32(rows)
            self.values[-_TALLIES:-1] += (*divmod(rows, _ROW_BASE), loss_sum)

    def mark_diverged(self) -> None:
        self.values[-1] += 1

    @property
    def rows(self) -> int:
        return int(self.values[-4]) * _ROW_BASE + int(self.values[-3])

    @property
    def loss_sum(self) -> float:
        return float(self.values[-2])

    @property
    def diverged(self) -> bool:
        return bool(self.values[-1])

    @property
    def mean_change(self) -> Array:
        return self.values[:-_TALLIES] / np.float32(self.rows)


class OuterOptimizer:
    """Applies the mean change with Nesterov momentum. Rate 1 and momentum 0 give the plain average."""

    def __init__(self, trainable: Array, rate: float, momentum: float) -> None:
        """Weights that are not `trainable`, such as BatchNorm's statistics, are always averaged plainly."""
        self._rate = np.where(trainable, np.float32(rate), np.float32(1))
        self._momentum = np.where(trainable, np.float32(momentum), np.float32(0))
        self._velocity = np.zeros(len(trainable), np.float32)

    def step(self, weights: Array, mean_change: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            self._velocity = self._momentum * self._velocity + mean_change
            moved: Array = weights + self._rate * (mean_change + self._momentum * self._velocity)
        return moved
