"""Prints the verdicts of a command that only checks, and ends it."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from trimtab.cli.arguments import leave
from trimtab.errors import TrimtabError

Report = Annotated[Path | None, typer.Option(metavar="FILE", help="Gets the outcome, as short JSON.")]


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
