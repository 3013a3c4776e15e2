"""Writes a module that defines a cell's functions and classes again, with all that they use.

Values that are no literals, such as an array or a pretrained layer, go to the pickle. A decorated function, a
`functools.partial` and a class that was changed after its definition have no text that says all.
"""

import builtins
import sys
import types
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from trimtab.notebook.definitions import NoText, definition_of, is_literal
from trimtab.notebook.pickling import Pickled, can_import, is_installed, pickled

_LONGEST_LITERAL = 2000
_IMPORT_THEIR_PARTS = ("keras", "numpy", "tensorflow")


def cell_module(stem: str, objects: Mapping[str, Any], labels: Collection[str], ending: str = "") -> dict[str, bytes]:
    """Returns `STEM.py`, which binds each name of `objects` and runs `ending`, and any `STEM.pickle` that it reads.

    The module has the cells' own text wherever that says all: people can review it, any Python runs it, and TensorFlow
    needs it to trace an `if` on a tensor. Otherwise the objects are pickled whole.
    """
    whole = pickled(tuple(objects.values()), labels)
    try:
        return _Module.of(objects).files(stem, labels, ending)
    except NoText:
        return _Module(opaque=dict(objects)).rendered(stem, whole, ending)


@dataclass
class _Module:
    bound: dict[str, Any] = field(default_factory=dict)
    imports: set[str] = field(default_factory=set)
    literals: list[str] = field(default_factory=list)
    opaque: dict[str, Any] = field(default_factory=dict)
    """The values that are pickled."""
    definitions: list[str] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)
    waiting: deque[tuple[str, Any]] = field(default_factory=deque)

    @classmethod
    def of(cls, objects: Mapping[str, Any]) -> "_Module":
        module = cls(waiting=deque(objects.items()))
        while module.waiting:
            module._bind(*module.waiting.popleft())
        for one in [one for one in module.bound.values() if isinstance(one, types.ModuleType)]:
            module._import_parts(one.__name__)
        return module

    def files(self, stem: str, labels: Collection[str], ending: str) -> dict[str, bytes]:
        values = pickled(tuple(self.opaque.values()), labels) if self.opaque else None
        if values and values.has_code:  # Its copy of a class would not be the class that the text defines.
            raise NoText
        files = self.rendered(stem, values, ending)
        try:
            compile(files[f"{stem}.py"], stem, "exec")
        except SyntaxError:  # As for `nonlocal`.
            raise NoText from None
        return files

    def rendered(self, stem: str, values: Pickled | None, ending: str) -> dict[str, bytes]:
        head = ['"""Written by Trimtab, from the cells of a notebook."""', "from __future__ import annotations"]
        head += ["\n".join(sorted(self.imports, key=lambda line: (line.startswith("from"), line)))]
        head += ["\n".join(self.literals), _loading(stem, list(self.opaque), values) if values else ""]
        text = "\n\n\n".join(filter(None, ["\n\n".join(filter(None, head)), *self.definitions, ending]))
        return {f"{stem}.py": f"{text}\n".encode()} | ({f"{stem}.pickle": values.data} if values else {})

    def _bind(self, name: str, value: Any) -> None:
        if name == "__file__":  # A script's own, which the module needs for itself.
            raise NoText
        if name in self.bound:
            if self.bound[name] is not value:  # Two closures may each have a value of this name.
                raise NoText
            return
        twin = next((other for other, one in self.bound.items() if one is value), None)
        self.bound[name] = value
        if vars(builtins).get(name, self) is value:
            return
        if isinstance(value, types.ModuleType):
            if sys.modules.get(value.__name__) is not value or not can_import(value.__name__):
                raise NoText
            self.imports.add(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif path := _public_path(value):
            self.imports.add(f"from {path[0]} import {path[1]}" + f" as {name}" * (name != path[1]))
        elif isinstance(value, types.FunctionType | type):
            self._define(name, value, twin)
        elif is_literal(value) and len(repr(value)) <= _LONGEST_LITERAL:
            self.literals.append(f"{name} = {value!r}")
        else:
            self.opaque[name] = value

    def _define(self, name: str, value: Any, twin: str | None) -> None:
        own = name if value.__name__ == "<lambda>" else value.__name__
        if twin:
            self.definitions.append(f"{name} = {twin}")
            return
        if self.bound.setdefault(own, value) is not value:
            raise NoText
        definition = definition_of(value)
        for needed in definition.needs.items():
            self._bind(*needed)
        self.definitions.append(f"{name} = " * (own != value.__name__) + definition.text)
        self.definitions += [f"{name} = {own}"] * (name != own)
        self.waiting += definition.uses
        self.attributes |= definition.attributes

    def _import_parts(self, package: str) -> None:
        """After `import a.b` a cell uses the name `a`, and `import a` alone may not bring `b`."""
        top = package.partition(".")[0]
        for part in sorted(self.attributes) if top not in _IMPORT_THEIR_PARTS else []:
            if (name := f"{package}.{part}") in sys.modules:
                self._bind(top, sys.modules[top])
                self.imports.add(f"import {name}")
                self._import_parts(name)


def _public_path(value: Any) -> tuple[str, str] | None:
    """The module and name that an installed function or class is imported by. Keras's `src` may be rearranged."""
    if not isinstance(value, types.FunctionType | types.BuiltinFunctionType | type):
        return None
    exported = getattr(value, "_api_export_path", [])
    for path in [*([exported] if isinstance(exported, str) else exported), f"{value.__module__}.{value.__name__}"]:
        module, _, name = path.rpartition(".")
        if is_installed(module) and getattr(sys.modules.get(module), name, None) is value:
            return module, name
    return None


def _loading(stem: str, names: list[str], values: Pickled) -> str:
    lines = ["import pathlib as _pathlib", "import pickle as _pickle", "import sys as _sys", ""]
    if needed := sorted(name for name in values.modules if name.partition(".")[0] not in sys.stdlib_module_names):
        needed = sorted({name.partition(".")[0] if is_installed(name) else name for name in needed})
        lines += ["if False:  # The pickle imports these. Named here, they are pinned or copied with the model."]
        lines += [f"    import {name}" for name in needed]
    if values.has_code:
        major, minor = sys.version_info[:2]
        lines += [f"if _sys.version_info[:2] != ({major}, {minor}):"]
        lines += [
            f'    raise RuntimeError("{stem}.pickle holds code for Python {major}.{minor}, and runs in no other.")'
        ]
    lines += [f'_values = _pickle.loads(_pathlib.Path(__file__).with_name("{stem}.pickle").read_bytes())']
    lines += [f"{name} = _values[{index}]" for index, name in enumerate(names)]
    return "\n".join(lines)
