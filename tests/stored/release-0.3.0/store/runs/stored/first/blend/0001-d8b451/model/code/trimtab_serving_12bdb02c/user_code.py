"""Imports a user's builder from the copy of their code that a run or a model holds."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .builtin import BUILT_IN

CODE_FOLDER = "builders"
"""Holds a folder for each builder: the root that its imports start from."""
MARKER = ".trimtab-code"


def load_builder(reference: str, root: Path) -> Callable[..., Any]:
    """`reference` is a built-in's name, `file.py:function` in `root`, or `package.module:function`."""
    if reference in BUILT_IN:
        return BUILT_IN[reference]
    _make_current(root)
    # Compiled files would end up in the model folder and in MLflow.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return _imported(reference, root)
    finally:
        sys.dont_write_bytecode = before


def _imported(reference: str, root: Path) -> Callable[..., Any]:
    place, _, function = reference.rpartition(":")
    if place.endswith(".py"):
        # Not under its own name: the host program may well have a module called `models`.
        spec = importlib.util.spec_from_file_location("trimtab_builder", root / place)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = importlib.import_module(place)
    builder: Callable[..., Any] = getattr(module, function)
    return builder


def _make_current(root: Path) -> None:
    """Puts `root` first on the import path, and forgets other models' code, whose modules may have the same names."""
    for other in [entry for entry in sys.path if (Path(entry) / MARKER).exists()]:
        sys.path.remove(other)
        for name, module in list(sys.modules.items()):
            attributes = getattr(module, "__dict__", {})
            places = [attributes.get("__file__") or "", *getattr(attributes.get("__path__"), "_path", [])]
            if any(str(place).startswith(f"{other}/") for place in places):
                del sys.modules[name]
    sys.path.insert(0, str(root))
    importlib.invalidate_caches()
