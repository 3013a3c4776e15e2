"""Columns that are no features, but that materialize must keep in the raw held-out rows for the compare step."""

import os
import traceback

from trimtab.steps.context import StepContext
from trimtab.tracking.champion import find_champion

_WITHOUT_WAITING = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}


def columns_to_keep(context: StepContext) -> list[str]:
    """The slices, and the inputs of the model at the alias. compare has no Spark, and cannot read them itself."""
    pipeline = context.pipeline
    names = list(pipeline.compare.slices or [])
    if pipeline.features or pipeline.exclude:  # Else every column is kept anyway.
        os.environ.update(_WITHOUT_WAITING)  # The step has a process of its own, and this is its last call to MLflow.
        try:
            champion = find_champion(pipeline, context.run.store)
            names += champion.inputs() if champion else []
        except Exception:  # Training needs no MLflow. compare says so if it lacks a column.
            traceback.print_exc()
    return list(dict.fromkeys(names))
