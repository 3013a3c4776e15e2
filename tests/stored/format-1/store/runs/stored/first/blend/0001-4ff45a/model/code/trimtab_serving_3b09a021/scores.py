"""Scores that mean the same for every model, whatever loss it was trained with."""

from dataclasses import dataclass, field

import numpy as np

from .columns import Array
from .encoder import Encoding

_SMALLEST_PROBABILITY = 1e-15


def deciding_score(encoding: Encoding) -> str:
    """The score that ranks models. Lower is better."""
    return "log_loss" if encoding.is_classification else "rmse"


def row_losses(encoding: Encoding, predicted: Array, labels: Array) -> Array:
    """Log loss or squared error, (rows,). `predicted` is what `Network.read` gives; `labels` are as fed."""
    if encoding.is_classification:
        losses: Array = -np.log(np.maximum(predicted[np.arange(len(labels)), labels], _SMALLEST_PROBABILITY))
    else:
        losses = np.square(predicted - encoding.label.own_units(labels)).reshape(len(labels), -1).mean(axis=1)
    return losses


@dataclass
class Scores:
    """Adds up batches, so a split is never held in memory."""

    encoding: Encoding
    _sums: Array = field(default_factory=lambda: np.zeros(3))

    def add(self, predicted: Array, labels: Array) -> None:
        if self.encoding.is_classification:
            second = np.mean(predicted.argmax(axis=1) == labels)
        else:
            second = np.abs(predicted - self.encoding.label.own_units(labels)).mean()
        self._sums += len(labels), row_losses(self.encoding, predicted, labels).sum(), second * len(labels)

    def result(self) -> dict[str, float]:
        first, second = (self._sums[1:] / self._sums[0]).tolist()
        if self.encoding.is_classification:
            return {"log_loss": first, "accuracy": second}
        return {"rmse": first**0.5, "mae": second}
