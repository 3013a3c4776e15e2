"""`trimtab pack`."""

from typing import Annotated

import typer

from trimtab.cli.arguments import File


def pack(
    file: File,
    loader: Annotated[str | None, typer.Option(metavar="FILE.py:FUNCTION", help="Packs this for `parity` too.")] = None,
) -> None:
    """Prints the pipeline file and its builders' code as one string, for `step --project`."""
    from trimtab.store.packing import pack_project

    print(pack_project(file, loaders=[loader] if loader else []))
