"""Leaves a model that plain `fit` trains with the weights of its best epoch."""

from collections.abc import Callable

from trimtab.metrics.ranking import Rank, rank
from trimtab.serving.columns import Array
from trimtab.serving.network import Network


class BestEpoch:
    def __init__(self, network: Network, score: Callable[[], dict[str, float]], metric: str | None) -> None:
        """`score` gives the validation scores of what the model holds. Make this before the fit."""
        self._model, self._score, self._metric = network.model, score, metric
        self._best: tuple[Rank, list[Array]] | None = None
        # `fit` ends by putting the optimizer's EMA in the model, which must not happen between the parts of an epoch.
        self._finalize = self._model.optimizer.finalize_variable_values
        self._model.optimizer.finalize_variable_values = lambda variables: None

    def validate(self) -> dict[str, float]:
        """Scores the weights that `fit` would end with now, and keeps them if they are the best so far."""
        model = self._model
        weights = model.get_weights()
        self._finalize(model.trainable_weights)
        scores = self._score()
        if self._best is None or rank(scores, self._metric) < self._best[0]:
            self._best = rank(scores, self._metric), model.get_weights()
        model.set_weights(weights)
        return scores

    def restore(self) -> None:
        if self._best is None:  # A callback stopped the fit before its first validation.
            self.validate()
        assert self._best
        self._model.set_weights(self._best[1])
