"""Local SGD with an outer optimizer, on flat float32 weights, and its rule. docs/training.md gives the reasons."""

import math
from dataclasses import dataclass, replace

import numpy as np

from trimtab.serving import Array
from trimtab.spec.training import Averaging

_TALLIES = _HIGH_ROWS, _LOW_ROWS, _LOSS, _DIVERGED, _SAVE, _STOP = range(-6, 0)
_ROW_BASE = 4096  # Rows travel as two digits of this base: a float32 alone counts exactly only to 2**24.

_STEPS, _RATE, _MOMENTUM = 50, 0.7, 0.9
_LEAST_STEPS, _ROUNDS_AN_EPOCH = 12, 8
_MOST_SCALED_SHARDS, _SCALED_MOMENTUM = 8, 0.8
_MOST_SMOOTHED_ROUNDS = 4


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
        self._rate, self._momentum = np.float32(rate), np.float32(momentum)
        self.velocity = np.zeros(len(trainable) if momentum else 0, np.float32)
        self.train_only(trainable)

    def train_only(self, trainable: Array) -> None:
        """Weights that are not `trainable`, such as BatchNorm's statistics, are always averaged plainly."""
        self._plain = np.flatnonzero(~trainable)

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


def is_plain(settings: Averaging) -> bool:
    """True for the replicas' plain mean, which by default has neither longer steps nor smoothing."""
    return (settings.rate, settings.momentum) == (1, 0)


@dataclass(frozen=True)
class Rule:
    round_steps: int
    rate: float = 1.0
    momentum: float = 0.0
    step_scale: float = 1.0
    """Multiplies each step of a replica's optimizer."""
    smoothed_rounds: int = 0
    """An epoch's result is the replicas' mean over this many last rounds; with 0, the outer optimizer's weights."""

    @classmethod
    def of(cls, settings: Averaging, replicas: int, epoch_steps: int, is_adaptive: bool = False) -> "Rule":
        """An adaptive optimizer's steps do not grow with the gradient. `round_steps` is the same for any optimizer."""
        steps = epoch_steps if settings.steps == "epoch" else settings.steps
        if replicas == 1:
            return cls(_STEPS if steps == "auto" else steps)
        if steps == "auto":
            rounds = max(1, round(epoch_steps / min(_STEPS, max(_LEAST_STEPS, epoch_steps / _ROUNDS_AN_EPOCH))))
            steps = math.ceil(epoch_steps / rounds)
        usual = cls(
            steps,
            _RATE,
            _SCALED_MOMENTUM if is_adaptive and replicas <= _MOST_SCALED_SHARDS else _MOMENTUM,
            math.sqrt(min(replicas, _MOST_SCALED_SHARDS)) if is_adaptive and not is_plain(settings) else 1.0,
            0 if is_plain(settings) else min(_MOST_SMOOTHED_ROUNDS, max(1, math.ceil(epoch_steps / steps) // 2)),
        )
        rule = replace(usual, **settings.model_dump(exclude={"steps"}, exclude_defaults=True))
        return replace(rule, smoothed_rounds=min(rule.smoothed_rounds, math.ceil(epoch_steps / steps)))
