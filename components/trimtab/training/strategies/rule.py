"""How long a round is, and how its result is applied. docs/training.md gives the reasons."""

import math
from dataclasses import dataclass, replace

from trimtab.spec.training import Averaging

_STEPS, _RATE, _MOMENTUM = 50, 0.7, 0.9
_LEAST_STEPS, _ROUNDS_AN_EPOCH = 12, 8
_MOST_SCALED_SHARDS, _SCALED_MOMENTUM = 8, 0.8
_MOST_SMOOTHED_ROUNDS = 4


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
    bits: int = 32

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
