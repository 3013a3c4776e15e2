"""Arguments that several commands take, and the way that a command ends."""

import json
import sys
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from trimtab.errors import InputError, TrimtabError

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
Trust = Annotated[bool, typer.Option("--trust", help="Runs the code stored in a model's Lambda layers.")]
Store = Annotated[str, typer.Option(metavar="URI", envvar="TRIMTAB_STORE", help="Where runs are kept.")]
AssetStore = Annotated[
    str | None,
    typer.Option(metavar="URI", envvar="TRIMTAB_STORE", help="The runs' store; large assets and projects go there."),
]
Report = Annotated[Path | None, typer.Option(metavar="FILE", help="Gets the outcome, as short JSON.")]


def parse_time(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if text else None
    except ValueError:
        raise InputError(f"--as-of {text} is not a time. Write it as 2026-03-01 or 2026-03-01T03:00:00Z.") from None


def warn_of_unsent(packed: str) -> None:
    from trimtab.store.packing import left_behind

    if names := left_behind(packed):
        more = f" and {len(names) - 1:,} more" * (len(names) > 1)
        print(
            f"Too large to pack: {names[0]}{more}. Give --store to send assets there, or copy them as you copy data.",
            file=sys.stderr,
        )


def leave(status: int, message: str) -> None:
    if message:
        from trimtab.process.progress import printable
        from trimtab.spec.secrets import Scrubber

        print(printable(Scrubber()(message)), file=sys.stderr)
    sys.exit(status)


def finish(result: Mapping[str, Any], as_json: bool, undecided: str = "inconclusive") -> None:
    """`result` has `checks`, `exit_status` and `message`. `undecided` is the word for a verdict of None."""
    from rich.console import Console
    from rich.text import Text

    from trimtab.process.progress import printable

    if as_json:
        print(json.dumps(result, indent=1))
        leave(result["exit_status"], result["message"])
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    words = {True: ("passed", "green"), False: ("FAILED", "red"), None: (undecided, "yellow")}
    for check in result["checks"]:
        console.print(Text.assemble(f"{check['name']} ", words[check["passed"]], f": {printable(check['message'])}"))
        if remedy := check["details"].get("remedy"):
            console.print(Text(f"  {printable(remedy)}", "bold"))
    leave(result["exit_status"], "")


def reported(check: Callable[[], dict[str, Any]], report: Path | None) -> dict[str, Any]:
    """Calls `check`. `report` gets its outcome however it ends, as from `trimtab step`, and its verdict in short."""
    if report is None:
        return check()
    from trimtab.runners.container import write_report
    from trimtab.spec.secrets import Scrubber

    try:
        result = check()
    except TrimtabError as error:
        write_report(report, error.exit_status, Scrubber()(str(error)), None, None)
        raise
    write_report(report, result["exit_status"], Scrubber()(result["message"]), None, None)
    (verdict,) = result["checks"]
    short = {"passed": verdict["passed"], "cause": verdict["details"].get("cause")}
    report.write_text(json.dumps({**json.loads(report.read_text()), "check": short}))
    return result
