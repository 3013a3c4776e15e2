"""Chooses a `Scaling` from a sample of one column's values.

On a side with no outliers, scaling stays straight for 6 standard deviations, or for a quarter of the training range
past its end if that is further. Outliers are fed just beyond the other values, in their order. A value that fills over
a quarter of the rows does not count towards a heavy tail.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from trimtab.serving import Array
from trimtab.serving.scaling import Scaling

_GAP = 5.0
"""Values are outliers if they lie beyond a gap of this many times the width of those inside it."""
_HEAVY = 3.0
"""A tail is heavy if the standard deviation is this many times what the quartiles suggest."""
_LEAST_KNEE, _ROOM, _ROOM_BEFORE_OUTLIERS = 6.0, 0.25, 0.1
_LEAST_ROWS, _CHANCE_DEVIATIONS, _FILL_DISTANCE = 30, 4.5, 1.5
_NORMAL_QUARTILES, _LARGEST_SIZE = 1.349, 3.0


@dataclass(frozen=True)
class Fit:
    scaling: Scaling
    body: tuple[float, float]
    """The least and the greatest value that is no outlier."""
    outliers: Array
    """The different ones among the sample and the column's ends, sorted."""
    is_plain: bool = False
    """The mean and the spread are those of all values, and every value lies between the knees."""


def fit(values: Array, ends: Array, label: Array | None = None, may_curve: bool = True) -> Fit:
    """`values` are finite, and at least one. `ends` are more that the column has, such as its least and greatest.

    `label` has a regression's label for each value. A column that it follows in a straight line stays straight.
    """
    distinct = np.unique(np.concatenate([values, ends]))
    first, last = float(distinct[0]), float(distinct[-1])
    if last - first <= 1e-13 * abs(first):
        return Fit(Scaling(first, is_constant=True), (first, last), distinct[:0])
    low, high = _body(distinct)
    body = values[(values >= low) & (values <= high)]
    body = body if len(body) and np.ptp(body) else np.concatenate([body, [low, high]])
    varied = _without_commonest(body)
    is_heavy = may_curve and len(varied) >= _LEAST_ROWS and varied.std() > _HEAVY * _quartile_spread(varied)
    if (is_heavy or (low, high) != (first, last)) and label is not None and _is_straight(values, label):
        low, high, body, is_heavy = first, last, values, False
    scaling = _curved(body, varied) if is_heavy else Scaling(*rounded(float(body.mean()), float(body.std())))
    bottom, top = scaling(np.array([low, high])).tolist()
    # Outliers are fed beyond an end. Where they are many and that end is far, the column as a whole would be large.
    size = math.sqrt(bottom**2 * np.mean(values < low) + top**2 * np.mean(values > high))
    if size > _LARGEST_SIZE and not is_heavy:
        scaling = replace(scaling, spread=rounded(0, scaling.spread * size / _LARGEST_SIZE)[1])
        bottom, top = scaling(np.array([low, high])).tolist()
    outliers = distinct[(distinct < low) | (distinct > high)]
    scaling = replace(scaling, knees=knees(bottom, top, first < low, last > high))
    return Fit(scaling, (low, high), outliers, not is_heavy and not len(outliers))


def knees(bottom: float, top: float, has_outliers_below: bool = False, has_outliers_above: bool = False) -> list[float]:
    """Where scaling starts to bend, for values from `bottom` to `top`. A side with no outliers has room for a trend."""
    room, little = _ROOM * (top - bottom), min(1.0, _ROOM_BEFORE_OUTLIERS * (top - bottom))
    low = bottom - little if has_outliers_below else min(bottom - room, -_LEAST_KNEE)
    high = top + little if has_outliers_above else max(top + room, _LEAST_KNEE)
    return [round(low, 3), round(high, 3)]


def rounded(mean: float, spread: float) -> tuple[float, float]:
    """To eight digits of the spread, so that the order in which Spark's partitions add up does not show."""
    if not 0 < spread < math.inf:
        return mean, 1.0
    return round(mean, 7 - math.floor(math.log10(spread))), float(f"{spread:.8g}")


