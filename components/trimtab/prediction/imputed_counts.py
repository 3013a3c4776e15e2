"""Counts the cells that are filled, unknown or cut, since a prediction would not show that."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from trimtab.serving import Column, columns

Counts = Counter[tuple[str, str]]
"""By one of `_KINDS`, `given` or `far`, and the feature's name."""

_KINDS = ("filled", "unknown", "cut")
_LEAST_VALUES = 20


def count(features: Sequence[Column], given: pa.Table) -> Counts:
    """`given` has rows that the model has taken, with its own names for the columns."""
    counts = Counts()
    for feature in features:
        raw = given[feature.name].combine_chunks()
        if feature.source_kind == "category" or (columns.is_text(raw.type) and feature.value_type != "bytes"):
            with suppress(columns.ColumnError):  # An earlier release's model may take what this one's would refuse.
                raw = feature.raw(raw.to_pandas(integer_object_nulls=True))
        found = feature.oddities(raw)
        counts.update({(what, feature.name): n for what, n in {**found, "given": len(raw) - found["filled"]}.items()})
    return counts


def out_of_range(features: Sequence[Column], counts: Counts) -> dict[str, str]:
    """A sentence for each feature of which most values are unlike any in training."""
    found = {}
    for feature in features:
        name, given = feature.name, counts["given", feature.name]
        oddities = {what: counts[what, name] for what in (*_KINDS, "far")}
        # A few odd rows may be just those that the user wants scored.
        if given >= _LEAST_VALUES and (words := feature.unlike_training(oddities, given)):
            found[name] = f"Column '{name}': {words}."
    return found


def by_kind(counts: Counts) -> dict[str, dict[str, int]]:
    return {kind: {name: n for (of, name), n in counts.items() if of == kind and n} for kind in _KINDS}
