"""The raw columns that the current model needs: materialize keeps them, and compare finds them again.

A model carries what `source.sql` made of each feature, and gets the column with that definition, whatever its name is
now. A changed `WHERE`, another layout of the query or an added column changes no definition. A feature that is gone or
redefined is computed for the held-out rows, if it follows from one row of the source. For a model of release 0.3.0, the
query that its MLflow run logged is used.
"""

import importlib
import threading
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from trimtab.errors import InputError
from trimtab.runs.context import StepContext
from trimtab.serving import Column, ColumnError, Encoding, NumberColumn, folded
from trimtab.store.query import Definition, Kept, Query
from trimtab.tracking.champion import Champion, find_champion
from trimtab.tracking.server import is_sqlite, limit_waiting, tracking_uri

_MOST_SECONDS = 10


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


def columns_to_keep(context: StepContext) -> tuple[Kept, bool]:
    """The slices, the time, and the inputs of the model at the alias; and whether the registry failed to name those.

    compare has no Spark, and cannot read them itself. Training needs no MLflow, so this does not wait for it.
    Only these are kept, so that other excluded columns stay out of the store.
    """
    pipeline = context.pipeline
    inputs = _champions_inputs(context)
    if inputs is None:
        context.say("MLflow did not name the current model's columns, so none is kept for it beside the features.")
    kept = inputs or Kept()
    names = [*(pipeline.compare.slices or []), *filter(None, [pipeline.split.time]), *kept.names]
    return replace(kept, names=list(dict.fromkeys(names))), inputs is None


def _kept_for(champion: Champion) -> Kept:
    names, query = champion.inputs()
    if query:
        return Kept(names, {name: query.definition(name) for name in names})
    source = champion.logged_source()
    if source and "sql" not in source:
        return Kept(names, {name: Definition.plain(name) for name in names})
    return Kept(names, logged_source=source)


def _champions_inputs(context: StepContext) -> Kept | None:
    limit_waiting(retries=0, seconds=5)  # The step has a process of its own, and this is its last call to MLflow.
    answers: list[Kept] = []

    def ask() -> None:
        try:
            champion = find_champion(context.pipeline, context.run.store)
            answers.append(_kept_for(champion) if champion else Kept())
        except Exception:
            traceback.print_exc()

    try:
        uri = tracking_uri(context.pipeline, context.run.store)
    except InputError:  # This step may be used alone, with no MLflow at all.
        return None
    if is_sqlite(uri):
        ask()
    else:  # MLflow tries a database or an artifact store for minutes, whatever it is told.
        importlib.import_module("mlflow.models")  # On a busy machine, this alone could use up the time.
        asking = threading.Thread(target=ask, daemon=True)
        asking.start()
        asking.join(_MOST_SECONDS)
    return answers[0] if answers else None
