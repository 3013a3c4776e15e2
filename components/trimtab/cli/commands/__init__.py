"""A module a command, whose function has the module's name. Each imports late, so that `--help` is quick."""

from importlib import import_module
from pkgutil import iter_modules

import typer

_FIRST_IN_HELP = ("init", "check", "run", "step", "pack", "inspect", "shard", "ui", "clean")


def add_all(app: typer.Typer) -> None:
    for name in dict.fromkeys([*_FIRST_IN_HELP, *(module.name for module in iter_modules(__path__))]):
        app.command()(getattr(import_module(f"{__name__}.{name}"), name))
