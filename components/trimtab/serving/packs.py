"""A table's columns side by side in one array, since a graph's cost grows with the number of its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .kinds.column import Column


@dataclass(frozen=True)
class Pack:
    """Features of one dtype. A mapping of fed arrays may hold their array under this key."""

    names: tuple[str, ...]
    widths: tuple[int, ...] = field(default=(), compare=False)
    dtype: str = field(default="", compare=False)

    def __call__(self, fed: Mapping[Any, Any]) -> Any:
        """(rows, the sum of `widths`)."""
        if self in fed:
            return fed[self]
        parts = [fed[name] for name in self.names]
        if all(isinstance(part, np.ndarray) for part in parts):
            return np.concatenate(parts, axis=1)
        import tensorflow as tf

        return tf.concat(parts, axis=1)


def table_packs(features: Sequence[Column]) -> dict[str, Pack]:
    """The `numbers` with the times, and the `categories` that share no vocabulary, as far as there are any."""
    groups = {
        "numbers": [feature for feature in features if feature.kind in ("number", "time")],
        "categories": [feature for feature in features if feature.kind == "category" and not feature.vocabulary],
    }
    return {
        title: Pack(tuple(one.name for one in group), tuple(one.fed_shape[0] for one in group), group[0].fed_dtype)
        for title, group in groups.items()
        if group
    }
