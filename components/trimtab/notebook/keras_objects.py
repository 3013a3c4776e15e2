"""A live Keras model as a file, with the classes and functions that loading it needs. Keras is the caller's import."""

import copy
import json
import sys
import tempfile
import types
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trimtab.errors import InputError, brief

_AS_A_FUNCTION = "Pass a function that builds and compiles it"
_NOT_SAVED = ("trimtab_callbacks", "to_prediction")


def is_model(value: Any) -> bool:
    return "keras" in sys.modules and isinstance(value, sys.modules["keras"].Model)


def is_saveable(value: Any) -> bool:
    """True for what Keras pickles by its configuration: models, layers, losses, metrics and optimizers."""
    return any(kind.__name__ == "KerasSaveable" for kind in type(value).__mro__)


def is_stateful(value: Any) -> bool:
    """True for what may be a part of a model: a saveable object or a variable."""
    return is_saveable(value) or ("keras" in sys.modules and isinstance(value, sys.modules["keras"].Variable))


def saved_weights(model: Any) -> bytes:
    """Returns the content of a `.weights.h5` file."""
    _check_built(model)
    with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
        model.save_weights(file := Path(scratch, "model.weights.h5"))
        return file.read_bytes()


def _check_built(model: Any) -> None:
    if not model.built:
        raise InputError("it does not know its inputs yet. Start it with keras.Input, or call it once on a batch.")


def saved(model: Any) -> tuple[bytes, dict[str, Any]]:
    """Returns the content of a `.keras` file, and the `custom_objects` that it loads with."""
    if getattr(model, "optimizer", None) is None:
        raise InputError("it is not compiled. Call model.compile(optimizer, loss) first.")
    _check_built(model)
    with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch, warnings.catch_warnings(action="ignore"):
        file = Path(scratch, "model.keras")
        try:
            with named_apart(model) as objects:
                model.save(file)
            with zipfile.ZipFile(file) as archive:
                config = archive.read("config.json").decode()
            if objects := {name: one for name, one in objects.items() if json.dumps(name) in config}:
                sys.modules["keras"].saving.load_model(file, objects, safe_mode=False)
        except InputError:
            raise
        except Exception as error:
            while error.__context__ and not error.__suppress_context__:  # Keras quotes the whole model at each level.
                error = error.__context__  # type: ignore[assignment]
            raise InputError(
                f"Keras cannot save it and load it again ({brief(error, 300)}). {_AS_A_FUNCTION}, or give its own "
                "classes a get_config."
            ) from None
        return file.read_bytes(), objects


def unsaved_attributes(value: Any) -> dict[str, Any]:
    """Returns what was set on a model for Trimtab to read, and is in no `.keras` file."""
    found = {name: vars(value)[name] for name in _NOT_SAVED if is_model(value) and name in vars(value)}
    if "trimtab_callbacks" in found:
        found["trimtab_callbacks"] = _detached(found["trimtab_callbacks"])
    return found


def _detached(callbacks: Any) -> list[Any]:
    """The callbacks, or copies of them without the model that an earlier `fit` left in them."""
    kind = sys.modules["keras"].callbacks.Callback
    if not isinstance(callbacks, list | tuple) or not all(isinstance(one, kind) for one in callbacks):
        raise InputError("its trimtab_callbacks must be a list of keras.callbacks.Callback.")
    detached = list(callbacks)
    for index, callback in enumerate(callbacks):
        if getattr(callback, "model", None) is not None:
            detached[index] = copy.copy(callback)
            detached[index].set_model(None)
    return detached


def custom_objects(root: Any) -> list[Any]:
    """The classes and functions, at any depth of a Keras object, that are not Keras's own. Callbacks do not count."""
    found: dict[int, Any] = {}
    seen, waiting = set(), [root]
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, sys.modules["keras"].callbacks.Callback):
            continue
        seen.add(id(value))
        if isinstance(value, dict | list | tuple | set):
            waiting += value.values() if isinstance(value, dict) else value
        elif isinstance(value, types.FunctionType):
            if not _is_keras(value.__globals__.get("__name__", "")):
                found[id(value)] = value
        elif hasattr(type(value), "get_config") or _is_keras(type(value).__module__):
            if not _is_keras(type(value).__module__):
                found[id(type(value))] = type(value)
            waiting += (one for name, one in getattr(value, "__dict__", {}).items() if name not in _NOT_SAVED)
    return list(found.values())


@contextmanager
def named_apart(root: Any) -> Iterator[dict[str, Any]]:
    """Gives `custom_objects` by the names that Keras saves them under meanwhile.

    Keras would save a lambda without the names that it uses, and take two functions of one name for the same.
    """
    name_of, renamed = sys.modules["keras"].saving.get_registered_name, []
    objects: dict[str, Any] = {}
    try:
        for one in custom_objects(root):
            if not isinstance(one, type) and (one.__name__ == "<lambda>" or name_of(one) in objects):
                renamed.append((one, one.__name__))
                one.__name__ = f"{one.__name__.strip('<>')}_{len(objects)}"
            if objects.setdefault(name_of(one), one) is not one:
                raise InputError(
                    f"it has two classes or functions named '{one.__name__}', as after a cell was run again. "
                    "Build it anew."
                )
        yield objects
    finally:
        for one, name in renamed:
            one.__name__ = name


def _is_keras(module: str) -> bool:
    return module.partition(".")[0] == "keras"
