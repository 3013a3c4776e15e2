"""`trimtab metrics`.

It reads the store, and runs push nothing. So it needs no Pushgateway, works under every runner, and cannot fail a run.
"""

from typing import Annotated

import typer

from trimtab.cli.arguments import Store
from trimtab.errors import InputError
from trimtab.spec import STORE_FOLDER


def metrics(
    store: Store = STORE_FOLDER,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Serves them there, until stopped.")] = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="To listen on.")] = "127.0.0.1",
) -> None:
    """Prints the status, times and rows of each pipeline's last run, for Prometheus."""
    from prometheus_client import CollectorRegistry, generate_latest, start_http_server

    from trimtab.runs.latest import Gauges
    from trimtab.store.location import Location

    place, registry = Location.of(store), CollectorRegistry()
    registry.register(Gauges(place))
    if port:
        start_http_server(port, host, registry)[1].join()
    elif not place.exists():
        raise InputError(f"{place} does not exist. Give the store with --store.")
    else:
        print(generate_latest(registry).decode(), end="")
