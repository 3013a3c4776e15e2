"""Reads a pickle as a description of what it would do. Nothing that it names is imported, called or changed."""

import pickletools
import warnings
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

_MOST_BYTES = 16 << 20
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERAL_ENDINGS = ("INT", "INT1", "INT2", "LONG", "LONG1", "FLOAT", "STRING", "UNICODE", "BYTES")


class PickleRefused(ValueError):
    """The message continues a sentence that starts with the pickle."""


@dataclass(frozen=True)
class Name:
    """Stands in for a class or a function."""

    path: str


@dataclass(eq=False, repr=False)
class Call:
    """Stands in for what calling `function` would give."""

    function: str
    arguments: tuple[Any, ...]
    state: Any = None
    items: dict[str, Any] = field(default_factory=dict)


def describe(data: bytes, allowed: Container[str]) -> Any:
    """Plain values, with `Name` and `Call` for the rest. `allowed` has the names, as `module.name`, that may occur."""
    if len(data) > _MOST_BYTES:
        raise PickleRefused(f"has {len(data):,} bytes, and the limit is {_MOST_BYTES >> 20} MiB")
    machine = _Machine(allowed)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of bad escapes in text.
            for opcode, argument, _ in pickletools.genops(data):
                machine.step(opcode.name, argument)
        return machine.stack.pop()
    except PickleRefused:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        raise PickleRefused("is damaged") from None


class _Machine:
    """The part of the pickle machine that builds lists, dicts and plain objects."""

    def __init__(self, allowed: Container[str]) -> None:
        self.stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._allowed = allowed

    def step(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._below_marks.append(self.stack)
                self.stack = []
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = self.stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "APPEND" | "APPENDS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                self.stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                pairs = _paired(self._pop(2) if opcode == "SETITEM" else self._pop_to_mark())
                (self.stack[-1].items if isinstance(self.stack[-1], Call) else self.stack[-1]).update(pairs)
            case "BUILD":
                [state] = self._pop(1)
                self.stack[-1].state = state  # Only a `Call` takes it.
            case _:
                value = self._value(opcode, argument)
                self.stack.append(value)

    def _value(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "GLOBAL" | "STACK_GLOBAL":
                path = ".".join(argument.split(" ", 1) if opcode == "GLOBAL" else self._pop(2))
                if path not in self._allowed:
                    raise PickleRefused(f"names {path[:200]!r}, which is not on the allow-list")
                return Name(path)
            case "REDUCE" | "NEWOBJ":
                function, arguments = self._pop(2)
                if not isinstance(arguments, tuple):
                    raise TypeError
                return Call(function.path, arguments)
            case "TUPLE":
                return tuple(self._pop_to_mark())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(int(opcode[-1])))
            case "LIST" | "EMPTY_LIST":
                return self._pop_to_mark() if opcode == "LIST" else []
            case "DICT" | "EMPTY_DICT":
                return _paired(self._pop_to_mark()) if opcode == "DICT" else {}
            case _ if opcode in _CONSTANTS:
                return _CONSTANTS[opcode]
            case _ if opcode.endswith(_LITERAL_ENDINGS):
                return argument
        if opcode == "INST":
            self._value("GLOBAL", argument)
        raise PickleRefused(f"uses the instruction {opcode}, which is not on the allow-list")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._below_marks.pop()
        return items


def _paired(items: list[Any]) -> dict[str, Any]:
    # Hashing a deeply nested tuple overflows the C stack, so keys are text alone.
    if not all(isinstance(key, str) for key in items[::2]):
        raise TypeError
    return dict(zip(items[::2], items[1::2], strict=True))
