"""Finds, among this run's raw held-out columns, those that hold what the current model was trained on."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from trimtab.serving.columns import ColumnError, folded
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import Column
from trimtab.serving.kinds.number import NumberColumn
from trimtab.store.query import Query


def by_definition(theirs: Encoding, query: Query, ours: Query, raw: Sequence[str]) -> dict[str, str]:
    """The raw column for each feature that is not simply the one of its name. Raises where no column will do."""
    columns = {ours.definition(name).text: name for name in raw}
    named = {folded(name): name for name in raw}
    label, found = theirs.label, {}
    if not theirs.is_classification and (own := named.get(folded(label.name))):
        before, now = query.definition(label.name).text, ours.definition(own).text
        if before != now:
            raise ColumnError(f"its label '{label.name}' is {before}, and this run's is {now}")
    for feature in theirs.features:
        wanted = query.derived.get(feature.name) or query.definition(feature.source_name or feature.name)
        own = named.get(folded(feature.name))
        if own and ours.definition(own).text == wanted.text:
            continue
        if wanted.text in columns:
            found[feature.name] = columns[wanted.text]
        elif own:
            now = ours.definition(own).text
            raise ColumnError(f"its feature '{feature.name}' is {wanted.text[:120]}, and this run's is {now[:120]}")
    return found


def refuse_if_in_doubt(theirs: Encoding, ours: Query, scalars: Mapping[str, pa.Array]) -> None:
    """For a model whose query is not known: raises where a column of the same name may be another quantity."""
    for feature in theirs.features:
        if ours.definition(feature.name).shadows:
            doubt = f"source.sql redefines '{feature.name}'"
        elif _is_mostly_far(feature, scalars.get(feature.name)):
            doubt = f"most values of '{feature.name}' lie far outside those that it was trained on"
        else:
            continue
        raise ColumnError(f"it does not say how its features were derived, and {doubt}")


def _is_mostly_far(feature: Column, given: pa.Array | None) -> bool:
    if given is None or not isinstance(feature, NumberColumn) or given.type != pa.float64():
        return False
    values = given.drop_null().to_numpy()
    return bool(2 * np.sum(feature.is_far(values)) > len(values))
