"""The averaging rule that the settings stand for. docs/training.md gives the reasons."""

import math
from dataclasses import dataclass

from trimtab.spec.training import Averaging

_STEPS, _RATE, _MOMENTUM = 50, 0.7, 0.9
_LEAST_STEPS, _ROUNDS_AN_EPOCH = 12, 8
_MOST_SCALED_SHARDS, _SCALED_MOMENTUM = 8, 0.8
_MOST_SMOOTHED_ROUNDS = 4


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
        steps = _STEPS if settings.steps == "auto" else epoch_steps if settings.steps == "epoch" else settings.steps
        if replicas == 1:
            return cls(steps)
        if settings != Averaging():
            rate = _RATE if settings.rate == "auto" else settings.rate
            return cls(steps, rate, _MOMENTUM if settings.momentum == "auto" else settings.momentum)
        rounds = max(1, round(epoch_steps / min(_STEPS, max(_LEAST_STEPS, epoch_steps / _ROUNDS_AN_EPOCH))))
        return cls(
            math.ceil(epoch_steps / rounds),
            _RATE,
            _SCALED_MOMENTUM if is_adaptive and replicas <= _MOST_SCALED_SHARDS else _MOMENTUM,
            math.sqrt(min(replicas, _MOST_SCALED_SHARDS)) if is_adaptive else 1.0,
            min(_MOST_SMOOTHED_ROUNDS, max(1, rounds // 2)),
        )
