"""Which MLflow a run reports to."""

import os
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trimtab.errors import InputError
from trimtab.spec.pipeline import Settings
from trimtab.store.clouds import AZURE, cloud_of
from trimtab.store.location import Location

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE_FILE = "mlflow.db"
ARTIFACTS_FOLDER = "mlartifacts"
LOCAL_UI = "http://127.0.0.1:5000"
TRAINING_VIEW = "?workflowType=machine_learning"
"""Ends a link, which would otherwise open among MLflow's pages for language models."""
DELETED_EXPERIMENT = "The MLflow experiment '{}' is deleted. Restore it, or set tracking.experiment."
_SQLITE = "sqlite:///"
_WAITING = "MLFLOW_HTTP_REQUEST_MAX_RETRIES", "MLFLOW_HTTP_REQUEST_TIMEOUT"


def store_database_uri(store: Location) -> str:
    return _SQLITE + (store / DATABASE_FILE).path


def tracking_uri(pipeline: Settings, store: Location) -> str:
    if (uri := pipeline.tracking.uri) and is_sqlite(uri):
        return _SQLITE + pipeline.resolve(uri.removeprefix(_SQLITE))
    if uri := uri or os.environ.get("MLFLOW_TRACKING_URI"):
        if uri.startswith("file:") or not ("://" in uri or uri.startswith(("databricks", "arn:"))):
            raise InputError(
                f"The MLflow tracking URI '{uri}' is a folder, which MLflow no longer accepts. "
                "Use http://HOST or sqlite:///FILE, in tracking.uri or MLFLOW_TRACKING_URI."
            )
        return uri
    if not store.is_local:
        raise InputError(
            f"The store {store} cannot hold MLflow's SQLite database. Set tracking.uri or MLFLOW_TRACKING_URI."
        )
    return store_database_uri(store)


def run_link(mlflow: Mapping[str, Any], fallback: str | None = None) -> str | None:
    """A run's page, from the summary's `mlflow` entry. `fallback` is the server to assume where there is none."""
    server = os.environ.get("TRIMTAB_MLFLOW_URL") or mlflow["tracking_uri"] or ""
    address = server if server.startswith(("http://", "https://")) else fallback
    if not address or not mlflow["run_id"]:
        return None
    return f"{address.rstrip('/')}/#/experiments/{mlflow['experiment_id']}/runs/{mlflow['run_id']}"


def has_artifact_store(uri: str) -> bool:
    """A server has one. A bare database would put artifacts in the working folder."""
    return uri.startswith(("http", "databricks", "arn:", "azureml:"))


def artifacts_in(store: Location) -> str:
    """Where a bare database's artifacts go, under the scheme that MLflow knows."""
    if (cloud := cloud_of(store.uri)) is AZURE:
        raise InputError(
            "MLflow's client signs in to Azure in other ways than the store does, so a bare database cannot keep "
            "its artifacts there. Set tracking.uri or MLFLOW_TRACKING_URI to an MLflow server."
        )
    folder = store / ARTIFACTS_FOLDER
    return f"{cloud.schemes[0]}://{folder.path}" if cloud else folder.uri


def is_sqlite(uri: str) -> bool:
    return uri.startswith(_SQLITE)


def is_new_database(uri: str) -> bool:
    return is_sqlite(uri) and not os.path.exists(uri.removeprefix(_SQLITE))


def limit_waiting(retries: int, seconds: int, unless_set: bool = False) -> None:
    """Bounds each request to a server, in this process. By default MLflow's client keeps trying for minutes."""
    limits = dict(zip(_WAITING, map(str, (retries, seconds)), strict=True))
    os.environ.update({name: value for name, value in limits.items() if not (unless_set and name in os.environ)})


@contextmanager
def waiting_limited(retries: int, seconds: int) -> Iterator[None]:
    """As `limit_waiting`, for the while."""
    before = {name: os.environ.get(name) for name in _WAITING}
    limit_waiting(retries, seconds)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


def connect(uri: str) -> "MlflowClient":
    """Sets this process's tracking URI too, which MLflow's registry consults whatever the client was given."""
    import mlflow
    from mlflow import MlflowClient

    file = uri.removeprefix(_SQLITE)
    if is_new_database(uri):
        # Made aside and then linked: a run that is stopped, or two that start together, must not leave half a schema.
        os.makedirs(os.path.dirname(os.path.abspath(file)), exist_ok=True)
        draft = f"{file}.{secrets.token_hex(4)}.draft"
        try:
            MlflowClient(_SQLITE + draft).search_experiments(max_results=1)
            os.link(draft, file)
        except FileExistsError:
            pass
        except OSError:  # A volume with no hard links.
            if not os.path.exists(file):
                os.replace(draft, file)
        finally:
            Path(draft).unlink(missing_ok=True)
    mlflow.set_tracking_uri(uri)
    return MlflowClient(uri)


if __name__ == "__main__":
    connect(sys.argv[1])
