"""Finds the mistakes that show without starting Spark or training."""

import ast
import inspect
import re
from pathlib import Path

from trimtab.errors import InputError, suggest
from trimtab.preflight.builder_signature import check_call, signature_in
from trimtab.preflight.machine import check_gpus, check_installed, check_reader
from trimtab.serving.builtin import BUILT_IN
from trimtab.spec.models import Model
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import credential_keys
from trimtab.spec.standalone import SourceSettings
from trimtab.store import builder_code
from trimtab.store.source_files import detect_format, find_files


def check_sources(pipeline: SourceSettings) -> None:
    for name in pipeline.source.tables():
        detect_format(pipeline, name, find_files(pipeline, name))


def check_params(pipeline: Pipeline) -> None:
    for model in pipeline.models:
        drawn = {name: draw.choices for name, draw in model.random.items()}
        if keys := credential_keys([model.params, model.grid, drawn]):
            raise InputError(
                f"Model '{model.name}': '{keys[0]}' holds a secret, and a builder's arguments are published with the "
                "model. Have the builder read it from an environment variable or, if it is no secret, rename it."
            )


def check_builders(pipeline: Pipeline) -> None:
    check_params(pipeline)
    for model in pipeline.models:
        try:
            _check_builder(pipeline, model)
        except InputError as error:
            raise InputError(f"Model '{model.name}': {error}") from None


def find_function(file: Path, name: str, setting: str) -> None:
    """Raises unless the file defines the name, as a function, a class or an import. It does not run the file."""
    tree = builder_code.parse(file)
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    if not re.search(rf"\b{name}\b\s*[=:(]|import\b.*(\*|\b{name}\b)", ast.unparse(tree)):
        hint = suggest(name, functions) if functions else "Define it there."
        raise InputError(f"{setting}: {file} has no function '{name}'. {hint}")


def _check_builder(pipeline: Pipeline, model: Model) -> None:
    if model.build in BUILT_IN:
        check_call(model, inspect.signature(BUILT_IN[model.build]))
        return
    entry, function = builder_code.find_builder(pipeline, model.build).entry, model.build.rpartition(":")[2]
    if not entry:
        raise InputError(
            f"build: there is no module '{model.build.partition(':')[0]}' beside the pipeline file or installed. "
            "Install it, or name a file, as in models.py:function."
        )
    find_function(entry, function, "build")
    if signature := signature_in(entry, function, [entry.parent, pipeline.folder]):
        check_call(model, signature)


def check_before_start(pipeline: Pipeline) -> None:
    check_sources(pipeline)
    check_builders(pipeline)
    check_installed("spark")
    check_installed("tensorflow")
    check_reader(pipeline)
    check_gpus(pipeline)
