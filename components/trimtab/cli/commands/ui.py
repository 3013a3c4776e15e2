"""`trimtab ui`."""

from typing import Annotated

import typer

from trimtab.cli.arguments import Store
from trimtab.spec import STORE_FOLDER


def ui(
    store: Store = STORE_FOLDER,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
) -> None:
    """Serves the MLflow UI for a store's runs."""
    from trimtab.cli.mlflow_ui import serve

    serve(store, port)
