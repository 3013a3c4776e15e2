"""The manual says what the code does: its reference pages, links, commands, calls and settings."""

import ast
import inspect
import json
import re
import runpy
import shlex

import jsonschema
import pytest
import typer
import yaml

import trimtab
from support.manual import BLOCK, PAGES, ROOT, blocks
from trimtab.cli.main import app
from trimtab.spec import yaml_text
from trimtab.spec.loading import pipeline_of

MINIMAL = {"name": "x", "source": {"path": "data.csv"}, "label": "y", "task": "classification"}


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
    assert (broken, count > 150) == ([], True)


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
    assert len(calls) > 5
    for call in calls:
        signature = inspect.signature(getattr(trimtab, call.func.attr))
        signature.bind_partial(*call.args, **{given.arg: None for given in call.keywords if given.arg})


def test_every_example_of_a_pipeline_file_is_valid():
    examples = [(page, code) for page, code in blocks("yaml") if page != "helm.md"]
    assert len(examples) > 20
    for page, code in examples:
        keys = yaml_text.parse(code, page)
        replaced = ("label", "task") if "labels" in keys else ()
        pipeline_of({key: value for key, value in MINIMAL.items() if key not in replaced} | keys, page)


def test_every_example_of_helm_values_fits_the_charts_schema():
    def merged(old, new):
        if isinstance(old, dict) and isinstance(new, dict):
            return old | {key: merged(old.get(key), value) for key, value in new.items()}
        return new

    chart, examples = ROOT / "helm/trimtab", [code for page, code in blocks("yaml") if page == "helm.md"]
    schema = json.loads((chart / "values.schema.json").read_text())
    defaults = merged(yaml.safe_load((chart / "values.yaml").read_text()), {"image": {"registry": "example.com/ml"}})
    assert len(examples) > 1
    for code in examples:
        jsonschema.validate(merged(defaults, yaml.safe_load(code)), schema)
