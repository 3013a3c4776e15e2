"""Refuses an MLflow that could not take the run's model, before any long work. One that is merely away passes."""

import os
from contextlib import suppress
from importlib.metadata import entry_points

from trimtab.errors import InputError
from trimtab.spec.pipeline import Settings
from trimtab.tracking.server import waiting_limited

_PLUG_INS = {"arn": "sagemaker-mlflow", "azureml": "azureml-mlflow"}
_SECONDS = 5
_REMEDY = "Set tracking.uri or MLFLOW_TRACKING_URI to an MLflow 3 server."


def check_tracking(pipeline: Settings) -> None:
    if uri := pipeline.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI"):
        require_fit(uri)


def require_fit(uri: str) -> None:
    scheme = uri.partition(":")[0]
    if (os.environ.get("MLFLOW_REGISTRY_URI") or uri).startswith("databricks"):
        raise InputError(
            "Databricks cannot be the model registry: Unity Catalog finds a version only by its name, and the "
            f"workspace registry has no aliases. {_REMEDY}"
        )
    if scheme in _PLUG_INS and not entry_points(group="mlflow.tracking_store", name=scheme):
        raise InputError(f"An MLflow at '{scheme}:' needs the package {_PLUG_INS[scheme]}, wherever a step runs.")
    if scheme in ("http", "https", *_PLUG_INS) and _lacks_logged_models(uri):
        raise InputError(f"This MLflow has no API for logged models, which came with MLflow 3. {_REMEDY}")


def _lacks_logged_models(uri: str) -> bool:
    """Only where it does answer for experiments: a proxy in front of a server that is down may say 404 too."""
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    with suppress(Exception), waiting_limited(retries=0, seconds=_SECONDS):
        found = (client := MlflowClient(uri)).search_experiments(max_results=1)
        try:
            client.search_logged_models([found[0].experiment_id if found else "0"], max_results=1)
        except MlflowException as error:
            return error.error_code in ("ENDPOINT_NOT_FOUND", "NOT_IMPLEMENTED")
    return False
