"""`trimtab clean`."""

import sys

import typer

from trimtab.cli.tables import show_old_runs
from trimtab.errors import InputError
from trimtab.runs.cleaning import old_runs, remove
from trimtab.spec.durations import parse_duration
from trimtab.store.location import Location


def clean_store(store_uri: str, older_than: str | None, keep: int | None, is_confirmed: bool) -> None:
    if older_than is None and keep is None:
        raise InputError("Say which runs are old: --older-than 30d, --keep 10, or both.")
    age = None if older_than is None else parse_duration(older_than, "--older-than")
    store = Location.of(store_uri)
    if not (store / "runs").exists():
        raise InputError(f"{store} holds no runs. Give the store with --store.")
    runs = old_runs(store, age, keep)
    if not runs:
        print("No run is old enough to remove.")
        return
    show_old_runs(runs)
    if not (is_confirmed or (sys.stdin.isatty() and typer.confirm("Remove these runs?"))):
        print("Nothing was removed. Add --yes to remove these runs.")
        return
    for run in runs:
        remove(run)
    print(f"Removed {len(runs)} run{'s' * (len(runs) > 1)}. Their MLflow runs and registered models stay.")
