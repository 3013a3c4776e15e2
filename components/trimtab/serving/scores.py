"""What a prediction comes to for each row: its class and its weight."""

import numpy as np

from .columns import Array
from .encoder import Encoding

_NO_AND_YES = ({"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}, {"n", "y"})


def deciding_score(encoding: Encoding, metric: str | None = None) -> str:
    """The score that ranks models. `metric` is the pipeline's, if it names one."""
    return metric or "weighted_" * encoding.is_weighted + encoding.target.default_metric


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
