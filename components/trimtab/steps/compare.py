"""Scores the new model and the one at the alias on the same raw rows. It informs publish, and never rejects a run."""

import tempfile
from pathlib import Path

from mlflow.exceptions import MlflowException

from trimtab.compare.comparison import Comparer
from trimtab.runs.context import Outcome, StepContext
from trimtab.tracking.champion import find_champion, worded


def run(context: StepContext) -> Outcome:
    try:
        champion = find_champion(context.pipeline, context.run.store)
        with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
            result = Comparer(context, context.encoding(), champion, Path(scratch)).result()
    except MlflowException as error:
        raise worded(error, "MLflow did not give the current model") from error
    for text in (result["message"], *result["notes"], *result["warnings"]):
        context.say(text)
    return Outcome(result)
