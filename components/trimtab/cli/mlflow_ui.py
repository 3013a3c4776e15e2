"""`trimtab ui`."""

import os
import socket
import sqlite3
import sys
from contextlib import closing, suppress

from trimtab.errors import InputError
from trimtab.store.location import Location
from trimtab.tracking.server import ARTIFACTS_FOLDER, DATABASE_FILE, TRAINING_VIEW, store_database_uri


def serve(store_uri: str, port: int) -> None:
    """Becomes MLflow's server, so that signals reach it."""
    store = Location.of(store_uri)
    if not store.is_local or not (store / DATABASE_FILE).exists():
        raise InputError(
            f"{store} has no {DATABASE_FILE}. Give --store the store of a finished run: by default, .trimtab beside "
            "its pipeline file. A run with a tracking URI of its own is on that server."
        )
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(f"Cannot use port {port}: {os.strerror(error.errno or 0)}. Choose one with --port.") from None
    address = f"http://127.0.0.1:{port}/#/{_newest_runs_page(store / DATABASE_FILE)}{TRAINING_VIEW}"
    print(f"MLflow is starting, and Ctrl-C stops it. The runs are at {address}", file=sys.stderr, flush=True)
    options = {
        "--backend-store-uri": store_database_uri(store),
        "--artifacts-destination": (store / ARTIFACTS_FOLDER).path,
        "--host": "127.0.0.1",
        "--port": str(port),
        "--workers": "1",
    }
    environment = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    # With `docker` on its path, the server asks the Docker daemon for sandbox containers to remove.
    environment["PATH"] = os.path.dirname(sys.executable)
    arguments = [word for pair in options.items() for word in pair]
    os.execve(sys.executable, [sys.executable, "-P", "-m", "mlflow", "server", *arguments], environment)


def _newest_runs_page(database: Location) -> str:
    """The run list of the experiment that ran last. Importing MLflow's client to ask would take seconds."""
    query = "SELECT experiment_id FROM runs WHERE lifecycle_stage = 'active' ORDER BY start_time DESC LIMIT 1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(database.path)) as connection:
        if found := connection.execute(query).fetchone():
            return f"experiments/{found[0]}/runs"
    return "experiments"
