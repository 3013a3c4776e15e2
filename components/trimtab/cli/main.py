"""The application, and the way that an error ends it."""

import signal
import sys
from typing import Annotated

import typer

from trimtab import __version__
from trimtab.cli import commands, kubeflow
from trimtab.cli.arguments import leave
from trimtab.errors import EXIT_FAILED, TrimtabError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(kubeflow.app, name="kubeflow")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"trimtab {__version__}")
        raise typer.Exit


@app.callback()
def trimtab(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Prints the version.")] = False,
) -> None:
    """From a Spark table to a validated Keras model in MLflow.

    Exit status: 0 passed; 1 an unexpected failure; 2 a bad pipeline file, data or environment; 3 rejected by a check.
    """


commands.add_all(app)


def main() -> None:
    # As an exception, so that running steps stop their processes and record that they were stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        app(prog_name="trimtab")
    except TrimtabError as error:
        leave(error.exit_status, str(error))
    except OSError as error:
        leave(EXIT_FAILED, f"{type(error).__name__}: {error}")
