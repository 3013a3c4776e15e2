"""`trimtab clean`."""

import os
import sys
from typing import Annotated

import typer

from trimtab.cli.arguments import Store
from trimtab.errors import InputError
from trimtab.spec import STORE_FOLDER


def clean(
    store: Store = STORE_FOLDER,
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help="Such as 30d, since the last write.")] = None,
    keep: Annotated[int | None, typer.Option(min=0, help="Spares this many of each pipeline's newest runs.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Removes without asking.")] = False,
) -> None:
    """Shows old runs, and removes them once you agree."""
    from trimtab.cli.tables import show_old_runs
    from trimtab.runs.cleaning import old_runs, remove
    from trimtab.spec.section import parse_duration
    from trimtab.store.location import Location

    if older_than is None and keep is None:
        raise InputError("Say which runs are old: --older-than 30d, --keep 10, or both.")
    age = None if older_than is None else parse_duration(older_than, "--older-than")
    place = Location.of(store)
    # A deployment's own store is no slip of the hand, and may be cleaned on a schedule before its first run.
    if not (place / "runs").exists() and store != os.environ.get("TRIMTAB_STORE"):
        raise InputError(f"{place} holds no runs. Give the store with --store.")
    runs = old_runs(place, age, keep)
    if not runs:
        print("No run is old enough to remove.")
        return
    show_old_runs(runs)
    if not (yes or (sys.stdin.isatty() and typer.confirm("Remove these runs?"))):
        print("Nothing was removed. Add --yes to remove these runs.")
        return
    for run in runs:
        remove(run)
    print(f"Removed {len(runs)} run{'s' * (len(runs) > 1)}. Their MLflow runs and registered models stay.")
