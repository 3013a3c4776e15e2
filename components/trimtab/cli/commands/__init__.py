"""A module a command, whose function has the module's name."""

from importlib import import_module
from pkgutil import iter_modules

import typer


def add_all(app: typer.Typer) -> None:
    for module in iter_modules(__path__):
        app.command()(getattr(import_module(f"{__name__}.{module.name}"), module.name))
