"""`trimtab ui`."""

import os
import socket
import sqlite3
import sys
from contextlib import closing, suppress
from typing import Annotated

import typer

from trimtab.cli.arguments import Store
from trimtab.errors import InputError
from trimtab.spec import STORE_FOLDER


def ui(
    store: Store = STORE_FOLDER,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
) -> None:
    """Serves the MLflow UI for a store's runs."""
    from trimtab.store.location import Location
    from trimtab.tracking.server import ARTIFACTS_FOLDER, DATABASE_FILE, TRAINING_VIEW, store_database_uri

    place = Location.of(store)
    if not place.is_local or not (place / DATABASE_FILE).exists():
        raise InputError(
            f"{place} has no {DATABASE_FILE}. Give --store the store of a finished run: by default, .trimtab beside "
            "its pipeline file. A run with a tracking URI of its own is on that server."
        )
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(f"Cannot use port {port}: {os.strerror(error.errno or 0)}. Choose one with --port.") from None
    address = f"http://127.0.0.1:{port}/#/{_newest_runs_page((place / DATABASE_FILE).path)}{TRAINING_VIEW}"
    print(f"MLflow is starting, and Ctrl-C stops it. The runs are at {address}", file=sys.stderr, flush=True)
    options = {
        "--backend-store-uri": store_database_uri(place),
        "--artifacts-destination": (place / ARTIFACTS_FOLDER).path,
        "--host": "127.0.0.1",
        "--port": str(port),
        "--workers": "1",
    }
    environment = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    # With `docker` on its path, the server asks the Docker daemon for sandbox containers to remove.
    environment["PATH"] = os.path.dirname(sys.executable)
    arguments = [word for pair in options.items() for word in pair]
    # It becomes the server, so that signals reach that.
    os.execve(sys.executable, [sys.executable, "-P", "-m", "mlflow", "server", *arguments], environment)


def _newest_runs_page(database: str) -> str:
    """The run list of the experiment that ran last. Importing MLflow's client to ask would take seconds."""
    query = "SELECT experiment_id FROM runs WHERE lifecycle_stage = 'active' ORDER BY start_time DESC LIMIT 1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as connection:
        if found := connection.execute(query).fetchone():
            return f"experiments/{found[0]}/runs"
    return "experiments"
