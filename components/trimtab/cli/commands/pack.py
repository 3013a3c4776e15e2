"""`trimtab pack`."""

from typing import Annotated

import typer

from trimtab.cli.arguments import AssetStore, File, warn_of_unsent


def pack(
    file: File,
    loader: Annotated[str | None, typer.Option(metavar="FILE.py:FUNCTION", help="Packs this for `parity` too.")] = None,
    store: AssetStore = None,
) -> None:
    """Prints the pipeline file and its builders' code as one string, for `step --project`."""
    from trimtab.store.packing import pack_project

    print(packed := pack_project(file, loaders=[loader] if loader else [], store=store))
    warn_of_unsent(packed)
