"""Scores that mean the same for every model, whatever loss it was trained with."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .columns import Array
from .encoder import Encoding

_SMALLEST_PROBABILITY = 1e-15


def deciding_score(encoding: Encoding) -> str:
    """The score that ranks models. Lower is better."""
    return "weighted_" * encoding.is_weighted + ("log_loss" if encoding.is_classification else "rmse")


def row_weights(encoding: Encoding, labels: Array, weights: Array | None) -> Array:
    """(rows,): each row's own weight times its class's."""
    own = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
    return own * np.take(encoding.class_weights, labels) if encoding.class_weights else own


def row_losses(encoding: Encoding, predicted: Array, labels: Array, mask: Array | None = None) -> Array:
    """Log loss or squared error, (rows,). `predicted` is what `Network.read` gives; `labels` are as fed.

    A sequence's row has the sum over the real steps in `mask`.
    """
    if encoding.is_classification:
        losses: Array = -np.log(np.maximum(predicted[np.arange(len(labels)), labels], _SMALLEST_PROBABILITY))
        return losses
    return _by_row(np.square(predicted - encoding.label.own_units(labels)), mask)


def hits_or_errors(encoding: Encoding, predicted: Array, labels: Array, mask: Array | None = None) -> Array:
    """As `row_losses`, but whether the class is right, or the absolute error."""
    if encoding.is_classification:
        hits: Array = predicted.argmax(axis=1) == labels
        return hits
    return _by_row(np.abs(predicted - encoding.label.own_units(labels)), mask)


def _by_row(errors: Array, mask: Array | None) -> Array:
    if mask is None:
        return np.mean(errors.reshape(len(errors), -1), axis=1)  # type: ignore[no-any-return]
    return np.sum(errors.reshape(*mask.shape, -1).mean(axis=2), axis=1, where=mask)  # type: ignore[no-any-return]


@dataclass
class Scores:
    """Adds up batches, so a split is never held in memory. Each row counts once, or each real step of a sequence."""

    encoding: Encoding
    sums: Array = field(default_factory=lambda: np.zeros(5))
    """Those of a split's parts add up to the whole split's."""

    def add(self, predicted: Array, stored: Mapping[str, Array]) -> None:
        """`stored` is the batch as the dataset holds it."""
        encoding, label = self.encoding, self.encoding.label
        labels, mask = label.fed(stored[label.name]), stored[label.mask_name] if label.kind == "sequence" else None
        second = hits_or_errors(encoding, predicted, labels, mask)
        counts = np.ones(len(labels)) if mask is None else mask.sum(axis=1)
        losses = row_losses(encoding, predicted, labels, mask)
        weights = row_weights(encoding, labels, stored.get(encoding.weight.name) if encoding.weight else None)
        self.sums += counts.sum(), losses.sum(), second.sum(), (weights * counts).sum(), (weights * losses).sum()

    def result(self) -> dict[str, float]:
        with np.errstate(invalid="ignore"):
            first, second, weighted = (self.sums[[1, 2, 4]] / self.sums[[0, 0, 3]]).tolist()
        if self.encoding.is_classification:
            scores = {"log_loss": first, "accuracy": second, "weighted_log_loss": weighted}
        else:
            scores = {"rmse": first**0.5, "mae": second, "weighted_rmse": weighted**0.5}
        return {name: value for name, value in scores.items() if self.encoding.is_weighted or "weighted" not in name}
