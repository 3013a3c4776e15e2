"""Scores the new model and the one at the alias on the same raw rows. It informs publish, and never rejects a run."""

import tempfile
from pathlib import Path

from mlflow.exceptions import MlflowException

from trimtab.compare.comparison import Comparer
from trimtab.compare.several_labels import one_comparison
from trimtab.runs.by_label import label_contexts
from trimtab.runs.context import Outcome, StepContext
from trimtab.runs.results import Comparison
from trimtab.tracking.champion import find_champion, worded


def run(context: StepContext) -> Outcome:
    try:
        champion = find_champion(context.pipeline, context.run.store)
        with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:

            def compared(context: StepContext) -> Comparison:
                return Comparer(context, context.encoding(), champion, Path(tempfile.mkdtemp(dir=scratch))).result()

            of_labels = {name: compared(one) for name, one in label_contexts(context).items()}
            result = one_comparison(of_labels) if of_labels else compared(context)
    except MlflowException as error:
        raise worded(error, "MLflow did not give the current model") from error
    for text in (result["message"], *result["notes"], *result["warnings"]):
        context.say(text)
    return Outcome(result)
