"""A table's columns side by side in one array, since a graph's cost grows with the number of its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .kinds.column import Column


@dataclass(frozen=True)
class Pack:
    """Features of one dtype. A mapping of fed arrays may hold their array under this key."""

    names: tuple[str, ...]
    widths: tuple[int, ...] = field(default=(), compare=False)
    dtype: str = field(default="", compare=False)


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
