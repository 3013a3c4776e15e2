"""Soups: averages of the weights of models that started from the same point."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from trimtab.serving.columns import Array

Weights = list[Array]


def average(members: Iterable[Weights]) -> Weights:
    """Holds one member at a time. Weights that are not floats are the first member's."""
    remaining = iter(members)
    first, count = next(remaining), 1
    sums = {index: array.astype(np.float64) for index, array in enumerate(first) if array.dtype.kind == "f"}
    for member in remaining:
        count += 1
        for index in sums:
            sums[index] = sums[index] + member[index]
    return [np.asarray(sums[i] / count, array.dtype) if i in sums else array for i, array in enumerate(first)]


def greedy_members(scores: dict[str, Any], score: Callable[[Sequence[str]], Any]) -> list[str]:
    """Starts from the lowest score, and keeps each next model only if the average then scores lower still."""
    first, *others = sorted(scores, key=scores.__getitem__)
    names, best = [first], scores[first]
    for name in others:
        if (trial := score([*names, name])) < best:
            names, best = [*names, name], trial
    return names
