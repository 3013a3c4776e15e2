"""Metrics that mean the same for any model, and the paired interval of the difference between two models.

Each metric comes with every row's influence on it. Two models' influences are subtracted row by row, so rows that are
hard for both cancel. For a mean that is the paired t-interval, and for AUC it is DeLong's.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trimtab.serving.columns import Array

_HIGHER_IS_BETTER = ("accuracy", "auc")
_ROUNDING = 1e-6
"""A difference below this share of the metric is float32's, and no gain."""


@dataclass(frozen=True)
class Scored:
    """One model's results, with an entry for each row. What a model does not give is None."""

    steps: Array
    """1, or a sequence label's real steps, over which the errors are summed."""
    weights: Array
    losses: Array | None = None
    """Log loss, or squared error."""
    hits: Array | None = None
    absolute_errors: Array | None = None
    classes: Array | None = None
    probabilities: Array | None = None
    """(rows, classes)."""

    def take(self, rows: Array) -> "Scored":
        return Scored(**{name: None if values is None else values[rows] for name, values in vars(self).items()})  # type: ignore[arg-type]

    @staticmethod
    def joined(parts: "list[Scored]") -> "Scored":
        names = [name for name, values in vars(parts[0]).items() if values is not None]
        return Scored(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


def compared(metric: str, new: Scored, champion: Scored | None, confidence: float) -> dict[str, Any] | None:
    """`gain` is positive where the new model is better. None where these rows do not give the metric."""
    if not (ours := _measured(metric, new)):
        return None
    if not champion or not (theirs := _measured(metric, champion)):
        return {"new": ours[0], "champion": None, "gain": None, "interval": None}
    gain, rows = (ours[0] - theirs[0]) * (1 if metric in _HIGHER_IS_BETTER else -1), len(new.steps)
    if abs(gain) <= _ROUNDING * abs(theirs[0]):
        gain = 0.0
    interval = None
    if rows > 1:
        from scipy.special import stdtrit

        error = np.sqrt(np.square(ours[1] - theirs[1]).sum() * rows / (rows - 1))
        margin = float(stdtrit(rows - 1, (1 + confidence) / 2) * error)
        interval = [gain - margin, gain + margin]
    return {"new": ours[0], "champion": theirs[0], "gain": gain, "interval": interval}


def _measured(metric: str, scored: Scored) -> tuple[float, Array] | None:
    if metric in ("pr_auc", "f1"):
        return None
    if metric == "auc":
        return None if scored.probabilities is None or scored.classes is None else _auc(scored)
    values = {"accuracy": scored.hits, "mae": scored.absolute_errors}.get(metric, scored.losses)
    weights = scored.weights if metric.startswith("weighted_") else 1.0
    if values is None or not (total := float((scored.steps * weights).sum())):
        return None
    mean = float((values * weights).sum() / total)
    influence = (values - mean * scored.steps) * weights / total
    if not np.isfinite(np.square(influence).sum()):
        return None
    return (mean**0.5, influence / (2 * mean**0.5 or 1)) if metric.endswith("rmse") else (mean, influence)


def _auc(scored: Scored) -> tuple[float, Array] | None:
    """The mean over the classes that occur, each against the rest."""
    assert scored.probabilities is not None and scored.classes is not None
    present = np.unique(scored.classes)
    if len(present) < 2:
        return None
    areas, influence = [], np.zeros(len(scored.classes))
    for index in present:
        is_own, scores = scored.classes == index, scored.probabilities[:, index]
        above, below = _share_below(scores[is_own], scores[~is_own]), 1 - _share_below(scores[~is_own], scores[is_own])
        areas.append(above.mean())
        influence[is_own] += (above - areas[-1]) / len(above)
        influence[~is_own] += (below - areas[-1]) / len(below)
    return float(np.mean(areas)), influence / len(present)


def _share_below(values: Array, others: Array) -> Array:
    """A tie counts as half."""
    others = np.sort(others)
    shares: Array = (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / (2 * len(others))
    return shares
