"""Refuses an MLflow that could not take the run's model, before any long work. One that is merely away passes."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

from trimtab.errors import InputError
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location
from trimtab.tracking.server import (
    DELETED_EXPERIMENT,
    artifacts_in,
    connect,
    has_artifact_store,
    is_new_database,
    tracking_uri,
    waiting_limited,
)

_PLUG_INS = {"arn": "sagemaker-mlflow", "azureml": "azureml-mlflow"}
# What MLflow's client writes artifacts with, where no server takes them from it: the module, and its package.
_UPLOADERS = {
    "s3": ("boto3", "boto3"),
    "gs": ("google.cloud.storage", "google-cloud-storage"),
    "wasbs": ("azure.storage.blob", "azure-storage-blob"),
    "abfss": ("azure.storage.filedatalake", "azure-storage-file-datalake"),
}
_UNKNOWN_CALL = ("ENDPOINT_NOT_FOUND", "NOT_IMPLEMENTED")
_ABSENT = "trimtab-absent"
_SECONDS = 5
_REMEDY = "Set tracking.uri or MLFLOW_TRACKING_URI to an MLflow 3 server."


def check_tracking(pipeline: Pipeline, store: Location | None = None) -> None:
    """Changes nothing in MLflow. `store` is where a bare database's artifacts would go."""
    if not (uri := pipeline.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")):
        return
    require_fit(uri)
    name = pipeline.tracking.experiment or pipeline.name
    if has_artifact_store(uri):
        with waiting_limited(retries=0, seconds=_SECONDS):
            _require_welcome(uri, name, pipeline.model_name)
    elif store and not store.is_local:
        uri = tracking_uri(pipeline, store)
        found = None if is_new_database(uri) else _answer(lambda: connect(uri).get_experiment_by_name(name))[0]
        _require_uploader(found.artifact_location if found else artifacts_in(store))


def require_fit(uri: str) -> None:
    scheme = uri.partition(":")[0]
    if (os.environ.get("MLFLOW_REGISTRY_URI") or uri).startswith("databricks"):
        raise InputError(
            "Databricks cannot be the model registry: Unity Catalog finds a version only by its name, and the "
            f"workspace registry has no aliases. {_REMEDY}"
        )
    if scheme in _PLUG_INS and not entry_points(group="mlflow.tracking_store", name=scheme):
        raise InputError(f"An MLflow at '{scheme}:' needs the package {_PLUG_INS[scheme]}, wherever a step runs.")
    if has_artifact_store(uri):
        with waiting_limited(retries=0, seconds=_SECONDS):
            _require_calls(uri)


def _require_calls(uri: str) -> None:
    from mlflow import MlflowClient

    found, refusal = _answer(lambda: MlflowClient(uri).search_experiments(max_results=1))
    if refusal:  # A proxy in front of a server that is down may say 404 to every call.
        return
    client, experiment = MlflowClient(uri), found[0].experiment_id if found else "0"
    if _answer(lambda: client.search_logged_models([experiment], max_results=1))[1] in _UNKNOWN_CALL:
        raise InputError(f"This MLflow has no API for logged models, which came with MLflow 3. {_REMEDY}")
    if _answer(lambda: client.get_model_version_by_alias(_ABSENT, _ABSENT))[1] in _UNKNOWN_CALL:
        raise InputError(f"This MLflow has no model registry with aliases. {_REMEDY}")


def _require_welcome(uri: str, experiment_name: str, model_name: str) -> None:
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    experiment, refusal = _answer(lambda: client.get_experiment_by_name(experiment_name))
    if refusal == "UNAUTHENTICATED":
        raise InputError(
            "MLflow refuses this run's credentials. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or "
            "MLFLOW_TRACKING_TOKEN."
        )
    if experiment and experiment.lifecycle_stage != "active":
        raise InputError(DELETED_EXPERIMENT.format(experiment_name))
    if uri.startswith("http"):  # SageMaker and Azure ML grant each call apart, so that one says nothing of another.
        _require_rights(client, experiment, model_name)
    if experiment:
        _require_uploader(experiment.artifact_location)
    # A new experiment gets a folder that is named by its id, as others did that were given none.
    for other in _answer(lambda: client.search_experiments(max_results=1))[0] or () if not experiment else ():
        if other.artifact_location.endswith(f"/{other.experiment_id}"):
            _require_uploader(other.artifact_location)


def _require_rights(client: Any, experiment: Any, model_name: str) -> None:
    """The right to write is tried by deleting a tag that is not there."""

    def is_denied(delete_tag: Callable[[str, str], None], owner: str) -> bool:
        return _answer(lambda: delete_tag(owner, _ABSENT))[1] == "PERMISSION_DENIED"

    if experiment and is_denied(client.delete_experiment_tag, experiment.experiment_id):
        raise InputError(
            f"This account may not write to the MLflow experiment '{experiment.name}'. Have its owner allow that, or "
            "set tracking.experiment."
        )
    if _answer(lambda: client.get_registered_model(model_name))[0] and is_denied(
        client.delete_registered_model_tag, model_name
    ):
        raise InputError(
            f"This account may not add versions to the registered model '{model_name}'. Have its owner allow that, "
            "or set tracking.register_as."
        )


def _require_uploader(artifacts: str) -> None:
    module, package = _UPLOADERS.get(artifacts.partition("://")[0], ("mlflow", ""))
    with suppress(ModuleNotFoundError):
        if find_spec(module):
            return
    raise InputError(
        f"MLflow writes this run's artifacts to {artifacts} with the package {package}, which is not installed. "
        "Install it wherever a step runs, or use an MLflow server that serves artifacts itself."
    )


def _answer(call: Callable[[], Any]) -> tuple[Any, str]:
    """What the call returns, or else MLflow's code for its error."""
    try:
        return call(), ""
    except Exception as error:
        return None, getattr(error, "error_code", "INTERNAL_ERROR")
