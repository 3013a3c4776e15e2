"""Rows for a model of Trimtab's where there is no data: values near those that its encoding was fitted on."""

from typing import Any

import numpy as np
import pandas as pd

from trimtab.serving.columns import Array
from trimtab.serving.encoder import Column, Encoding

_SPARSE_ENTRIES = 8


def raw_rows(encoding: Encoding, rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    cells: dict[str, Any] = {f.name: [_cell(f, random) for _ in range(rows)] for f in encoding.features}
    return encoding.raw_frame(cells)


def labels(label: Column, rows: int) -> tuple[Array, Array | None]:
    """As the model is fed them, with a sequence's mask."""
    random, shape = np.random.default_rng(0), (rows, *label.fed_shape)
    values = random.integers(len(label.values), size=shape) if label.has_ids else random.uniform(0.05, 1, shape)
    return values.astype(label.fed_dtype), np.ones(shape[:2], bool) if label.kind == "sequence" else None


def _cell(feature: Column, random: np.random.Generator) -> Any:
    if feature.kind == "sparse":
        indices = np.unique(random.integers(feature.shape[0], size=_SPARSE_ENTRIES))
        return {"size": feature.shape[0], "indices": indices, "values": random.uniform(0.05, 1, len(indices))}
    if feature.kind == "time":
        days = feature.mean + feature.spread * random.uniform(-0.5, 0.5)
        return str(np.datetime64(int(days * 86_400), "s"))
    if feature.has_ids:
        # With no known key, as when all are hashed, any other will do.
        keys = random.choice(feature.values or ["1", "2", "3"], feature.shape[:1] or None)
        return keys.tolist()
    if feature.kind == "image" or feature.stored_as == "uint8":
        return random.integers(1, 256, feature.shape)
    # An unscaled feature may be one that is never negative, and that the model takes a logarithm of.
    low, high = (0.05, 1) if (feature.mean, feature.spread) == (0, 1) else (-0.5, 0.5)
    return feature.mean + feature.spread * random.uniform(low, high, feature.shape or None)
