"""The best prediction that looks at no feature."""

import numpy as np

from trimtab.serving.columns import Array
from trimtab.serving.encoder import Encoding
from trimtab.serving.scores import row_weights


def constant_prediction(
    encoding: Encoding, labels: Array, mask: Array | None, own_weights: Array | None, metric: str | None = None
) -> Array:
    """One row as `Network.read` gives it: the class shares or the mean of these training labels, as they are fed.

    For `mae` it is the median.
    """
    weights = row_weights(encoding, labels, own_weights)
    weights /= weights.mean() or 1.0
    if encoding.is_classification:
        counts = np.bincount(labels, weights, encoding.outputs) + 0.5  # A class with no row is not impossible.
        shares: Array = counts / counts.sum()
        return shares
    if metric == "mae" and mask is None:
        return encoding.label.own_units(np.median(labels, axis=0))
    weights = weights if mask is None else weights[:, None] * mask
    weights = weights.reshape(weights.shape + (1,) * (labels.ndim - weights.ndim))
    # A step that no training row has gets the label's mean, which is 0 as fed.
    return encoding.label.own_units((labels * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-12))
