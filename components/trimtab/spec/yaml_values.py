"""What a bare YAML value means in its place: `010` is ten epochs, but the column named 010."""

import re
import types
import typing
from functools import lru_cache
from typing import Any

import yaml
from pydantic import JsonValue

from trimtab.spec.pipeline import Pipeline
from trimtab.spec.section import Section

KeyPath = tuple[str | int, ...]

BOOL, _INT, _NULL, _TEXT, _MERGE = (f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "null", "str", "merge"))
_FOR_SPARK = re.compile(r"source\.(.*\.)?options\.|spark\.conf\.")
_FOR_BUILDER = re.compile(r"models\.\d+\.(params|grid|random)\.")
_CURLY_QUOTED = re.compile("[\u201c\u201d\u201e](.*)[\u201c\u201d]|[\u2018\u2019\u201a](.*)[\u2018\u2019]", re.DOTALL)


def meant(node: yaml.Node, path: KeyPath) -> yaml.Node:
    """A copy with the tags that the pipeline file's schema calls for. An alias may mean another thing in each place."""
    if isinstance(node, yaml.MappingNode):
        is_typed, pairs = bool(_types_at(path) - {Any, JsonValue}), []
        for key, value in node.value:
            if key.tag == _MERGE:
                parts = value.value if isinstance(value, yaml.SequenceNode) else [value]
                value = yaml.SequenceNode("tag:yaml.org,2002:seq", [meant(part, path) for part in parts])
            elif isinstance(key, yaml.ScalarNode):
                key = _scalar(key, (), is_text=is_typed and (key.tag != BOOL or path != ("class_weight",)))
                value = meant(value, (*path, key.value))
            pairs.append((key, value))
        return yaml.MappingNode(node.tag, pairs, node.start_mark, node.end_mark)
    if isinstance(node, yaml.SequenceNode):
        items = [meant(item, (*path, index)) for index, item in enumerate(node.value)]
        return yaml.SequenceNode(node.tag, items, node.start_mark, node.end_mark)
    is_item = bool(path) and isinstance(path[-1], int)
    is_text = _types_at(path) - {types.NoneType} == {str} or (is_item and path[:-1] == ("features",))
    return _scalar(node, path, is_text and (node.tag != _NULL or (is_item and bool(node.value))))


def _scalar(node: Any, path: KeyPath, is_text: bool) -> yaml.Node:
    tag, value, key = node.tag, node.value, ".".join(map(str, path))
    for_spark = bool(_FOR_SPARK.match(key))
    if node.style:
        pass
    elif quoted := _CURLY_QUOTED.fullmatch(value):
        tag, value = _TEXT, quoted[1] or quoted[2] or ""
    elif is_text or (for_spark and tag == _NULL and value):
        tag = _TEXT
    elif re.fullmatch(r"[-+]?0[0-9_]+", value):  # YAML 1.1 would read it as octal.
        tag, value = (_TEXT, value) if for_spark or key.startswith("source.params.") else (_INT, _decimal(value))
    elif re.fullmatch(r"[-+]?[\d_]+(:\d\d?)+(\.\d*)?", value) and not key.endswith("seconds"):  # And this in base 60.
        tag = _TEXT
    elif value.lower() in ("yes", "no", "on", "off") and (for_spark or _FOR_BUILDER.match(key)):
        tag = BOOL  # These go on untyped, where the text `no` would be true.
    return yaml.ScalarNode(tag, value, node.start_mark, node.end_mark)


def _decimal(digits: str) -> str:
    return str(int(digits.replace("_", "")))


@lru_cache(maxsize=256)
def _types_at(path: KeyPath) -> frozenset[Any]:
    """The types that the schema allows there; none where it does not know the place."""
    if not path:
        return frozenset([Pipeline])
    found: set[Any] = set()
    for parent in _types_at(path[:-1]):
        if isinstance(parent, type) and issubclass(parent, Section):
            field = parent.model_fields.get(str(path[-1]))
            found |= _members(field.annotation) if field else set()
        elif typing.get_origin(parent) in (dict, list):
            found |= _members(typing.get_args(parent)[-1])
    return frozenset(found)


def _members(annotation: Any) -> set[Any]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return {member for argument in arguments for member in _members(argument)}
    return _members(arguments[0]) if origin is typing.Annotated else {annotation}
