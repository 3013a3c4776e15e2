"""Reads a pipeline file, applies overrides, and words its mistakes."""

import copy
import os
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from trimtab.errors import InputError, suggest
from trimtab.spec import yaml_text
from trimtab.spec.pipeline import Pipeline, Prediction
from trimtab.spec.secrets import is_secret
from trimtab.spec.section import DURATION_EXAMPLES, Section
from trimtab.spec.yaml_text import KeyPath

_Loaded = TypeVar("_Loaded", bound=Section)

# Keys of these mappings hold dots themselves, so the rest of a dotted key is one name.
_FLAT_MAPPINGS = ("spark.conf.", "source.options.")
_MEMBERS = ("bool", "int", "float", "str", "datetime", "date")
_WORDED_MEMBER = r"constrained-\w+|(literal|list|dict|function-\w+|json-or-python|nullable|union)\[.*\]"
_EXAMPLES: dict[str | int, str] = {"schedule": '"0 3 * * *" or @daily', "window": DURATION_EXAMPLES}


def load_pipeline(
    file: str | os.PathLike[str] | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> Pipeline:
    """`overrides` maps dotted keys (`train.epochs`, `models.0.params.units`) to values; mappings are merged."""
    if isinstance(file, Mapping):
        return pipeline_of(file, "The pipeline", overrides)
    if not isinstance(file, str | os.PathLike):
        raise InputError(
            f"The pipeline is a {type(file).__name__}. Pass the path of a pipeline file, or a mapping with its keys. "
            "To train on a frame, call trimtab.fit(frame, model, label=..., task=...)."
        )
    path = Path(file)
    try:
        with path.open("rb") as stream:
            text = stream.read(yaml_text.MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the pipeline file {path}: {error.strerror}. Check the path, or start with `trimtab init DIR`."
        ) from None
    document = yaml_text.parse(text, str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} must be a mapping with at least name, source, label and task.")

    def place_of(keys: KeyPath, is_overridden: bool) -> str:
        if is_overridden:
            return f"{path} (overridden)"
        return f"{path}, line {line}" if (line := yaml_text.line_of(text, keys)) else str(path)

    return _validated(Pipeline, document, overrides or {}, place_of).located(path.absolute().parent)


def pipeline_of(settings: Mapping[str, Any], place: str, overrides: Mapping[str, Any] | None = None) -> Pipeline:
    """The pipeline of a file in the working folder that holds `settings`. A message about them starts with `place`."""
    return _validated(Pipeline, as_written(settings), overrides or {}, lambda *_: place)


def as_written(value: Any) -> Any:
    """Returns a copy of Python's values in the types that YAML has: a path as text, a tuple or an array as a list."""
    if isinstance(value, Mapping):
        return {as_written(key): as_written(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_written(item) for item in value]
    if callable(getattr(type(value), "tolist", None)):  # NumPy's numbers and arrays, and a pandas frame's `columns`.
        return as_written(value.tolist())
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def load_prediction(source: Mapping[str, str], overrides: Mapping[str, Any]) -> Prediction:
    """`source` has the key `path` or `table`."""
    for key in overrides:
        if key.partition(".")[0] not in ("source", "spark", "tracking") or key.startswith("source.test"):
            raise InputError(f"--set {key} has no effect on predict. It takes keys of source, spark and tracking.")
    return _validated(
        Prediction, {"source": dict(source)}, overrides, lambda _, is_set: "--set" if is_set else "predict"
    )


def _validated(
    model: type[_Loaded],
    document: dict[str, Any],
    overrides: Mapping[str, Any],
    place_of: Callable[[KeyPath, bool], str],
) -> _Loaded:
    for key, value in overrides.items():
        _override(document, key, copy.deepcopy(value))
    try:
        return model.model_validate(document)
    except ValidationError as error:
        mistakes: dict[KeyPath, str] = {}
        for detail in error.errors():
            keys = _keys(detail["loc"])
            place = place_of(keys, any(_overlap(_dotted(keys), key) for key in overrides))
            if keys in mistakes and keys != detail["loc"] and detail["type"] == "literal_error":
                mistakes[keys] += f" It can also be {detail['ctx']['expected']}."
            mistakes.setdefault(keys or (detail["msg"],), f"{place}: {_explain(detail, keys)}")
        raise InputError("\n".join(mistakes.values())) from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turns `--set KEY=VALUE` arguments into overrides."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key:
            raise InputError(f"--set {assignment}: write KEY=VALUE, for example --set train.epochs=10.")
        overrides[key] = yaml_text.parse(value, f"--set {key}", key)
    return overrides


def section_in(annotation: Any) -> type[Section] | None:
    """The section that a field's type holds, directly or inside a list, mapping or union."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(section_in, typing.get_args(annotation))), None)


def _override(document: dict[str, Any], key: str, value: Any) -> None:
    flat = next((prefix for prefix in _FLAT_MAPPINGS if key.startswith(prefix)), None)
    parts = [*flat.split(".")[:-1], key.removeprefix(flat)] if flat else key.split(".")
    if isinstance(document.get("source"), str):
        document["source"] = {"path": document["source"]}
    if parts[0] == "models" and "models" not in document:
        document["models"] = [model.model_dump() for model in Pipeline.model_fields["models"].default]
    node: Any = document
    for depth, part in enumerate(parts):
        index: str | int = part
        if isinstance(node, list) and part.isdigit() and int(part) < len(node):
            index = int(part)
        elif isinstance(node, dict):
            node.setdefault(part, None)
        else:
            holds = f"a list of {len(node)}, counted from 0" if isinstance(node, list) else "a single value"
            raise InputError(f"Cannot set {key}: {'.'.join(parts[:depth])} is {holds}. Set it as a whole.")
        if depth == len(parts) - 1:
            node[index] = _merged(node[index], value)
        else:
            node[index] = {} if node[index] is None else copy.copy(node[index])  # YAML anchors share objects.
            node = node[index]


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict) and new:
        return {**old, **{key: _merged(old.get(key), value) for key, value in new.items()}}
    return os.fspath(new) if isinstance(new, os.PathLike) else new


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _dotted(keys: KeyPath) -> str:
    return ".".join(map(str, keys))


def _keys(location: KeyPath) -> KeyPath:
    """An error's location without the names of union members that pydantic appends to it."""
    for depth, part in enumerate(location):
        if (depth > 1 and part in _MEMBERS) or (depth and re.fullmatch(_WORDED_MEMBER, str(part))):
            return location[:depth]
    return location


def _section_at(keys: KeyPath) -> type[Section]:
    section: type[Section] = Pipeline
    for key in keys:
        field = section.model_fields.get(str(key))
        section = (field and section_in(field.annotation)) or section
    return section


def _explain(detail: ErrorDetails, keys: KeyPath) -> str:
    name = _dotted(keys)
    match detail["type"]:
        case "extra_forbidden":
            return f"unknown key '{name}'. {suggest(str(keys[-1]), _section_at(keys[:-1]).model_fields)}"
        case "missing":
            return f"'{name}' is required. Add it."
        case "value_error":
            return f"{name}{': ' if name else ''}{detail['ctx']['error']}."
        case "model_type":
            advice = f"It should be a mapping with keys from: {', '.join(_section_at(keys).model_fields)}"
        case "string_pattern_mismatch" if keys[-1] == "name":
            advice = "Use letters, digits, '-', '_' and '.', and start with a letter or digit"
        case "string_pattern_mismatch" if keys[-1] in _EXAMPLES:
            advice = f"Write it like {_EXAMPLES[keys[-1]]}"
        case _:
            advice = detail["msg"].replace("Input should", "It should")
    hidden = is_secret(name) or isinstance(detail["input"], dict | list) or hasattr(detail["input"], "columns")
    return f"{name} is {'not valid' if hidden else repr(detail['input'])}. {advice}."
