"""Counts the cells for which a model gets a stand-in, since its prediction would not show that."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.serving import columns
from trimtab.serving.encoder import UNKNOWN, Column

Counts = Counter[tuple[str, str]]
"""By one of `_KINDS`, and the feature's name."""

_KINDS = ("filled", "unknown")


def count(features: Sequence[Column], given: pa.Table) -> Counts:
    """`given` has rows that the model has taken, with its own names for the columns."""
    counts = Counts()
    for feature in features:
        raw = given[feature.name].combine_chunks()
        if feature.kind == "category":
            is_missing = ~columns.is_valid(columns.keys(raw, feature.name, feature.value_type))
            counts["unknown", feature.name] = int(np.sum((feature.stored(raw) == UNKNOWN) & ~is_missing))
        else:
            is_missing = pc.is_null(raw, nan_is_null=True).to_numpy(zero_copy_only=False)
        counts["filled", feature.name] = int(is_missing.sum())
    return counts


def by_kind(counts: Counts) -> dict[str, dict[str, int]]:
    return {kind: {name: n for (of, name), n in counts.items() if of == kind and n} for kind in _KINDS}
