"""YAML 1.2, read with the pipeline file's schema: `010` is ten epochs, but the column named 010.

`1:30` is text, or 90 in a setting that counts seconds. In `source.params`, a source's `options` and `spark.conf`, `010`
stays text.
"""

import re
import types
import typing
from functools import cache, lru_cache
from typing import Any

from pydantic import JsonValue
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from trimtab.errors import InputError
from trimtab.spec.encodings import encoding_of
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.section import Section

KeyPath = tuple[str | int, ...]

MAX_BYTES = 2 << 20
MAX_DEPTH = 50

_FOR_SPARK = re.compile(r"source\.(.*\.)?options\.|spark\.conf\.")
_FOR_BUILDER = re.compile(r"models\.\d+\.(params|grid|random)\.")
_CURLY_QUOTED = re.compile("[\u201c\u201d\u201e](.*)[\u201c\u201d]|[\u2018\u2019\u201a](.*)[\u2018\u2019]", re.DOTALL)
# Text from a web page has no-break spaces around its keys, and the parser takes no tab after a key or a value.
_GAPS = re.compile(r"(?m)(?<![ \t])[ \t]+(?=#|\r?$)|^[ \xa0]*(?:-[ \t\xa0]+)?(?:[\w.-]+\xa0*:[ \t\xa0]*)?")
_ADVICE = {
    "found character '\\t'": "Indent with spaces, not tabs.",
    "found character '`'": "Remove the code fence, or put the value in quotes.",
    "found character": "Put the value in quotes.",
    "expected alphabetic or numeric": "Put a value that starts with * or & in quotes.",
    "found unknown escape": "Put a value with backslashes, such as a Windows path, in single quotes.",
    "expected escape sequence": "Put a value with backslashes, such as a Windows path, in single quotes.",
    "but found another document": "Keep one pipeline in a file.",
    "found the key": "Keep one.",
    "": "Check the keys, the indentation (spaces, not tabs) and the quotes.",
}


def parse(text: str | bytes, place: str, key: str = "") -> Any:
    """The value of a document. `key` is the dotted key that the text is the value of."""

    @cache
    def size(part: Any) -> int:
        if isinstance(part, ScalarNode):
            return len(part.value) + 1
        return 4 + sum(map(size, part if isinstance(part, tuple) else part.value))

    if len(text) > MAX_BYTES:
        raise InputError(f"{place} is over {MAX_BYTES >> 20} MiB, the most for a pipeline file. Is it the right file?")
    try:
        node = _composed(text)
        if node and size(node) > MAX_BYTES:
            raise InputError(f"{place}: with its aliases written out, it is over {MAX_BYTES >> 20} MiB. Repeat less.")
        return node and _value(node, tuple(filter(None, key.split("."))))
    except (RecursionError, MarkedYAMLError) as error:
        if isinstance(error, RecursionError) or str(error.problem).startswith("maximum depth"):
            problem = f"is nested over {MAX_DEPTH} levels deep, or an alias stands inside its own anchor"
            raise InputError(f"{place} {problem}. Flatten it.") from None
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = next(advice for start, advice in _ADVICE.items() if str(error.problem).startswith(start))
        raise InputError(f"{place}{line}: {error.problem}. {advice}") from None
    except UnicodeError:  # Its bytes may be a password's.
        raise InputError(f"{place} is not in UTF-8, UTF-16 or Windows-1252 throughout. Save it as UTF-8.") from None
    except YAMLError as error:
        raise InputError(f"{place} is not YAML: {str(error).splitlines()[0]}.") from None
    except (ValueError, LookupError, TypeError, AssertionError) as error:  # The library's constructors check little.
        raise InputError(f"{place} has a key, date or number that cannot be read: {error}. Put it in quotes.") from None


def line_of(text: str | bytes, path: KeyPath) -> int | None:
    """The line of the deepest key on `path` that the text has."""
    node, line = _composed(text), None
    for part in path:
        found = []
        if isinstance(node, MappingNode):
            found = [(key, value) for key, value in node.value if key.value == str(part)]
        elif isinstance(node, SequenceNode) and isinstance(part, int):
            found = [(item, item) for item in node.value[part : part + 1]]
        if not found:
            break
        marked, node = found[0]
        line = marked.start_mark.line + 1
    return line


@lru_cache(maxsize=1)
def _composed(content: str | bytes) -> Any:
    text = content.decode(encoding_of(content)) if isinstance(content, bytes) else content
    reader = YAML(typ="safe", pure=True)
    reader.max_depth = MAX_DEPTH
    return reader.compose(_GAPS.sub(lambda gap: re.sub("[\t\xa0]", " ", gap[0]), text))


def _value(node: Node, path: KeyPath) -> Any:
    """An alias is read anew in each place, since it may mean another thing there."""
    if len(path) > MAX_DEPTH:
        raise RecursionError
    if isinstance(node, SequenceNode):
        return [_value(item, (*path, index)) for index, item in enumerate(node.value)]
    if isinstance(node, ScalarNode):
        is_item = bool(path) and isinstance(path[-1], int)
        is_text = _types_at(path) - {types.NoneType} == {str} or (is_item and path[:-1] == ("features",))
        return _scalar(node, path, is_text and (not str(node.tag).endswith(":null") or (is_item and bool(node.value))))
    merged: dict[Any, Any] = {}
    own: dict[Any, Any] = {}
    has_names = bool(_types_at(path) - {Any, JsonValue})
    for key, value in node.value:
        if key.tag.endswith(":merge"):
            for part in value.value if isinstance(value, SequenceNode) else [value]:
                merged = _value(part, path) | merged
            continue
        name = _scalar(key, (), has_names and not (key.tag.endswith(":bool") and path == ("class_weight",)))
        if name in own:
            raise MarkedYAMLError(problem=f"found the key '{name}' twice", problem_mark=key.start_mark)
        own[name] = _value(value, (*path, key.value))
    return merged | own


def _scalar(node: Any, path: KeyPath, is_text: bool) -> Any:
    text, key = node.value, ".".join(map(str, path))
    for_spark = bool(_FOR_SPARK.match(key))
    is_code = re.fullmatch(r"[-+]?0[0-9_]+", text) and (for_spark or key.startswith("source.params."))
    if not node.style:
        if quoted := _CURLY_QUOTED.fullmatch(text):
            return quoted[1] or quoted[2] or ""
        if is_text or is_code or text == "=" or (for_spark and text and node.tag.endswith(":null")):
            return text
        if key.endswith("seconds") and re.fullmatch(r"\d+(:\d\d?)+", text):
            return sum(int(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))
        if text.lower() in ("yes", "no", "on", "off") and (for_spark or _FOR_BUILDER.match(key)):
            return text.lower() in ("yes", "on")  # These go on untyped, where the text `no` would be true.
    return YAML(typ="safe", pure=True).constructor.construct_object(node)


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
