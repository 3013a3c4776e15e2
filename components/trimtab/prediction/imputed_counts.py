"""Counts the cells that are filled, unknown or cut, since a prediction would not show that."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.serving import columns
from trimtab.serving.kinds.category import CategoryColumn
from trimtab.serving.kinds.column import UNKNOWN, Column
from trimtab.serving.kinds.image import ImageColumn
from trimtab.serving.kinds.number import NumberColumn
from trimtab.serving.kinds.sequence import SequenceColumn

Counts = Counter[tuple[str, str]]
"""By one of `_KINDS`, `given` or `far`, and the feature's name."""

_KINDS = ("filled", "unknown", "cut")
_LEAST_VALUES, _MOST_FAR, _MOST_UNKNOWN = 20, 0.5, 0.9


def count(features: Sequence[Column], given: pa.Table) -> Counts:
    """`given` has rows that the model has taken, with its own names for the columns."""
    counts = Counts()
    for feature in features:
        raw = given[feature.name].combine_chunks()
        if isinstance(feature, CategoryColumn) or (columns.is_text(raw.type) and not isinstance(feature, ImageColumn)):
            with suppress(columns.ColumnError):  # An earlier release's model may take what this one's would refuse.
                raw = feature.raw(raw.to_pandas(integer_object_nulls=True))
        is_missing = pc.is_null(columns.tidied(raw), nan_is_null=True).to_numpy(zero_copy_only=False)
        if isinstance(feature, CategoryColumn):
            is_missing = ~columns.is_valid(columns.keys(raw, feature.name, feature.value_type))
            counts["unknown", feature.name] = int(np.sum((feature.stored(raw) == UNKNOWN) & ~is_missing))
        elif isinstance(feature, NumberColumn):
            with suppress(columns.ColumnError):
                counts["far", feature.name] = int(feature.is_far(columns.numbers(raw, feature.name)).sum())
        elif isinstance(feature, SequenceColumn) and columns.is_list(raw.type):
            counts["cut", feature.name] = feature.cut_rows(raw)
            if feature.has_ids:
                counts["unknown", feature.name] = int(np.sum(feature.ids(raw.flatten()) == UNKNOWN))
        counts["filled", feature.name] = int(is_missing.sum())
        counts["given", feature.name] = int((~is_missing).sum())
    return counts


def out_of_range(features: Sequence[Column], counts: Counts) -> dict[str, str]:
    """A sentence for each feature of which most values are unlike any in training."""
    found = {}
    for feature in features:
        name, given = feature.name, counts["given", feature.name]
        if given < _LEAST_VALUES:  # A few odd rows may be just those that the user wants scored.
            continue
        usual = feature.training_range if isinstance(feature, NumberColumn) else None
        if usual and counts["far", name] > _MOST_FAR * given:
            found[name] = (
                f"Column '{name}': {counts['far', name]:,} of {given:,} values lie far outside those of training, "
                f"which went from about {usual[0]:.4g} to {usual[1]:.4g}."
            )
        elif _is_closed(feature) and counts["unknown", name] > _MOST_UNKNOWN * given:
            found[name] = (
                f"Column '{name}': {counts['unknown', name]:,} of {given:,} values never came in training, "
                f"which had values such as {', '.join(map(repr, feature.values[:3]))}."
            )
    return found


def _is_closed(feature: Column) -> bool:
    return isinstance(feature, CategoryColumn) and not feature.expects_new_values


def by_kind(counts: Counts) -> dict[str, dict[str, int]]:
    return {kind: {name: n for (of, name), n in counts.items() if of == kind and n} for kind in _KINDS}
