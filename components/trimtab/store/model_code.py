"""All that an entry of `models` is made from: a builder or a Keras file, its code and its assets."""

import posixpath
import re
from contextlib import suppress
from dataclasses import replace
from inspect import Parameter, Signature
from pathlib import Path

from trimtab.errors import InputError
from trimtab.serving.builtin import BUILT_IN
from trimtab.spec.models import Model
from trimtab.spec.pipeline import Pipeline
from trimtab.store.assets import Asset, find_assets, path_in_project
from trimtab.store.builder_code import BuilderCode, find_builder
from trimtab.store.json_values import digest
from trimtab.store.signatures import signature_in


def models_of(pipeline: Pipeline) -> list[Model]:
    """Where the file lists none, a Keras file under `warm_start` is itself the model."""
    file = pipeline.warm_start and pipeline.warm_start.file
    if not file or "models" in pipeline.model_fields_set:
        return pipeline.models
    name = re.sub(r"[^A-Za-z0-9_.-]", "-", Path(file).stem).lstrip("_.-")[:63]
    return [Model(name=name or "model", file=file, warm_start=False)]


def find_model(pipeline: Pipeline, model: Model) -> BuilderCode:
    """Reads no asset until its fingerprint is asked for, and runs no code."""
    is_existing = has_own_inputs(pipeline, model)
    first_weights = pipeline.warm_start.file if pipeline.warm_start and model.warm_start else None
    _refuse_needless_keys(model, is_existing, first_weights)
    reference = f"{model.code}:objects" if model.code else model.build
    code = BuilderCode("") if model.file and not model.code else _builder(pipeline, model, reference)
    # Beside assets, code keeps its place in the project, so that paths from the one to the other still hold.
    is_placed = code.entry and ".py:" in reference and (model.assets or model.file or first_weights)
    folder = posixpath.dirname(path_in_project(pipeline, str(code.entry)) or "") if is_placed else ""
    files = {posixpath.join(folder, name): text for name, text in code.files.items()}
    reference, assets = posixpath.join(folder, code.reference), dict[str, Asset]()

    def added(key: str, path: str | None) -> str | None:
        found = find_assets(pipeline, key, path) if path else {}
        for name, asset in found.items():
            if name not in files and assets.setdefault(name, asset) != asset:
                raise InputError(f"{key}: two files would both be '{name}' beside the builder. Rename one.")
        return next(iter(found), None)

    for path in model.assets:
        added("assets", path)
    file, weights = added("file", model.file), added("warm_start", first_weights)
    objects = reference.rpartition(":")[0] if model.code else None
    existing = {"file": file, "code": objects, "trust": model.trust, "classes": model.classes, "weights": weights}
    return replace(
        code, reference=file or reference, files=files, assets=assets, existing=existing if is_existing else None
    )


def code_fingerprint(pipeline: Pipeline) -> str:
    return digest([find_model(pipeline, model).folder_name for model in models_of(pipeline)])


def builder_signature(pipeline: Pipeline, model: Model) -> Signature | None:
    """None where only running the code would tell."""
    entry = find_builder(pipeline, model.build).entry
    return signature_in(entry, model.build.rpartition(":")[2], [entry.parent, pipeline.folder]) if entry else None


def has_own_inputs(pipeline: Pipeline, model: Model) -> bool:
    """True for a file, and for a builder that has no parameter left for `inputs` and `outputs`."""
    if model.file or model.own_inputs:
        return True
    signature = builder_signature(pipeline, model)
    return signature is not None and takes_no_inputs(model, signature)


def takes_no_inputs(model: Model, signature: Signature) -> bool:
    given = {"info", *model.params, *model.grid, *model.random}
    return all(
        one.name not in ("inputs", "outputs")
        and one.kind != Parameter.VAR_POSITIONAL
        and (one.name in given or one.default is not one.empty or one.kind in (one.KEYWORD_ONLY, one.VAR_KEYWORD))
        for one in signature.parameters.values()
    )


def needs_unscaled(pipeline: Pipeline) -> bool:
    """True if any model has inputs of its own. A builder that cannot be read is left for the train step to refuse."""
    for model in models_of(pipeline):
        with suppress(InputError):
            if has_own_inputs(pipeline, model):
                return True
    return False


def _builder(pipeline: Pipeline, model: Model, reference: str) -> BuilderCode:
    try:
        return find_builder(pipeline, reference)
    except InputError as error:
        raise InputError(str(error).replace("build:", "code:" if model.code else "build:", 1)) from None


def _refuse_needless_keys(model: Model, is_existing: bool, first_weights: str | None) -> None:
    if not model.file and model.build in BUILT_IN and (model.assets or model.own_inputs):
        raise InputError(f"assets and own_inputs are for your own builder, not for {model.build}. Remove them.")
    if model.classes and not is_existing:
        raise InputError("classes is for a file, or a builder with no `inputs` and `outputs`. Remove it.")
    if first_weights and not is_existing:
        raise InputError(
            f"it is fed scaled values, which the weights of {first_weights} were not trained on. To train that file "
            f"on, remove models, or replace warm_start by an entry {{name: old, file: {first_weights}}} in models."
        )
