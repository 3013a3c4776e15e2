"""`trimtab init`."""

from pathlib import Path
from typing import Annotated

import typer

_EXAMPLES = "table, flights, images, sparse, sequence, text, pretrained, recommender, forecast or notebook."


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")],
    example: Annotated[str, typer.Option(metavar="NAME", help=_EXAMPLES)] = "table",
) -> None:
    """Writes a working project to start from."""
    from trimtab.cli.projects import write_project

    write_project(folder, example)
