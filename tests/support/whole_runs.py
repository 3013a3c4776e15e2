"""Whole runs that borrow the tests' Spark and libraries, so that none pays for starting its own."""

from functools import partial

import mlflow

from in_process import run_step
from support.forks import runs_on_shared_forks
from trimtab.notebook.live_spark import materialize_on
from trimtab.preflight.checks import check_before_start
from trimtab.runners.execution import write_summary
from trimtab.runners.local import run_pipeline
from trimtab.runs.run_folder import RunFolder, new_run_id
from trimtab.spec.graph import stages
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location


def whole_run(spark, file, overrides=None):
    """Returns the summary. With one worker, every step runs in this process."""
    pipeline = load_pipeline(file, overrides)
    if pipeline.train.workers > 1:
        with runs_on_shared_forks():
            return run_pipeline(pipeline, None, None, None, {"materialize": partial(materialize_on, spark)})
    check_before_start(pipeline)
    run, is_sound = RunFolder.open(pipeline, Location.of(pipeline.default_store), new_run_id()), True
    for stage in stages():
        steps = [step for step in stage if is_sound or step.always]
        manifests = [run_step(run, step.name, spark if step.needs == "spark" else None) for step in steps]
        is_sound &= not any(manifest.exit_status for manifest in manifests)
    return write_summary(run)


def registered(summary):
    mlflow.set_tracking_uri(summary["mlflow"]["tracking_uri"])
    try:
        return mlflow.pyfunc.load_model(summary["mlflow"]["model_uri"])
    finally:
        mlflow.set_tracking_uri(None)
