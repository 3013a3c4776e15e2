"""Finds a feature that alone gives the label away."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.serving import columns

_SUSPICIOUS, _LEAST_ROWS = 0.9, 10


def find_leaks(features: Mapping[str, pa.Array], label: pa.Array) -> list[dict[str, Any]]:
    """`explained` is the share of the label's variation that one feature accounts for, with no model fitted.

    With the rows sorted by the feature, it is how much less the labels of neighbours differ than those of any two
    rows. That holds for any shape of dependence, also on whether the value is missing, and is near 0 for an id.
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
    found = []
    for name, feature in features.items():
        steps = np.diff(values[pc.array_sort_indices(feature.take(shuffled)).to_numpy()])
        explained = float(1 - np.mean(steps != 0 if is_class else np.square(steps)) / between_any)
        if explained >= _SUSPICIOUS:
            found.append({"column": name, "explained": explained})
    return sorted(found, key=lambda leak: -leak["explained"])
