"""Finds the columns that a model relies on: those whose shuffling among the rows raises its loss."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from trimtab.metrics.gains import measured
from trimtab.models.predictions import score_rows
from trimtab.serving.columns import Array
from trimtab.serving.kinds.column import Fed
from trimtab.serving.model import BATCH_SIZE
from trimtab.serving.scores import deciding_score
from trimtab.yardsticks.bench import Bench
from trimtab.yardsticks.trees import Trees

_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 2000, 200, 400_000

Loss = Callable[[str | None], float]
"""A model's loss on some fixed rows, with the column of this name shuffled among them, or none."""
_MOST_COLUMNS, _LEAST_SHARE, _UNUSED_SHARE = 10, 0.03, 0.25


class Shuffling:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        rows = min(_MOST_ROWS, max(_LEAST_ROWS, _MOST_CELLS // len(bench.encoding.features)))
        self._frame, self._labels = bench.validation_rows(rows)
        self._order = np.random.default_rng(0).permutation(len(self._frame))

    def own_loss(self, name: str | None) -> float:
        fed = self._fed | ({name: self._fed[name][self._order]} if name else {})
        return self._loss(self._bench.model.network.predict(fed, BATCH_SIZE))

    def loss_of(self, trees: Trees) -> Loss:
        predict = trees.with_shuffled_column(self._frame, self._order)
        return lambda name: self._loss(predict(name))

    @cached_property
    def _fed(self) -> Fed:
        return self._bench.model.encode(self._frame)

    def _loss(self, predicted: Array) -> float:
        encoding = self._bench.encoding
        found = measured(deciding_score(encoding), score_rows(encoding, predicted, self._labels))
        return found.value if found else np.inf


def used_and_unused(theirs: Loss, ours: Loss, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The columns that `theirs` relies on, the weightiest first; and those of them that `ours` hardly does."""
    their_loss, our_loss = theirs(None), ours(None)
    needs = {name: theirs(name) - their_loss for name in names}
    # A column counts if it weighs beside the weightiest, or beside the gap that is to be explained.
    least = max(0.0, min(_LEAST_SHARE * max(needs.values()), (our_loss - their_loss) / 2))
    used = sorted((name for name in names if needs[name] > least), key=lambda name: -needs[name])[:_MOST_COLUMNS]
    own = {name: ours(name) - our_loss for name in used}
    # A surer model loses more by any shuffle, so each one's reliance counts as a share of its total.
    scale = min(1.0, max(_LEAST_SHARE, sum(own.values()) / (sum(needs[name] for name in used) or 1)))
    return used, [name for name in used if own[name] < _UNUSED_SHARE * scale * needs[name]]
