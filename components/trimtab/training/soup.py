"""Greedy soups: averages of the weights of models that started from the same point."""

from collections.abc import Callable, Sequence

import numpy as np

from trimtab.serving.columns import Array

Weights = list[Array]


def average(members: Sequence[Weights]) -> Weights:
    """Weights that are not floats are the first member's."""
    return [
        np.mean(arrays, axis=0, dtype=np.float64).astype(arrays[0].dtype) if arrays[0].dtype.kind == "f" else arrays[0]
        for arrays in zip(*members, strict=True)
    ]


def greedy_soup(
    scores: dict[str, float], load: Callable[[str], Weights], score: Callable[[Weights], float]
) -> tuple[list[str], Weights]:
    """Starts from the lowest score, and keeps each next model only if the average then scores lower still."""
    first, *others = sorted(scores, key=scores.__getitem__)
    names, members, best = [first], [load(first)], scores[first]
    for name in others:
        trial = [*members, load(name)]
        if (trial_score := score(average(trial))) < best:
            names, members, best = [*names, name], trial, trial_score
    return names, average(members)
