"""What `fit` takes as `model`, as entries of a pipeline's `models` and the files that those name.

A builder travels as source text where that defines it fully, since text can be reviewed and runs under another Python.
Any other builder is pickled.
"""

import hashlib
import inspect
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trimtab.errors import InputError
from trimtab.notebook import keras_objects
from trimtab.notebook.cell_module import cell_module
from trimtab.notebook.model_parts import unsaved_flags
from trimtab.notebook.pickling import keras_objects_in
from trimtab.preflight.checks import check_call
from trimtab.serving.user_code import MARKER
from trimtab.spec.loading import as_written, pipeline_of
from trimtab.store.json_values import digest
from trimtab.store.model_code import takes_no_inputs

_WAYS = "Pass a compiled Keras model, a function that builds one, a built-in's name such as 'mlp', or a list of those"
ANY_PIPELINE = {"name": "fit", "source": "frame", "label": "_", "task": "regression"}
"""Stands for the rest of a pipeline while one part is checked."""
_WARM_FILE = "warm_start.weights.h5"


@dataclass(frozen=True)
class GivenModel:
    entry: dict[str, Any]
    files: dict[str, bytes]
    """By the names that `entry` has for them."""

    def placed(self, parent: Path) -> dict[str, Any]:
        """Writes the files to a folder that is named for their content, and returns the entry that finds them there."""
        sums = {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}
        folder = parent / f"model-{digest(sums)[:16]}"
        for name, content in {**self.files, MARKER: b""}.items() if self.files else ():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return self.with_paths(lambda path: str(folder / path) if path in self.files else path)

    def with_paths(self, changed: Any) -> dict[str, Any]:
        """The entry, with `changed(path)` for each path in it."""
        entry = dict(self.entry)
        entry |= {key: changed(entry[key]) for key in ("file", "code") if isinstance(entry.get(key), str)}
        if isinstance(assets := entry.get("assets"), list):
            entry["assets"] = [changed(one) if isinstance(one, str) else one for one in assets]
        place, _, function = str(entry.get("build")).rpartition(":")
        return entry | ({"build": f"{changed(place)}:{function}"} if place.endswith(".py") else {})


def given_models(model: Any, labels: Collection[str]) -> list[GivenModel]:
    """Takes the objects as they are now. None stands for the pipeline's default, and gives no entry."""
    items = list(model) if isinstance(model, list | tuple) else [model] * (model is not None)
    if model is not None and not items:
        raise InputError(f"model is an empty list. {_WAYS}.")
    found: list[GivenModel] = []
    for item in items:
        found.append(item if isinstance(item, GivenModel) else _given(item, {m.entry["name"] for m in found}, labels))
    files = [name.lower() for one in found for name in one.files]
    if len(set(files)) < len(files):
        names = ", ".join(str(one.entry["name"]) for one in found if one.files)
        raise InputError(f"Two models have names that are too alike for their files: {names}. Give each its own name.")
    return found


def live_start(warm_start: Any) -> Any:
    """Returns the model or the function that `warm_start` holds, or None where it is as a pipeline file has it."""
    thing = warm_start["model"] if isinstance(warm_start, Mapping) and warm_start.keys() == {"model"} else warm_start
    if thing is None or isinstance(thing, str | Mapping):
        return None
    if keras_objects.is_model(thing):
        return thing
    if _is_builder(thing):
        with suppress(TypeError, ValueError):
            inspect.signature(thing).bind()
            return thing
    what = "a function that needs arguments" if _is_builder(thing) else f"a {type(thing).__name__}"
    raise InputError(
        f"warm_start is {what}. Pass a Keras model, a function with no arguments that returns one, a Keras file's "
        "path, 'models:/NAME@champion' or {'run': RUN_ID}."
    )


def given_weights(start: Any) -> GivenModel:
    """The weights of what `live_start` returns, as a `file`. A function is called here, once."""
    model = start if keras_objects.is_model(start) else start()
    try:
        if not keras_objects.is_model(model):
            raise InputError(f"the function returned a {type(model).__name__}. Have it return a Keras model.")
        return GivenModel({"file": _WARM_FILE}, {_WARM_FILE: keras_objects.saved_weights(model)})
    except InputError as error:
        raise InputError(f"warm_start: {error}") from None


