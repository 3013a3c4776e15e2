"""Finds the mistakes that show without starting Spark or training."""

import ast
import inspect
import re
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

from trimtab.errors import InputError, suggest
from trimtab.models.warm_start import check_warm_start
from trimtab.preflight.machine import check_gpus, check_installed, check_reader
from trimtab.process.isolation import call_as_step
from trimtab.serving.builtin import BUILT_IN
from trimtab.spec.models import BATCH_SIZE, Model
from trimtab.spec.pipeline import Pipeline, SourceSettings
from trimtab.spec.secrets import credential_keys
from trimtab.store import builder_code
from trimtab.store.location import Location
from trimtab.store.model_code import builder_signature, find_model, has_own_inputs, models_of
from trimtab.store.source_files import detect_format, find_files
from trimtab.tracking.fitness import check_tracking

_INFO = "info"
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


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
    for model in models_of(pipeline):
        try:
            _check_builder(pipeline, model)
            find_model(pipeline, model)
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
    if model.file:
        return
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
    if signature := builder_signature(pipeline, model):
        check_call(model, signature, has_own_inputs(pipeline, model))


def check_before_start(pipeline: Pipeline, store: Location | None = None, starts_spark: bool = True) -> None:
    check_sources(pipeline)
    check_builders(pipeline)
    if starts_spark:
        check_installed("spark", pipeline.spark)
    check_installed("tensorflow")
    check_reader(pipeline)
    check_gpus(pipeline)
    check_tracking(pipeline, store or Location.of(pipeline.default_store))


def check_call(model: Model, signature: Signature, own_inputs: bool = False) -> None:
    """The call is `build(inputs, outputs, **params)`, or `build(**params)`, with `info` if the builder names it."""
    build, every = model.build, list(signature.parameters.values())
    kinds, function = {one.kind for one in every}, build.rpartition(":")[2]
    first = [one.name for one in every if one.kind in _POSITIONAL][: 0 if own_inputs else 2]
    if not own_inputs and (_INFO in first or (len(first) < 2 and Parameter.VAR_POSITIONAL not in kinds)):
        raise InputError(
            f"{build} takes ({', '.join(signature.parameters)}), but a builder is first given the input tensors and "
            f"the number of outputs. Write `def {function}(inputs, outputs):`, build the model on the tensors in the "
            "dict `inputs`, end it with `outputs` units, and return it compiled. For a model with inputs of its own, "
            "give every parameter a default or a value in params."
        )
    others, given = [one for one in every if one.name not in first], model.argument_names()
    accepted = [one.name for one in others if one.kind in _NAMED and one.name != _INFO]
    for name in given:
        if name in first or (name == _INFO and name in signature.parameters):
            raise InputError(f"Trimtab itself gives {build} the argument '{name}'. Remove it from params or grid.")
        if name not in accepted and Parameter.VAR_KEYWORD not in kinds:
            hint = suggest(name, accepted) if accepted else "Remove it from params or grid."
            raise InputError(f"{build} has no argument '{name}'. {hint}")
    passed = {_INFO, *given, *({BATCH_SIZE} & {*model.grid, *model.random})}
    for one in others:
        if one.kind == Parameter.POSITIONAL_ONLY and (one.default is one.empty or one.name == _INFO):
            raise InputError(f"{build} takes '{one.name}' only by position, but it is given by name. Remove the `/`.")
        if one.kind in _NAMED and one.default is one.empty and one.name not in passed:
            raise InputError(f"{build} needs the argument '{one.name}'. Set it in params, or give it a default.")


def check_pipeline(pipeline: Pipeline) -> dict[str, Any]:
    """What `source.describe` finds, and under `built` what `building.build_models` gives."""
    check_warm_start(pipeline)
    check_before_start(pipeline)
    found = {**call_as_step("check", "trimtab.preflight.source", pipeline, pipeline).result, "built": []}
    if encoding := found.pop("encoding"):
        found |= call_as_step("build", "trimtab.preflight.building", (pipeline, encoding), pipeline).result
    return found