def telling_fill(found: Fit, values: Array, targets: Array) -> float | None:
    """A value beyond the column's own for its missing ones, if their labels differ from those at its centre.

    `values` has NaN where one is missing. `targets` is (rows, k): a label's ranks, or a column for each class.
    It takes at least 30 sampled rows with a value and 30 without. Once scaled, the fill lies 1.5 beyond one end.
    """
    is_missing, is_known = np.isnan(values), np.isfinite(values)
    if min(is_missing.sum(), is_known.sum()) < _LEAST_ROWS:
        return None
    missing, known, fed = targets[is_missing], targets[is_known], found.scaling(values[is_known])
    distances = np.abs(fed)
    central = known[distances <= np.quantile(distances, 0.2)]
    if not (_differ(missing, known) and _differ(missing, central)):
        return None
    bottom, top = found.scaling(np.array(found.body)).tolist()
    sides = known[fed <= np.quantile(fed, 0.2)], known[fed >= np.quantile(fed, 0.8)]
    below, above = (np.abs(side.mean(axis=0) - missing.mean(axis=0)).sum() for side in sides)
    # The end whose labels are more alike suits a linear model, unless it is the end of a long tail.
    is_above = top < -bottom if max(top, -bottom) > _LEAST_KNEE else above < below
    scaled, scaling = top + _FILL_DISTANCE if is_above else bottom - _FILL_DISTANCE, found.scaling
    if scaling.curve:
        scaled = math.sinh(scaled * scaling.curve[1] + scaling.curve[0])
    return float(f"{scaling.mean + scaled * scaling.spread:.15g}")


def _body(distinct: Array) -> tuple[float, float]:
    """Grows from the middle of the different values, so that a sentinel is found however many rows have it."""
    last = len(distinct) - 1
    start, end = math.ceil(0.25 * last), math.floor(0.75 * last)
    if start >= end:
        start = int(np.diff(distinct).argmin())
        end = start + 1
    gaps = np.diff(distinct)
    while True:
        above = np.flatnonzero(gaps[end:] > _GAP * (distinct[end:-1] - distinct[start]))
        new_end = end + int(above[0]) if len(above) else last
        below = np.flatnonzero(gaps[:start] > _GAP * (distinct[new_end] - distinct[1 : start + 1]))
        new_start = int(below[-1]) + 1 if len(below) else 0
        if (new_start, new_end) == (start, end):
            return float(distinct[start]), float(distinct[end])
        start, end = new_start, new_end


def _without_commonest(values: Array) -> Array:
    """In a column that is mostly zeros, the other values have the shape that matters."""
    distinct, counts = np.unique(values, return_counts=True)
    return values[values != distinct[counts.argmax()]] if counts.max() > len(values) / 4 else values


def _quartile_spread(values: Array) -> float:
    lower, upper = np.quantile(values, [0.25, 0.75])
    return float(upper - lower) / _NORMAL_QUARTILES or float(values.std())


def _curved(body: Array, varied: Array) -> Scaling:
    """Straight across the narrowest stretch that holds a tenth of the values, and logarithmic on both sides of it."""
    ordered, count = np.sort(varied), len(varied) // 10
    widths = ordered[count:] - ordered[:-count]
    start = int(widths.argmin())
    width = float(widths[start] or np.median(np.diff(np.unique(ordered))[:10]))
    straight = Scaling(*rounded(float(ordered[start + count // 2]), width))
    bent, others = np.arcsinh(straight(body)), np.arcsinh(straight(varied))
    return replace(straight, curve=list(rounded(float(bent.mean()), float(max(bent.std(), others.std())))))


def _is_straight(values: Array, label: Array) -> bool:
    """Whether the line through all values explains much of the label, and has the slope of that through the inner."""
    low, high = np.quantile(np.unique(values), [0.1, 0.9])
    is_inner = (values >= low) & (values <= high)
    if is_inner.sum() < _LEAST_ROWS:
        return False
    with np.errstate(all="ignore"):
        whole, inner = np.cov(values, label), np.cov(values[is_inner], label[is_inner])
        explained = whole[0, 1] ** 2 / (whole[0, 0] * whole[1, 1])
        return bool(explained > 0.25 and 0.5 < (whole[0, 1] / whole[0, 0]) / (inner[0, 1] / inner[0, 0]) < 2)


def _differ(one: Array, other: Array) -> bool:
    error = np.sqrt(np.concatenate([one, other]).var(axis=0) * (1 / len(one) + 1 / len(other)))
    return bool((np.abs(one.mean(axis=0) - other.mean(axis=0)) > _CHANCE_DEVIATIONS * error).any())
