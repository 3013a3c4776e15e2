"""YAML as people type it, with the line of every key."""

import re
from typing import Any

import yaml

from trimtab.errors import InputError

KeyPath = tuple[str | int, ...]

_BOOL = "tag:yaml.org,2002:bool"
_UNTYPED = re.compile(r"models(\.\d+)?\.(params|grid)\.|source\.(.*\.)?options\.|spark\.conf\.")


class _Loader(yaml.SafeLoader):
    """Reads `1e-3` as a number, keeps `no` and `on` as text (they name columns), and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {
    first: [entry for entry in entries if entry[0] != _BOOL]
    for first, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(_BOOL, re.compile(r"^(?:true|True|TRUE|false|False|FALSE)$"), list("tTfF"))
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(?:\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def parse(text: str | bytes, place: str, key: str = "") -> Any:
    """`key` is the dotted key that the text is the value of."""
    try:
        node = yaml.compose(text, _Loader)
        _mark_switches(node, key, set())
        return node and _Loader("").construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{place}{line}: {error.problem}. Check the keys, the indentation (spaces, not tabs) and the quotes."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{place} is not YAML in UTF-8: {str(error).splitlines()[0]}.") from None


def _mark_switches(node: yaml.Node | None, key: str, seen: set[int]) -> None:
    """Where values go on to a builder or to Spark untyped, a bare `no` must be false, and not text that is true."""
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            _mark_switches(value, f"{key}.{name.value}".lstrip("."), seen)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _mark_switches(item, key, seen)
    elif isinstance(node, yaml.ScalarNode) and not node.style and _UNTYPED.match(key):
        node.tag = _BOOL if node.value.lower() in ("yes", "no", "on", "off") else node.tag


def line_of(text: str | bytes, path: KeyPath) -> int | None:
    """The line of the deepest key on `path` that the text has."""
    node, line = yaml.compose(text, _Loader), None
    for part in path:
        if isinstance(node, yaml.MappingNode):
            found = [(key, value) for key, value in node.value if key.value == str(part)]
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            found = [(item, item) for item in node.value[part : part + 1]]
        else:
            found = []
        if not found:
            break
        marked, node = found[0]
        line = marked.start_mark.line + 1
    return line
