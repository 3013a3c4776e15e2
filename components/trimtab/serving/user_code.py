"""Imports a user's builder from the copy of their code that a run or a model holds."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, chdir, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from .builtin import BUILT_IN

CODE_FOLDER = "builders"
"""Holds a folder for each builder: the root that its imports start from."""
MARKER = ".trimtab-code"
"""In each of those folders. It is empty, or lists the assets as JSON."""


def load_builder(reference: str, root: Path) -> Callable[..., Any]:
    """`reference` is a built-in's name, `file.py:function` in `root`, or `package.module:function`."""
    if reference in BUILT_IN:
        return BUILT_IN[reference]
    place, _, function = reference.rpartition(":")
    builder: Callable[..., Any] = getattr(_imported(place, root), function)
    return builder


def load_objects(root: Path, file: str) -> dict[str, Any]:
    """The classes and functions that a file in `root` defines or imports, as Keras's `custom_objects`."""
    return {name: value for name, value in vars(_imported(file, root)).items() if callable(value)}


def among_assets(root: Path) -> AbstractContextManager[Any]:
    """Makes a builder's folder the working one if it has assets, so that the paths in `assets` lead to them."""
    return chdir(root) if (root / MARKER).is_file() and (root / MARKER).stat().st_size else nullcontext()


def _imported(place: str, root: Path) -> ModuleType:
    _make_current((root / place).parent if place.endswith(".py") else root)
    # Compiled files would end up in the model folder and in MLflow.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        if not place.endswith(".py"):
            return importlib.import_module(place)
        # Not under its own name: the host program may well have a module called `models`.
        spec = importlib.util.spec_from_file_location("trimtab_builder", root / place)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    finally:
        sys.dont_write_bytecode = before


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
