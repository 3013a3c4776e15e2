"""`trimtab clean`."""

from typing import Annotated

import typer

from trimtab.cli.arguments import Store
from trimtab.spec import STORE_FOLDER


def clean(
    store: Store = STORE_FOLDER,
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help="Such as 30d, since the last write.")] = None,
    keep: Annotated[int | None, typer.Option(min=0, help="Spares this many of each pipeline's newest runs.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Removes without asking.")] = False,
) -> None:
    """Shows old runs, and removes them once you agree."""
    from trimtab.cli.cleaning import clean_store

    clean_store(store, older_than, keep, yes)
