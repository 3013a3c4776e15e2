"""Arguments that several commands take, and the way that a command ends."""

import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from trimtab.errors import InputError

File = Annotated[Path, typer.Argument(help="The pipeline file.", metavar="FILE")]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Overrides a dotted key with a YAML value.")
]
AsOf = Annotated[str | None, typer.Option(metavar="TIME", help="The run's time, in ISO 8601. Default: now.")]
AsJson = Annotated[bool, typer.Option("--json", help="Prints JSON and nothing else on standard output.")]
Project = Annotated[
    str | None, typer.Option(metavar="TEXT", envvar="TRIMTAB_PROJECT", help="From `pack`; FILE is then in it.")
]
DataRoot = Annotated[
    str | None, typer.Option(metavar="URI", envvar="TRIMTAB_DATA", help="Where relative source paths start.")
]
Store = Annotated[str, typer.Option(metavar="URI", envvar="TRIMTAB_STORE", help="Where runs are kept.")]


def parse_time(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if text else None
    except ValueError:
        raise InputError(f"--as-of {text} is not a time. Write it as 2026-03-01 or 2026-03-01T03:00:00Z.") from None


def leave(status: int, message: str) -> None:
    if message:
        from trimtab.process.progress import printable
        from trimtab.spec.secrets import Scrubber

        print(printable(Scrubber()(message)), file=sys.stderr)
    sys.exit(status)
