"""Which columns a model relies on: those whose shuffling raises its loss."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

Loss = Callable[[pd.DataFrame], float]
"""A model's loss on some fixed labels, given their raw rows."""
_MOST_COLUMNS, _LEAST_SHARE, _UNUSED_SHARE = 10, 0.03, 0.25


def reliance(loss: Loss, frame: pd.DataFrame, names: Sequence[str]) -> dict[str, float]:
    order, usual = np.random.default_rng(0).permutation(len(frame)), loss(frame)
    return {name: loss(frame.assign(**{name: frame[name].array[order]})) - usual for name in names}


def used_and_unused(theirs: Loss, ours: Loss, frame: pd.DataFrame, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The columns that `theirs` relies on, the weightiest first; and those of them that `ours` hardly does."""
    needs, gap = reliance(theirs, frame, names), ours(frame) - theirs(frame)
    # A column counts if it weighs beside the weightiest, or beside the gap that is to be explained.
    least = max(0.0, min(_LEAST_SHARE * max(needs.values()), gap / 2))
    used = sorted((name for name in names if needs[name] > least), key=lambda name: -needs[name])[:_MOST_COLUMNS]
    own = reliance(ours, frame, used)
    # A surer model loses more by any shuffle, so each one's reliance counts as a share of its total.
    scale = min(1.0, max(_LEAST_SHARE, sum(own.values()) / (sum(needs[name] for name in used) or 1)))
    return used, [name for name in used if own[name] < _UNUSED_SHARE * scale * needs[name]]
