"""Columns that are no features, but that materialize must keep in the raw held-out rows for the compare step."""

import importlib
import threading
import traceback
from dataclasses import replace

from trimtab.errors import InputError
from trimtab.runs.context import StepContext
from trimtab.store.query import Definition, Kept
from trimtab.tracking.champion import Champion, find_champion
from trimtab.tracking.server import is_sqlite, limit_waiting, tracking_uri

_MOST_SECONDS = 10


def columns_to_keep(context: StepContext) -> tuple[Kept, bool]:
    """The slices, the time, and the inputs of the model at the alias; and whether the registry failed to name those.

    compare has no Spark, and cannot read them itself. Training needs no MLflow, so this does not wait for it.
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
