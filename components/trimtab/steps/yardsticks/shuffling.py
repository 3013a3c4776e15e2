"""The loss of the model and of the trees on some validation rows, with one feature shuffled among them."""

from functools import cached_property

import numpy as np

from trimtab.checks.column_use import Loss
from trimtab.checks.gains import measured
from trimtab.checks.predictions import score_rows
from trimtab.checks.trees import Trees
from trimtab.serving.columns import Array
from trimtab.serving.encoder import Fed
from trimtab.serving.model import BATCH_SIZE
from trimtab.serving.scores import deciding_score
from trimtab.steps.yardsticks.bench import Bench

_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 2000, 200, 400_000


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
