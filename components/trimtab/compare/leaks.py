"""Finds a feature that gives the label away."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.serving import Array, columns

_SUSPICIOUS, _LEAST_ROWS = 0.9, 10
_BESIDE_THE_LAST, _NEAREST_SHARE = 0.5, 0.08


def find_leaks(
    features: Mapping[str, pa.Array], label: pa.Array, times: Sequence[pa.Array] = ()
) -> list[dict[str, Any]]:
    """`explained` is the share of the label's variation that one feature accounts for, with no model fitted.

    With the rows sorted by the feature, it is how much less the labels of neighbours differ than those of any two
    rows. That holds for any shape of dependence, also on whether the value is missing, and is near 0 for an id.

    Where the labels at successive `times` are alike, a feature must tell clearly more than the label before does.
    The present value of a series explains most of its next one, and is no leak.
    """
    is_class = columns.is_text(label.type)
    # Equal values must stand in a random order: the stored one may follow the label.
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(columns.is_valid(label)))
    keys = label.take(shuffled)
    # A number counts by its rank, or one outlier would hold all the variation.
    values = (keys.dictionary_encode().indices if is_class else pc.rank(keys, tiebreaker="min")).to_numpy()
    values, counts = values.astype(np.float64), np.unique(values, return_counts=True)[1]
    if len(values) - counts.max(initial=0) < _LEAST_ROWS:
        return []
    between_any = 1 - np.square(counts / len(values)).sum() if is_class else 2 * values.var()

    def unexplained(steps: Array) -> float:
        return float(np.mean(steps != 0 if is_class else np.square(steps)) / between_any)

    successive = [steps for time in times if len(steps := _successive(values, time.take(shuffled))) >= _LEAST_ROWS]
    most = min([1 - _SUSPICIOUS, *(_BESIDE_THE_LAST * unexplained(steps) for steps in successive)])
    found = []
    for name, feature in features.items():
        steps = np.diff(values[pc.array_sort_indices(feature.take(shuffled)).to_numpy()])
        if (rest := unexplained(steps)) <= most:
            found.append({"column": name, "explained": 1 - rest})
    return sorted(found, key=lambda leak: -leak["explained"])


def _successive(values: Array, time: pa.Array) -> Array:
    """The changes in `values` between those rows that lie nearest in time. Held-out rows have gaps between them."""
    order = pc.array_sort_indices(time).to_numpy()[: len(time) - time.null_count]
    steps: Array = np.diff(values[order])
    if columns.is_text(time.type) or not len(steps):
        return steps
    gaps = np.diff(time.take(order).to_numpy(zero_copy_only=False)).astype(np.float64)
    return np.asarray(steps[gaps <= np.quantile(gaps, _NEAREST_SHARE)])
