"""YAML as people type it, within limits, with the line of every key."""

import codecs
import re
from functools import lru_cache
from typing import Any

import yaml

from trimtab.errors import InputError
from trimtab.spec.yaml_values import BOOL, KeyPath, meant

MAX_BYTES = 2 << 20
MAX_DEPTH = 50

_LINE_START = re.compile(r"(?m)^[ \xa0]*(?:-[ \xa0]+)?(?:[\w.-]+\xa0*:[ \xa0]*)?")
_TABS_AS_SPACES = re.compile(r"(?m)(?<=[:,-]) *\t[ \t]*|[ \t]+(?=#|\r?$)")
_ADVICE = {
    "found character '\\t'": "Indent with spaces, not tabs.",
    "found character '`'": "Remove the code fence, or put the value in quotes.",
    "found character": "Put the value in quotes.",
    "expected alphabetic or numeric": "Put a value that starts with * or & in quotes.",
    "found unknown escape": "Put a value with backslashes, such as a Windows path, in single quotes.",
    "expected escape sequence": "Put a value with backslashes, such as a Windows path, in single quotes.",
    "but found another document": "Keep one pipeline in a file.",
    "": "Check the keys, the indentation (spaces, not tabs) and the quotes.",
}


class _Refusal(yaml.MarkedYAMLError):
    """Its problem includes the way out."""


class _Loader(yaml.SafeLoader):
    """Reads `1e-3` as a number, keeps `no` and `on` as text (they name columns), and refuses what is too large."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._extents: dict[int, tuple[int, int]] = {}
        """Each finished node's size and depth, with its aliases written out."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)  # type: ignore[no-untyped-call]
        too_deep = _Refusal(problem=f"it is nested over {MAX_DEPTH} levels deep. Flatten it", problem_mark=mark)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise too_deep
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._extents[id(node)] = self._extent(node)
        if id(node) not in self._extents:
            raise _Refusal(problem="an alias stands inside its own anchor. Write the value out", problem_mark=mark)
        size, depth = self._extents[id(node)]
        if depth > MAX_DEPTH:
            raise too_deep
        if size > MAX_BYTES:
            problem = f"with its aliases written out, it is over {MAX_BYTES >> 20} MiB. Repeat less"
            raise _Refusal(problem=problem, problem_mark=mark)
        return node

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 1, 1
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            children = [child for pair in node.value for child in pair]
        extents = [self._extents[id(child)] for child in children]
        # An empty list costs far more to build than its two characters.
        return 8 + sum(size for size, _ in extents), 1 + max((depth for _, depth in extents), default=0)


_Loader.yaml_implicit_resolvers = {
    first: [entry for entry in entries if entry[0] not in (BOOL, "tag:yaml.org,2002:value")]
    for first, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(BOOL, re.compile(r"^(?:true|True|TRUE|false|False|FALSE)$"), list("tTfF"))
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(?:\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def parse(text: str | bytes, place: str, key: str = "") -> Any:
    """`key` is the dotted key that the text is the value of."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{place} is over {MAX_BYTES >> 20} MiB, the most for a pipeline file. Is it the right file?")
    try:
        node = _composed(text)
        return node and _Loader("").construct_document(meant(node, tuple(filter(None, key.split(".")))))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = next(advice for start, advice in _ADVICE.items() if str(error.problem).startswith(start))
        raise InputError(
            f"{place}{line}: {error.problem}.{'' if isinstance(error, _Refusal) else f' {advice}'}"
        ) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{place} is not YAML in UTF-8: {str(error).splitlines()[0]}.") from None
    except (ValueError, LookupError, AttributeError) as error:  # PyYAML's constructors check little.
        raise InputError(f"{place} has a date or number that cannot be read: {error}. Put it in quotes.") from None


def line_of(text: str | bytes, path: KeyPath) -> int | None:
    """The line of the deepest key on `path` that the text has."""
    node, line = _composed(text), None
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


@lru_cache(maxsize=1)
def _composed(content: str | bytes) -> yaml.Node | None:
    text = _decoded(content) if isinstance(content, bytes) else content
    # Text copied from a web page has no-break spaces, which YAML would take for part of a key.
    text = _LINE_START.sub(lambda start: start[0].replace("\xa0", " "), text) if "\xa0" in text else text
    try:
        node: yaml.Node | None = yaml.compose(text, _Loader)
    except yaml.scanner.ScannerError as error:
        if "'\\t'" not in str(error.problem):
            raise
        # YAML allows a tab between the parts of a line, and PyYAML does not.
        node = yaml.compose(_TABS_AS_SPACES.sub(lambda tabs: tabs[0].replace("\t", " "), text), _Loader)
    return node


def _decoded(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-32" if content.startswith(codecs.BOM_UTF32_LE) else "utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("windows-1252")


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in lines:
                problem = f"'{key.value}' is given twice, first in line {lines[key.value]}. Keep one"
                raise _Refusal(problem=problem, problem_mark=key.start_mark)
            lines[key.value] = key.start_mark.line + 1
