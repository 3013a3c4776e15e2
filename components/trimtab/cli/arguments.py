"""Arguments that several commands take, and the way that a command ends."""

import sys
from pathlib import Path
from typing import Annotated

import typer

File = Annotated[Path, typer.Argument(help="The pipeline file.", metavar="FILE")]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Overrides a dotted key with a YAML value.")
]
AsOf = Annotated[str | None, typer.Option(metavar="TIME", help="The run's time, in ISO 8601. Default: now.")]
AsJson = Annotated[bool, typer.Option("--json", help="Prints JSON and nothing else on standard output.")]
Store = Annotated[str, typer.Option(metavar="URI", envvar="TRIMTAB_STORE", help="Where runs are kept.")]


def leave(status: int, message: str) -> None:
    if message:
        from trimtab.runners.progress import printable
        from trimtab.spec.secrets import Scrubber

        print(printable(Scrubber()(message)), file=sys.stderr)
    sys.exit(status)
