"""Pickles a cell's objects for other processes, and refuses what must not be published with a model."""

import builtins
import dis
import io
import operator
import os
import sys
import types
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from trimtab.dataset.pandas_frames import is_pandas
from trimtab.errors import InputError, brief
from trimtab.notebook.keras_objects import is_model, is_saveable, is_stateful, named_apart, unsaved_attributes
from trimtab.notebook.model_parts import Lookup, lookups_among, unsaved_flags
from trimtab.spec.secrets import credential_keys
from trimtab.store.builder_code import module_files


@dataclass(frozen=True)
class Pickled:
    data: bytes
    modules: frozenset[str]
    """Those that it imports, when it loads or when its functions run."""
    has_code: bool
    """It holds bytecode, which only the same minor release of Python runs."""


def pickled(value: Any, labels: Collection[str]) -> Pickled:
    """`labels` are the label columns, by which a table of training rows is known."""
    used = keras_objects_in(value, labels)
    lookups = lookups_among(used, lambda one: keras_objects_in(one, labels)) if len(used) > 1 else {}
    pickler = _Pickler(buffer := io.BytesIO(), labels, lookups)
    _dump(pickler, value)
    return Pickled(buffer.getvalue(), frozenset(pickler.modules), pickler.has_code)


def keras_objects_in(value: Any, labels: Collection[str]) -> list[Any]:
    """The models, layers, optimizers and variables that the value uses, also through a model's callbacks."""
    _dump(finder := _Finder(labels), value)
    return finder.found


def _dump(pickler: "_Pickler", value: Any) -> None:
    with pickler.stack:
        try:
            pickler.dump(value)
        except InputError:
            raise
        except Exception as error:
            culprit = next((name for name, used in pickler.used.items() if not _can_pickle(used)), None)
            what = f"it uses '{culprit}', which" if culprit else "it uses an object that"
            raise InputError(
                f"{what} cannot be sent to the workers ({brief(error, 200)}). Make that object inside the function."
            ) from None


def is_installed(module: str) -> bool:
    """False for the notebook itself, and for whatever else only this process is sure to find."""
    top = module.partition(".")[0]
    if top == "trimtab" or top in sys.stdlib_module_names:
        return True
    found = sys.modules.get(top) if top != "__main__" else None
    places = [getattr(found, "__file__", None) or "", *getattr(found, "__path__", [])]
    return any({"site-packages", "dist-packages"} & set(Path(place).parts) for place in places)


def can_import(module: str) -> bool:
    """A module in the working folder travels with a builder, as one beside a pipeline file does."""
    return is_installed(module) or (module != "__main__" and bool(module_files(module, Path.cwd())))


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def names_used(function: types.FunctionType) -> dict[str, Any]:
    """The value of each name that the function takes from around it: closed over, global or built in."""
    around = {**vars(builtins), **function.__globals__}
    found = {name: around[name] for name in _operands(function, "LOAD_GLOBAL", "LOAD_NAME") if name in around}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    return {name: value for name, value in found.items() if name not in ("__class__", "__name__")}


