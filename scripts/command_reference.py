"""Prints the commands' reference page from the application that `trimtab --help` describes."""

import re
from collections.abc import Iterator
from typing import Any

import typer

from trimtab.cli.main import app

_HEAD = """# Commands

<!-- Generated from components/trimtab/cli by `make docs`. -->

[Running](running.md#exit-statuses) explains the exit statuses. `trimtab --version` prints the release.
"""
_REMARKS = re.compile(r"(.*?)(?:  \[([^]]*)\])?", re.DOTALL)


def reference_page() -> str:
    return "\n".join([_HEAD, *_sections(typer.main.get_command(app), "trimtab")])


def _sections(command: Any, name: str) -> Iterator[str]:
    if members := getattr(command, "commands", None):
        for word, member in members.items():
            yield from _sections(member, f"{name} {word}")
        return
    yield f"## `{name}`\n\n{command.help}\n"
    if command.params:
        yield "| argument | meaning |\n| --- | --- |"
        context = command.context_class(command)
        for parameter in command.params:
            spelling, meaning = parameter.get_help_record(context)
            spelling = spelling.replace("<int range>", "N").partition(" <")[0]
            yield f"| `{spelling}` | {_sentences(meaning)} |"
        yield ""


def _sentences(meaning: str) -> str:
    """Turns the remarks that the help has in brackets into prose. A range is left to the error message."""
    text, remarks = _REMARKS.fullmatch(meaning).groups("")
    for remark in remarks.split("; "):
        kind, _, value = remark.partition(": ")
        text += {"env var": f" Or set `{value}`.", "default": f" Default: `{value}`.", "required": " Required."}.get(
            kind, ""
        )
    return text


if __name__ == "__main__":
    print(reference_page(), end="")
