"""What a prediction comes to for each row: its class, its loss and its weight."""

import numpy as np

from .columns import Array
from .encoder import Encoding

_SMALLEST_PROBABILITY = 1e-15
_NO_AND_YES = ({"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}, {"n", "y"})


def deciding_score(encoding: Encoding, metric: str | None = None) -> str:
    """The score that ranks models. `metric` is the pipeline's, if it names one."""
    return metric or "weighted_" * encoding.is_weighted + ("log_loss" if encoding.is_classification else "rmse")


def is_higher_better(metric: str) -> bool:
    return metric in ("accuracy", "auc", "pr_auc", "f1", "precision", "recall")


def positive_class(encoding: Encoding) -> int:
    """Of two classes: yes, true or 1. Of any other two, the second, unless the first has under half as many rows."""
    if set(keys := [key.lower() for key in encoding.label.values]) in _NO_AND_YES:
        return keys.index(max(keys))
    first, second = encoding.class_counts or (1, 1)
    return int(2 * first >= second)


def chosen_classes(encoding: Encoding, probabilities: Array, threshold: float | None = None) -> Array:
    """(rows,) of class ids: the likeliest, or the positive class wherever its probability reaches `threshold`."""
    if threshold is None:
        return np.asarray(probabilities.argmax(axis=1))
    positive = positive_class(encoding)
    return np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)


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
