"""The manual says what the code does: its reference pages, links, commands and calls."""

import ast
import inspect
import re
import runpy
import shlex
import textwrap
from pathlib import Path

import pytest
import typer

import trimtab
from trimtab.cli.main import app

ROOT = Path(__file__).parents[3]
PAGES = {page: page.read_text() for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def blocks(language):
    found = ((page, block) for page, text in PAGES.items() for block in BLOCK.findall(text))
    return [(page.name, textwrap.dedent(code)) for page, (kind, code) in found if kind == language]


@pytest.mark.parametrize(
    ("page", "script"), [("pipeline-file", "pipeline"), ("commands", "command"), ("python", "python")]
)
def test_a_reference_page_is_current(page, script):
    written = runpy.run_path(f"{ROOT}/scripts/{script}_reference.py")["reference_page"]()
    assert PAGES[ROOT / f"docs/{page}.md"] == written, "run `make docs`"


def test_every_link_leads_to_a_file_and_a_heading_that_exist():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", BLOCK.sub("", PAGES[page]), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken, count = [], 0
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", text)):
            target, count = (page.parent / file).resolve() if file else page, count + 1
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert (broken, count > 300) == ([], True)


def test_every_command_in_an_example_has_the_options_that_it_is_given():
    unknown, count = [], 0
    for page, code in blocks("sh"):
        for line in re.findall(r"(?:^|/|\(|-- )trimtab ([a-z][^|)\n]*)", code.replace("\\\n", " "), re.MULTILINE):
            command, words, count = typer.main.get_command(app), shlex.split(line, comments=True), count + 1
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            known = {option for each in command.params for option in (*each.opts, *each.secondary_opts)} | {"--help"}
            unknown += [f"{page}: {word}" for word in words if word[:2] == "--" and word.split("=")[0] not in known]
    assert (unknown, count > 20) == ([], True)


def test_every_call_in_an_example_fits_its_signature():
    calls = [
        node
        for page, code in blocks("python")
        for node in ast.walk(ast.parse(code, page))
        if isinstance(node, ast.Call) and re.fullmatch(r"trimtab\.\w+", ast.unparse(node.func))
    ]
    assert len(calls) > 10
    for call in calls:
        signature = inspect.signature(getattr(trimtab, call.func.attr))
        signature.bind_partial(*call.args, **{given.arg: None for given in call.keywords if given.arg})
