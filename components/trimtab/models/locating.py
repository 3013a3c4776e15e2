"""Tells a model from a dataset, and finds the model that a path or an MLflow URI names."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from trimtab.errors import InputError, StepFailed
from trimtab.spec.pipeline import Settings
from trimtab.store.location import Location
from trimtab.tracking.server import connect, is_new_database, tracking_uri

MLFLOW_SCHEMES = ("models:", "runs:", "mlflow-artifacts:")
MLMODEL, SAVED_MODEL = "MLmodel", "saved_model.pb"
_MAGIC = {b"PK\x03\x04": ".keras", b"\x89HDF": ".h5"}


def is_model(target: str) -> bool:
    """By its content, since an orchestrator's artifact has no file name's ending."""
    if target.startswith(MLFLOW_SCHEMES):
        return True
    location = Location.of(target)
    if not location.exists():
        raise InputError(
            f"There is nothing at {location}. Give a dataset, a .keras file, an MLflow model's folder, "
            "or a URI such as models:/NAME/1."
        )
    if location.info().is_file:
        return model_suffix(location) is not None
    return any((location / name).exists() for name in (MLMODEL, SAVED_MODEL, "model.weights.h5"))


def model_suffix(file: Location) -> str | None:
    with file.open_read() as source:
        return _MAGIC.get(source.read(4)) or next((s for s in _MAGIC.values() if file.name.endswith(s)), None)


@contextmanager
def model_folder(uri: str, pipeline: Settings, store: Location, advice: str = "") -> Iterator[Location]:
    """`advice` is added to the error for a model that MLflow does not have."""
    if not uri.startswith(MLFLOW_SCHEMES):
        if not (folder := Location.of(pipeline.resolve_source(uri))).exists():
            raise InputError(f"{folder} does not exist. Name a model folder, or a URI such as models:/NAME/1.")
        yield folder
        return
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    if is_new_database(server := tracking_uri(pipeline, store)):
        raise InputError(f"MLflow does not give {uri}: there is no database at {server}. {advice}")
    connect(server)
    with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
        try:
            folder = Location.of(download_artifacts(uri, dst_path=scratch))
        except MlflowException as error:
            problem = f"MLflow does not give {uri}: {error.message[:400].rstrip('.')}."
            if error.error_code in ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE") and _is_outage(error.message):
                raise StepFailed(f"{problem} Check the tracking URI and MLflow's artifact store.") from None
            raise InputError(f"{problem} Check the name. {advice}") from None
        yield folder


def _is_outage(message: str) -> bool:
    """MLflow gives a malformed URI the same error code, and keeps only the text of what broke a download."""
    is_cut_off = "failures occurred while downloading" in message and "404 Client Error" not in message
    return is_cut_off or "API request" in message
