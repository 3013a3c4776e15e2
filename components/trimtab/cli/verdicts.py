"""Prints the verdicts of a command that only checks, and ends it."""

import json
from collections.abc import Mapping
from typing import Any

from trimtab.cli.arguments import leave


def finish(result: Mapping[str, Any], as_json: bool, undecided: str = "inconclusive") -> None:
    """`result` has `checks`, `exit_status` and `message`. `undecided` is the word for a verdict of None."""
    from rich.console import Console
    from rich.text import Text

    from trimtab.runners.progress import printable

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
