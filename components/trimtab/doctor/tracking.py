"""Asks the MLflow that a run would report to for an experiment and a registered model. It writes nothing."""

import os
import sqlite3
import tempfile
from contextlib import chdir, closing

from trimtab.doctor.findings import findings, sound, unsound
from trimtab.errors import InputError, describe
from trimtab.runs.context import Outcome
from trimtab.runs.results import Verdict
from trimtab.spec.pipeline import Standalone
from trimtab.store.location import Location
from trimtab.tracking.fitness import require_fit
from trimtab.tracking.server import is_new_database, limit_waiting, tracking_uri

AWAY_REMEDY = "Start the server, or correct MLFLOW_TRACKING_URI."
_SQLITE = "sqlite:///"
_REMEDIES = {
    "away": AWAY_REMEDY,
    "host_refused": "Add the URI's host, with and without its port, to the server's --allowed-hosts.",
    "credentials": "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN.",
    "forbidden": "Let this user read and write experiments and registered models.",
    "old_database": "Back the database up, and run `mlflow db upgrade` on it.",
    "refused": "Check that MLFLOW_TRACKING_URI names an MLflow with a registry.",
}
_BY_STATUS = {401: "credentials", 403: "forbidden", 503: "away", 504: "away"}
# MLflow has no code of their own for these.
_BY_WORDS = {
    "API request to http": "away",
    "code 502": "away",
    "Invalid Host": "host_refused",
    "out-of-date": "old_database",
}


def run(store: Location) -> Outcome:
    limit_waiting(retries=0, seconds=10)
    try:
        uri = tracking_uri(Standalone(), store)
    except InputError as error:
        return findings(unsound("mlflow", "no_uri", str(error), "Export MLFLOW_TRACKING_URI."))
    return findings(check(uri))


def check(uri: str) -> Verdict:
    import mlflow

    if uri.startswith(_SQLITE):
        uri = _SQLITE + os.path.abspath(uri.removeprefix(_SQLITE))
        if is_new_database(uri):
            return sound("mlflow", f"MLflow {mlflow.__version__} is installed, and the first run will make {uri}.")
        if problem := _database_problem(uri.removeprefix(_SQLITE)):
            remedy = "Restore the file and this user's right to write it, or set MLFLOW_TRACKING_URI."
            return unsound("mlflow", "bad_database", f"Cannot use {uri}: {problem}.", remedy)
    try:
        require_fit(uri)
    except InputError as error:
        return unsound("mlflow", "unsupported", str(error), "docs/review.md says which MLflow servers work.")
    try:
        # A client of a database may make a folder for artifacts where it stands.
        with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch, chdir(scratch):
            client = mlflow.MlflowClient(uri, uri)
            client.search_experiments(max_results=1)
            client.search_registered_models(max_results=1)
    except Exception as error:  # Each database's driver has errors of its own.
        said = describe(error)
        status = error.get_http_status_code() if isinstance(error, mlflow.MlflowException) else 0
        cause = next((cause for words, cause in _BY_WORDS.items() if words in said), _BY_STATUS.get(status, "refused"))
        verb = "does not answer" if cause == "away" else "refuses"
        return unsound("mlflow", cause, f"{uri} {verb}: {said[:400]}", _REMEDIES[cause])
    return sound("mlflow", f"{uri} answers for experiments and for the registry.")


def _database_problem(file: str) -> str:
    """MLflow's client would add its tables to any database that lacks them."""
    if not os.access(file, os.W_OK):
        return "it is read-only"
    try:
        with closing(sqlite3.connect(file)) as database:
            database.execute("SELECT version_num FROM alembic_version")
    except sqlite3.Error as error:
        return f"it is no MLflow database, or is damaged ({error})"
    return ""
