"""Fetches a model, and loads one that Trimtab did not make."""

import os
import re
import runpy
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from trimtab.errors import InputError, brief, describe
from trimtab.models.locating import MLMODEL, SAVED_MODEL, model_folder, model_suffix
from trimtab.models.saved_model import Predict, SavedModel
from trimtab.serving.keras_internals import graph_of
from trimtab.spec.pipeline import Settings
from trimtab.store.location import Location

_IN_MLFLOW = ("data/model.keras", "data/model.h5", "data/model", "tf2model", "tfmodel")


class NotLoaded(Exception):
    """The message continues "since", and ends with the way out."""


@contextmanager
def on_disk(uri: str, settings: Settings, store: Location, advice: str) -> Iterator[Path]:
    """As `model_folder`, but on a disk. A file gets the ending that Keras tells its format by."""
    with (
        model_folder(uri, settings, store, advice) as location,
        tempfile.TemporaryDirectory(prefix="trimtab-") as scratch,
    ):
        if not location.info().is_file:
            with location.on_disk() as folder:
                yield folder
            return
        file = Path(scratch, f"scanned{model_suffix(location) or ''}")
        if location.is_local:
            file.symlink_to(location.path)
        else:
            with location.open_read() as source, file.open("wb") as copy:
                shutil.copyfileobj(source, copy)
        yield file


def weights_path(path: Path) -> Path | None:
    """The Keras file or the SavedModel: itself, or the one inside an MLflow model. None for another flavour."""
    if not (path / MLMODEL).exists():
        return path
    names = _IN_MLFLOW if {"keras", "tensorflow"} & _flavors(path).keys() else ()
    return next((path / name for name in names if (path / name).exists()), None)


def load_foreign(path: Path, file: Path, custom_objects: Mapping[str, Any], trust: bool) -> Any:
    """A Keras model, or a SavedModel's signature. `file` is what `weights_path` gives for `path`.

    A file runs no code of its own unless it is trusted. An MLflow model runs what it carries, as at any loading.
    """
    options = {"custom_objects": dict(custom_objects), "compile": False, "safe_mode": not trust}
    try:
        if (file / SAVED_MODEL).exists():
            return _signature(file)
        if file != path and "save_exported_model" not in _flavors(path).get("keras", {}):
            from mlflow.tensorflow import load_model

            return load_model(str(path), keras_model_kwargs=options)
        return keras.saving.load_model(file, **options)
    except NotLoaded:
        raise
    except Exception as error:  # A model's own code may raise anything.
        raise NotLoaded(_why_not(error)) from None


def load_pyfunc(path: Path) -> tuple[Predict, Any]:
    """With the input example that was logged, or None."""
    from mlflow.models import Model

    if "python_function" not in (flavors := _flavors(path)):
        raise InputError(
            f"This MLflow model has the flavours {', '.join(flavors)}. "
            "Only a `keras`, `tensorflow` or `python_function` model can be scanned."
        )
    try:
        return SavedModel(path).load(with_probabilities=True), Model.load(str(path)).load_input_example(str(path))
    except Exception as error:  # A model's own code may raise anything.
        raise InputError(f"The model does not load: {brief(error)}. Install what its requirements.txt has.") from None


def _signature(folder: Path) -> Any:
    loaded = tf.saved_model.load(str(folder))
    function = loaded.signatures.get("serving_default") or next(iter(loaded.signatures.values()), None)
    if function is None:
        raise NotLoaded("the SavedModel has no signature to call. Export it with one.")
    function.owner = loaded  # The variables are freed with the object that they came in.
    return function


def _why_not(error: Exception) -> str:
    said, cause = "", error.__cause__ or error.__context__
    for one in (error, cause):
        said += f" {one}"
    if "safe_mode" in said or "unsafe_deserialization" in said:
        return "it has a Lambda layer, whose stored Python code was not run. If you trust the model, pass --trust."
    if unknown := re.search(r"(?:Could not locate (?:class|function)|Unknown [\w ]+:) '([^']+)'", said):
        return f"it needs the custom object '{unknown[1]}'. Name the file that defines it with --code FILE.py."
    return f"it does not load: {brief(error, 300)}."


def custom_objects_in(code: str | None) -> dict[str, Any]:
    if not code:
        return {}
    if not os.path.isfile(code):
        raise InputError(f"--code: there is no file {code}.")
    sys.path.insert(0, os.path.dirname(os.path.abspath(code)))
    try:
        names = runpy.run_path(code, run_name=Path(code).stem)
    except Exception as error:
        raise InputError(f"--code: {code} does not import. {describe(error)}") from None
    return {name: value for name, value in names.items() if callable(value)}


def _flavors(folder: Path) -> dict[str, Any]:
    from mlflow.models import Model

    try:
        return dict(Model.load(str(folder / MLMODEL)).flavors)
    except Exception as error:
        raise InputError(f"The model's {MLMODEL} file is not valid: {describe(error)}") from None


def input_layout(model: keras.Model) -> Any:
    """Symbolic tensors, nested as the model takes them. A subclassed model recorded only shapes."""
    graph = graph_of(model)
    if isinstance(graph, keras.Function):
        return graph.input
    shapes = (model.get_build_config() or {}).get("input_shape")

    def tensor(shape: Sequence[int | None], name: str) -> Any:
        return keras.KerasTensor((None, *shape[1:]), name=name.replace("/", "_"))

    if isinstance(shapes, dict):
        return {name: tensor(shape, name) for name, shape in shapes.items()}
    if shapes and isinstance(shapes[0], list | tuple):
        return [tensor(shape, f"input_{index}") for index, shape in enumerate(shapes)]
    return tensor(shapes, "input") if shapes else None
