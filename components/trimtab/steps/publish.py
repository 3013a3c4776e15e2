"""Closes the run in MLflow however it went, and registers the model only if it passed."""

from mlflow.exceptions import MlflowException

from trimtab.runs.context import Outcome, StepContext
from trimtab.runs.results import Registered, Summary
from trimtab.runs.summary import shipped_model
from trimtab.tracking import registry
from trimtab.tracking.champion import worded
from trimtab.tracking.publishing import publish
from trimtab.tracking.recorder import Recorder


def run(context: StepContext) -> Outcome:
    def register(recorder: Recorder, summary: Summary) -> Registered:
        return registry.register(recorder, summary, context.run, shipped_model(context.run, context.before))

    try:
        return Outcome(publish(context.run, context.before, context.output, register))
    except MlflowException as error:
        raise worded(error, "MLflow did not take the run") from error
