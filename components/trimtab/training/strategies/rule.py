"""How long a round is, and how its result is applied.

With N shards a replica takes only one Nth of the steps. The default rule makes up for that:
- A round is an eighth of an epoch, but from about 12 to 50 batches. Momentum needs some rounds to build up, and rounds
  of a few batches make it unstable.
- An adaptive optimizer's steps are longer by the root of N, up to that of 8, since the average of N replicas is less
  noisy, as a larger batch is. Other optimizers could diverge, so theirs stay.
- An epoch's result is the replicas' mean over its last rounds, since the outer optimizer's own weights overshoot.
  BatchNorm's statistics lag behind, and are estimated again. Training goes on from the outer optimizer's weights.

More than four replicas, with from 400 to 500 * N steps each over all epochs, are hurried: they need far more from the
outer optimizer. Its momentum then multiplies a steady change by 1.25 * N, and at most by 5 times the root of N.
Momentum of that strength needs 10 * N rounds and at least 160, so rounds shrink to as few as 3 batches. A replica's own
momentum is cut, because its delay makes short rounds unstable.
"""

import math
from dataclasses import dataclass, replace

from trimtab.spec.training import Averaging

USUAL_ROUND, SHORT_ROUND, FEW_REPLICAS = 50, 12, 4
_RATE, _MOMENTUM, _ROUNDS_AN_EPOCH = 0.7, 0.9, 8
_MOST_SCALED_SHARDS, _SCALED_MOMENTUM = 8, 0.8
_MOST_SMOOTHED_ROUNDS = 4
_SHORTEST_ROUND, _ROUNDS_A_REPLICA, _LEAST_ROUNDS = 3, 10, 160
_HURRIED_SCALE, _HURRIED_SMOOTHED_ROUNDS = 2.0, 16
_LEAST_HURRIED_STEPS = 400
"""With fewer, so strong a momentum has not settled when training ends."""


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
    inner_momentum: float = 1.0
    """The most that a replica's own optimizer keeps."""
    bits: int = 32
    overlap: bool = False

    @classmethod
    def of(
        cls, settings: Averaging, replicas: int, epoch_steps: int, is_adaptive: bool = False, epochs: int = 0
    ) -> "Rule":
        """An adaptive optimizer's steps do not grow with the gradient. `round_steps` is the same for any optimizer.

        With no `epochs`, a replica is taken to have steps enough.
        """
        steps = epoch_steps if settings.steps == "epoch" else settings.steps
        if replicas == 1:
            return cls(USUAL_ROUND if steps == "auto" else steps)
        enough = _ROUNDS_A_REPLICA * replicas * USUAL_ROUND
        is_hurried = replicas > FEW_REPLICAS and _LEAST_HURRIED_STEPS <= epochs * epoch_steps < enough
        if steps == "auto":
            wanted = min(USUAL_ROUND, max(SHORT_ROUND, epoch_steps / _ROUNDS_AN_EPOCH))
            steps = math.ceil(epoch_steps / max(1, round(epoch_steps / wanted)))
            if is_hurried:
                short = epochs * epoch_steps // max(_LEAST_ROUNDS, _ROUNDS_A_REPLICA * replicas)
                steps = min(steps, max(_SHORTEST_ROUND, short))
        rounds = math.ceil(epoch_steps / steps)
        if is_plain(settings):
            usual = cls(steps)
        elif is_hurried:
            usual = cls(
                steps,
                1.0,
                1 - 1 / min(1.25 * replicas, 5 * math.sqrt(replicas)),
                _HURRIED_SCALE if is_adaptive else 1.0,
                min(_HURRIED_SMOOTHED_ROUNDS, max(1, rounds // 2)),
                0.0 if is_adaptive else steps / (steps + _SHORTEST_ROUND),
            )
        else:
            usual = cls(
                steps,
                _RATE,
                _SCALED_MOMENTUM if is_adaptive and replicas <= _MOST_SCALED_SHARDS else _MOMENTUM,
                math.sqrt(min(replicas, _MOST_SCALED_SHARDS)) if is_adaptive else 1.0,
                min(_MOST_SMOOTHED_ROUNDS, max(1, rounds // 2)),
            )
        rule = replace(usual, **settings.model_dump(exclude={"steps"}, exclude_defaults=True))
        return replace(rule, smoothed_rounds=min(rule.smoothed_rounds, rounds))