def _given(item: Any, taken: Collection[str], labels: Collection[str]) -> GivenModel:
    entry = dict(item) if isinstance(item, Mapping) else {"build": item}
    key = "file" if "file" in entry else "build"
    thing = as_written(entry.pop(key, "mlp"))
    is_text = isinstance(thing, str)
    if not is_text and not _is_builder(thing) and not keras_objects.is_model(thing):
        raise InputError(f"model is a {type(thing).__module__}.{type(thing).__name__}. {_WAYS}.")
    entry = {"name": entry.get("name") or _new_name(thing, taken), **as_written(entry)}
    if is_text:
        return GivenModel(entry | {"file" if thing.endswith((".keras", ".h5")) else key: thing}, {})
    stem = re.sub(r"\W", "_", f"{entry['name']}_model")
    try:
        is_object = keras_objects.is_model(thing)
        own, files = _of_object(thing, stem, labels) if is_object else _of_function(thing, entry, stem, labels)
    except InputError as error:
        raise InputError(f"Model '{entry['name']}': {error}") from None
    beside = [name for name in files if not name.endswith(".py") and name != own.get("file")]
    return GivenModel(entry | own | ({"assets": [*entry.get("assets", []), *beside]} if beside else {}), files)


def _is_builder(thing: Any) -> bool:
    """A layer or another library's model can be called too, but on tensors."""
    is_of_a_library = keras_objects.is_saveable(thing) or any(hasattr(thing, name) for name in ("fit", "forward"))
    return callable(thing) and (isinstance(thing, type) or not is_of_a_library)


def _new_name(thing: Any, taken: Collection[str]) -> str:
    if isinstance(thing, str):
        name = thing.rpartition(":")[2] if ":" in thing else os.path.splitext(os.path.basename(thing))[0]
    else:
        name = getattr(thing, "name", None) or getattr(getattr(thing, "func", thing), "__name__", "")
    name = re.sub(r"[^A-Za-z0-9_.-]", "", str(name)).lstrip("_.-")[:50] or "model"
    return next(one for number in range(1, len(taken) + 2) if (one := name + f"_{number}" * (number > 1)) not in taken)


def _of_function(
    function: Any, entry: dict[str, Any], stem: str, labels: Collection[str]
) -> tuple[dict[str, Any], dict[str, bytes]]:
    name = getattr(function, "__name__", "")
    name = name if name.isidentifier() else "build"
    own: dict[str, Any] = {"build": f"{stem}.py:{name}"}
    # A pickled function has no text that the run's own checks could read its parameters from.
    model = pipeline_of(ANY_PIPELINE | {"models": [entry]}, "trimtab.fit").models[0].model_copy(update={"build": name})
    signature = inspect.signature(function)
    own |= {"own_inputs": True} if model.own_inputs or takes_no_inputs(model, signature) else {}
    check_call(model, signature, "own_inputs" in own)
    return own, cell_module(stem, {name: function}, labels)


def _of_object(model: Any, stem: str, labels: Collection[str]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """A model of Keras's own parts is a `file`. Any other gets a builder that loads it."""
    content, objects = keras_objects.saved(model)
    file, extras = f"{stem}.keras", keras_objects.unsaved_attributes(model)
    if not objects and not extras:
        return {"file": file}, {file: content}
    entry = {"build": f"{stem}.py:load_saved_model"}
    if keras_objects_in(extras, labels):  # Only in one pickle with the model do they still refer to its own parts.
        return entry, cell_module(stem, {"_model": model}, labels, "def load_saved_model():\n    return _model")
    names = {key: re.sub(r"\W", "_", key.rpartition(">")[2]) for key in objects}
    names = {
        key: name if [*names.values()].count(name) == 1 else f"{name}_{i}"
        for i, (key, name) in enumerate(names.items())
    }
    listed = ", ".join(f"{key!r}: {name}" for key, name in names.items())
    lines = [
        "def load_saved_model():",
        "    from pathlib import Path",
        "",
        "    from keras.saving import load_model",
        "",
        f"    _model = load_model(Path(__file__).with_name({file!r}), {{{listed}}}, safe_mode=False)",
        *(f"    {flag.part.as_code('_model')}.trainable = {flag.is_trainable}" for flag in unsaved_flags(model)),
        *(f"    _model.{name} = {name}" for name in extras),
        "    return _model",
    ]
    code = cell_module(stem, {names[key]: one for key, one in objects.items()} | extras, labels, "\n".join(lines))
    return entry, {**code, file: content}
