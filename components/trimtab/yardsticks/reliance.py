"""The columns that a model relies on: those whose shuffling among the rows raises its loss."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np

from trimtab.metrics.gains import measured
from trimtab.models.predictions import score_rows
from trimtab.serving import Array, Fed
from trimtab.serving.encoder import deciding_score
from trimtab.yardsticks.bench import Bench
from trimtab.yardsticks.trees import Trees

_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 2000, 200, 400_000
_MOST_COLUMNS, _LEAST_SHARE, _UNUSED_SHARE = 10, 0.03, 0.25
_MOST_TRIED, _GROUPS = 100, 40

Loss = Callable[[Collection[str]], float]
"""A model's loss on some fixed rows, with the columns of these names shuffled among them."""


class Shuffling:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        rows = min(_MOST_ROWS, max(_LEAST_ROWS, _MOST_CELLS // len(bench.encoding.features)))
        self._frame, self._labels = bench.validation_rows(rows)
        self._order = np.random.default_rng(0).permutation(len(self._frame))

    def own_loss(self, names: Collection[str]) -> float:
        parts = [part for one in self._bench.model.encoding.features if one.name in names for part in one.parts]
        fed = self._fed | {part: self._fed[part][self._order] for part in parts}
        return self._loss(self._bench.predict(fed))

    def loss_of(self, trees: Trees) -> Loss:
        predict = trees.with_shuffled_columns(self._frame, self._order)
        return lambda names: self._loss(predict(names))

    @cached_property
    def _fed(self) -> Fed:
        return self._bench.model.encode(self._frame)

    def _loss(self, predicted: Array) -> float:
        encoding = self._bench.encoding
        found = measured(deciding_score(encoding), score_rows(encoding, predicted, self._labels))
        return found.value if found else np.inf


def used_and_unused(theirs: Loss, ours: Loss, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The columns that `theirs` relies on, the weightiest first; and those of them that `ours` hardly does."""
    their_loss, our_loss = theirs([]), ours([])
    needs = {name: theirs([name]) - their_loss for name in _candidates(theirs, names)}
    # A column counts if it weighs beside the weightiest, or beside the gap that is to be explained.
    least = max(0.0, min(_LEAST_SHARE * max(needs.values()), (our_loss - their_loss) / 2))
    used = sorted((name for name in needs if needs[name] > least), key=lambda name: -needs[name])[:_MOST_COLUMNS]
    own = {name: ours([name]) - our_loss for name in used}
    # A surer model loses more by any shuffle, so each one's reliance counts as a share of its total.
    scale = min(1.0, max(_LEAST_SHARE, sum(own.values()) / (sum(needs[name] for name in used) or 1)))
    return used, [name for name in used if own[name] < _UNUSED_SHARE * scale * needs[name]]


def _candidates(loss: Loss, names: Sequence[str]) -> Sequence[str]:
    """Of many columns, those of the weightiest groups. A prediction for each would cost the square of their number."""
    while len(names) > _MOST_TRIED:
        groups = [names[start::_GROUPS] for start in range(_GROUPS)]
        kept = {name for group in sorted(groups, key=loss, reverse=True)[:_MOST_COLUMNS] for name in group}
        names = [name for name in names if name in kept]
    return names
