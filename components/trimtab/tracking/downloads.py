"""A model's folder, from an MLflow URI or a path."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from trimtab.errors import InputError, StepFailed
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location
from trimtab.tracking.server import connect, is_new_database, tracking_uri


@contextmanager
def model_folder(uri: str, pipeline: Pipeline, store: Location, advice: str = "") -> Iterator[Location]:
    """`advice` is added to the error for a model that MLflow does not have."""
    if not uri.startswith(("models:", "runs:", "mlflow-artifacts:")):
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
