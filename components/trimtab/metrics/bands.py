"""Counts of rows in narrow bands of log odds, and the areas and thresholds that follow from them.

Probabilities within 0.001 of each other in log odds count as ties, and within 0.004 for 20 classes.
"""

import math

import numpy as np

from trimtab.serving import Array
from trimtab.spec.judging import Threshold

_MOST_LOG_ODDS = 24.0
_LEAST_PREDICTED = 10
"""A precision that rests on fewer predicted rows is luck."""


def bands_of(probabilities: Array, bands: int) -> Array:
    """Each probability's band, from 0. Those within one band count as ties."""
    safe = np.nan_to_num(probabilities).clip(0, 1)
    with np.errstate(divide="ignore"):
        odds = np.log(safe) - np.log1p(-safe)
    return np.asarray(np.floor((odds / _MOST_LOG_ODDS + 1) / 2 * bands).clip(0, bands - 1), np.int64)


def lowest_probability(band: int, bands: int) -> float:
    return 1 / (1 + math.exp(-(2 * band / bands - 1) * _MOST_LOG_ODDS)) if band else 0.0


def first_band(threshold: float, bands: int) -> int:
    """The inverse of `lowest_probability`."""
    return round((math.log(threshold / (1 - threshold)) / _MOST_LOG_ODDS + 1) / 2 * bands) if threshold else 0


def areas(others: Array, own: Array) -> tuple[float, float] | None:
    """AUC and average precision of one class. None where it has no row, or all."""
    if not (others.any() and own.any()):
        return None
    used = np.flatnonzero(others + own)[::-1]
    others, own = others[used], own[used]
    wrong, right = np.cumsum(others), np.cumsum(own)
    auc = np.sum(others * (right - own / 2)) / (wrong[-1] * right[-1])
    return float(auc), float(np.sum(own * right / (right + wrong)) / right[-1])


def best_band(others: Array, own: Array, aim: Threshold) -> int:
    """The first band in which to predict the class. Where no threshold reaches the aim, the nearest to it."""
    used = np.flatnonzero(others + own)[::-1]
    right, predicted = np.cumsum(own[used]), np.cumsum((others + own)[used])
    precision, recall = right / predicted, right / right[-1]
    if aim.precision:
        is_enough = predicted >= min(_LEAST_PREDICTED, right[-1])
        merit = np.where(precision >= aim.precision, 2 + recall, precision) * is_enough
    elif aim.recall:
        merit = precision * (recall >= aim.recall)
    else:
        merit = right / (predicted + right[-1])
    last = int(merit.argmax())
    # Half way to the next row, so that new rows have room on both sides.
    return 0 if last == len(used) - 1 else int(used[last] + used[last + 1] + 1) // 2
