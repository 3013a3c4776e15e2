"""The order of epochs and models."""

import math
from collections.abc import Mapping

from trimtab.serving.scores import is_higher_better

LOSSES = ("weighted_log_loss", "weighted_rmse", "log_loss", "rmse", "loss")
"""A model's loss is the first of these that it has. Only one with no prediction of the label is left with its own."""

Rank = tuple[int, float, float]


def rank(scores: Mapping[str, float | None], metric: str | None = None) -> Rank:
    """Lower is better. The loss breaks ties of `metric`, and stands in where the rows do not give it.

    A model's own loss cannot be set against a common score, so it comes after those. One that is not finite is last.
    """
    name = loss_name(scores)
    if (loss := scores[name]) is None or not math.isfinite(loss):
        return len(LOSSES), math.inf, math.inf
    value = scores.get(metric or name)
    if value is None or not math.isfinite(value):
        return LOSSES.index(name), math.inf, loss
    return LOSSES.index(name), -value if is_higher_better(metric or name) else value, loss


def loss_name(scores: Mapping[str, float | None]) -> str:
    return next(name for name in LOSSES if name in scores)