def _operands(function: types.FunctionType, *operations: str) -> list[str]:
    steps = (step for code in codes_in(function.__code__) for step in dis.get_instructions(code))
    return [step.argval for step in steps if step.opname in operations]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, labels: Collection[str], lookups: Mapping[int, Lookup]) -> None:
        super().__init__(file)
        self.used: dict[str, Any] = {}
        self.modules: set[str] = set()
        self.has_code = False
        self.stack = ExitStack()
        self._labels, self._lookups = set(labels), lookups

    def reducer_override(self, value: Any) -> Any:
        self._refuse_data(value)
        if isinstance(value, types.ModuleType):
            self._note(value.__name__, can_import(value.__name__))
        elif isinstance(value, types.FunctionType | type):
            self._note(value.__module__ or "__main__", is_installed(value.__module__ or "__main__"))
        elif isinstance(value, types.MethodType) and isinstance(value.__self__, type):
            if (
                getattr(value.__self__, value.__name__, None) == value
            ):  # cloudpickle would copy an installed one's code.
                return getattr, (value.__self__, value.__name__)
        elif is_stateful(value) and id(value) in self._lookups:
            return self._lookups[id(value)].__reduce__()
        elif is_saveable(value):
            return _reduced(value)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, types.FunctionType):
            self._check_function(value)
        return reduced

    def _note(self, module: str, is_imported: bool) -> None:
        if is_imported:
            self.modules.add(module)
            return
        self.has_code = True
        if module in sys.modules and module not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[module])
            self.stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[module])

    def _check_function(self, function: types.FunctionType) -> None:
        self.has_code = True
        self.modules.update(filter(None, _operands(function, "IMPORT_NAME")))
        self.used |= (used := names_used(function))
        code, defaults = function.__code__, function.__defaults__ or ()
        named = dict(zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False))
        refuse_secrets({**used, **named, **(function.__kwdefaults__ or {})})

    def _refuse_data(self, value: Any) -> None:
        kind = type(value)
        if value is os.environ:
            what, way = "the whole environment", "Write `import os`, and read `os.environ` inside the function"
        elif kind.__module__.startswith("pyspark.") and kind.__name__ in ("DataFrame", "SparkSession", "SparkContext"):
            what, way = f"a {kind.__name__} of Spark", "Work out what it needs from that beforehand"
        elif is_pandas(value) and self._labels & set(map(str, value.columns)):
            what, way = "a frame of labelled rows", "Work out what it needs from them beforehand, such as their mean"
        else:
            if type(value).__module__ == "functools":
                refuse_secrets(getattr(value, "keywords", {}))
            elif not isinstance(value, type) and not is_installed(kind.__module__):
                refuse_secrets(getattr(value, "__dict__", {}))
            return
        name = next((f"'{name}', " for name, used in self.used.items() if used is value), "")
        raise InputError(f"it uses {name}{what}. All that it uses goes to the workers and into the model. {way}.")


class _Finder(_Pickler):
    """Goes where pickling would, and notes each Keras object without saving it."""

    def __init__(self, labels: Collection[str]) -> None:
        super().__init__(io.BytesIO(), labels, {})
        self.found: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if not is_stateful(value):
            return super().reducer_override(value)
        self.found.append(value)
        return object, (), unsaved_attributes(value)


def _reduced(saveable: Any) -> tuple[Any, ...]:
    """Keras's own form holds only what a `.keras` file does."""
    with named_apart(saveable) as objects:
        rebuild, arguments = (_loader_among(), (objects, *saveable.__reduce__())) if objects else saveable.__reduce__()
    # Pickle sets a state of this form with `setattr`, once the model exists, so a callback may refer to the model.
    state = None, unsaved_attributes(saveable)
    flags = unsaved_flags(saveable) if is_model(saveable) else []
    return rebuild, arguments, Lookup(operator.getitem, [*flags, state], -1)  # The flags are set on the way to it.


def refuse_secrets(values: Mapping[str, Any]) -> None:
    if keys := credential_keys({name: value for name, value in values.items() if isinstance(value, str | dict)}):
        raise InputError(
            f"it uses '{keys[0]}', which holds a secret, and all that it uses is published with the model. "
            "Read it from an environment variable inside the function or, if it is no secret, rename it."
        )


def _loader_among() -> Any:
    def load(objects: dict[str, Any], rebuild: Any, arguments: Any) -> Any:
        """It is nested so that it is pickled whole: a model loads where Trimtab is not installed."""
        import keras

        with keras.saving.custom_object_scope(objects):
            return rebuild(*arguments)

    return load


def _can_pickle(value: Any) -> bool:
    """True for a function or a class, whose own names are looked at in their turn."""
    try:
        return isinstance(value, types.FunctionType | type) or bool(cloudpickle.dumps(value))
    except Exception:
        return False
