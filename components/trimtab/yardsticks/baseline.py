"""Reads the values of the pipeline's `baseline` as predictions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from trimtab.metrics.scores import Labels
from trimtab.models.predictions import class_ids
from trimtab.serving.columns import Array
from trimtab.serving.encoder import Encoding
from trimtab.serving.scores import positive_class, row_weights


@dataclass(frozen=True)
class Baseline:
    predicted: Array
    """As `Network.read` gives it, with NaN in a row that has no value."""
    chosen: Array | None = None
    """The class of each row, for a baseline that gives classes."""


def read_baseline(values: pd.Series, labels: Labels, is_validation: Array, encoding: Encoding) -> Baseline:
    """A class is given the probabilities that it earns on the validation rows, so that its log loss is a fair one."""
    label, is_known = encoding.label, values.notna().to_numpy()
    if not encoding.is_classification:
        numbers = values.astype(np.float64).to_numpy().reshape(-1, *[1] * len(label.fed_shape))
        return Baseline(np.broadcast_to(numbers, labels.values.shape))
    chosen = class_ids(values.dt.date if values.dtype.kind == "M" else values, label)
    if (chosen[is_known] < 0).any():  # materialize lets nothing but probabilities stand in for classes.
        numbers, rows = values.to_numpy(np.float64, na_value=np.nan), is_known & is_validation
        # It is the probability of the class in whose rows it is higher: the other would be too easy to beat.
        means = pd.Series(numbers[rows]).groupby(labels.values[rows]).mean()
        is_first = means.idxmax() == 0 if len(means) == 2 else not positive_class(encoding)
        second = 1 - numbers if is_first else numbers
        if not np.isin(numbers[is_known], (0, 1)).all():
            # One certain miss must not cost more than these rows can show.
            second = second.clip(1 / (len(second) + 2), 1 - 1 / (len(second) + 2))
            return Baseline(np.column_stack([1 - second, second]))
        chosen = np.where(is_known, second, -1).astype(np.int64)
    said, places = np.unique(chosen, return_inverse=True)
    weights = row_weights(encoding, labels.values, labels.weights) * is_validation
    counts = np.zeros((len(said), encoding.outputs))
    np.add.at(counts, (places, labels.values), weights / (weights[is_validation].mean() or 1))
    shares = counts.sum(axis=0) + 0.5
    counts += shares / shares.sum()
    return Baseline(np.where(is_known[:, None], (counts / counts.sum(axis=1, keepdims=True))[places], np.nan), chosen)
