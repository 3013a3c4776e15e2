"""Local SGD with an outer optimizer, as arithmetic on flat float32 weights."""

from dataclasses import dataclass

import numpy as np

from trimtab.serving.columns import Array

_TALLIES = _HIGH_ROWS, _LOW_ROWS, _LOSS, _DIVERGED, _SAVE, _STOP = range(-6, 0)
_ROW_BASE = 4096  # Rows travel as two digits of this base: a float32 alone counts exactly only to 2**24.


@dataclass(frozen=True)
class RoundSum:
    """A model's buffer for a round. Adding those of all shards, in any grouping, gives the round's result."""

    values: Array

    @classmethod
    def zeros(cls, weight_count: int) -> "RoundSum":
        """With no weights it carries only what workers must agree on."""
        return cls(np.zeros(weight_count + len(_TALLIES), np.float32))

    def add(self, start: Array, end: Array, rows: int, loss_sum: float) -> None:
        # Weight by rows, or a short shard would count as much as a full one.
        with np.errstate(over="ignore", invalid="ignore"):
            change = end - start
            change *= np.float32(rows)
            self.values[:_HIGH_ROWS] += change
            self.values[_HIGH_ROWS:_DIVERGED] += (*divmod(rows, _ROW_BASE), loss_sum)

    def vote(self, diverged: bool, save: bool, stop: bool) -> None:
        self.values[_DIVERGED:] += diverged, save, stop

    @property
    def rows(self) -> int:
        return int(self.values[_HIGH_ROWS]) * _ROW_BASE + int(self.values[_LOW_ROWS])

    @property
    def loss_sum(self) -> float:
        return float(self.values[_LOSS])

    @property
    def diverged(self) -> bool:
        return bool(self.values[_DIVERGED])

    @property
    def must_save(self) -> bool:
        return bool(self.values[_SAVE] or self.values[_STOP])

    @property
    def must_stop(self) -> bool:
        return bool(self.values[_STOP])

    @property
    def mean_change(self) -> Array:
        return self.values[:_HIGH_ROWS] / np.float32(self.rows)


class OuterOptimizer:
    """Applies the mean change with Nesterov momentum. Rate 1 and momentum 0 give the plain average."""

    def __init__(self, trainable: Array, rate: float, momentum: float) -> None:
        """Weights that are not `trainable`, such as BatchNorm's statistics, are always averaged plainly."""
        self._rate, self._momentum = np.float32(rate), np.float32(momentum)
        self._plain = np.flatnonzero(~trainable)
        self.velocity = np.zeros(len(trainable) if momentum else 0, np.float32)

    def step(self, weights: Array, mean_change: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            if self._momentum:
                self.velocity *= self._momentum
                self.velocity += mean_change
                move = self._momentum * self.velocity
                move += mean_change
                move *= self._rate
            else:
                move = self._rate * mean_change
            move[self._plain] = mean_change[self._plain]
            move += weights
        return move
