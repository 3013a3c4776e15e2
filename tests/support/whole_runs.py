"""Whole runs whose materialize step borrows the tests' Spark, so that none pays for a JVM of its own."""

from functools import partial

import mlflow

from trimtab.notebook.live_spark import materialize_on
from trimtab.runners.local import run_pipeline
from trimtab.spec.loading import load_pipeline


def whole_run(spark, file, overrides=None, run_id=None):
    calls = {"materialize": partial(materialize_on, spark)}
    return run_pipeline(load_pipeline(file, overrides), None, run_id, None, calls)


def registered(summary):
    mlflow.set_tracking_uri(summary["mlflow"]["tracking_uri"])
    try:
        return mlflow.pyfunc.load_model(summary["mlflow"]["model_uri"])
    finally:
        mlflow.set_tracking_uri(None)
