"""Closes the run in MLflow however it went, and registers the model only if it passed."""

from mlflow.exceptions import MlflowException

from trimtab.errors import InputError, StepFailed
from trimtab.steps.context import Outcome, StepContext
from trimtab.store.summary import MODEL_FOLDER, summarise
from trimtab.tracking.publishing import publish
from trimtab.tracking.recorder import Recorder


def run(context: StepContext) -> Outcome:
    pipeline, summary = context.pipeline, summarise(context.run, context.before)
    model = context.folder("blend") / MODEL_FOLDER if summary["status"] == "passed" else None
    try:
        recorder = Recorder(context.run, context.before["train"].attempt if "train" in context.before else "")
        return Outcome(publish(recorder, summary, model, pipeline.tracking.register_as or pipeline.name))
    except MlflowException as error:
        refused = error.error_code in ("UNAUTHENTICATED", "PERMISSION_DENIED")
        advice = "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD" if refused else "Check the tracking URI"
        raise (InputError if refused else StepFailed)(
            f"MLflow did not take the run: {error.message[:400]} {advice}, then run again with the same --run-id: "
            "finished steps are kept."
        ) from error
