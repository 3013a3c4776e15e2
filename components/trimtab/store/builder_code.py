"""The user's builder code: found, fingerprinted and copied into the run, without being run."""

import ast
import hashlib
import importlib.metadata
import importlib.util
import json
import posixpath
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from trimtab.errors import InputError, suggest
from trimtab.serving import Recipe
from trimtab.serving.builtin import BUILT_IN
from trimtab.serving.user_code import CODE_FOLDER, MARKER
from trimtab.spec.models import ModelPlan
from trimtab.spec.pipeline import Pipeline
from trimtab.store.assets import Asset
from trimtab.store.json_values import digest
from trimtab.store.location import Location


@dataclass(frozen=True)
class BuilderCode:
    reference: str
    """What `load_builder` takes."""
    files: dict[str, bytes] = field(default_factory=dict)
    """The builder's module and all that it imports from its own folder, by relative path."""
    entry: Path | None = None
    imports: frozenset[str] = frozenset()
    """Top-level modules that come from elsewhere."""
    installed: str = ""
    """A fingerprint of the installed package that holds the builder, which is pinned and not copied."""
    assets: dict[str, Asset] = field(default_factory=dict)
    """By their paths in the builder's folder."""
    existing: dict[str, Any] | None = None
    """As in `Recipe`."""

    @cached_property
    def folder_name(self) -> str:
        hashes = {name: hashlib.sha256(text).hexdigest() for name, text in sorted(self.files.items())}
        more = [self._listing, self.existing] if self.assets or self.existing else []
        return "" if self.reference in BUILT_IN else digest([hashes, self.installed, *more])[:16]

    def recipe(self, plan: ModelPlan, seed: int, steps_per_epoch: int, batch_size: int, epochs: int) -> Recipe:
        sizes = steps_per_epoch, batch_size, epochs
        return Recipe(plan.name, self.reference, plan.params, self.folder_name, seed, *sizes, existing=self.existing)

    def save(self, parent: Location, earlier: Sequence[Location] = ()) -> None:
        """`earlier` are other folders that it may have been saved in, which spares fetching from a hub again."""
        if not self.folder_name:
            return
        folder, *others = (place / CODE_FOLDER / self.folder_name for place in (parent, *earlier))
        whole = next((other for other in others if self.assets and (other / MARKER).is_file()), None)
        for name, asset in self.assets.items():
            asset.copy_to(folder / name, whole and whole / name)
        place = self.existing["code"] if self.existing and self.existing["file"] else self.reference
        markers = {posixpath.join(posixpath.dirname(place or ""), MARKER): b""}
        markers[MARKER] = json.dumps(self._listing).encode() if self.assets else b""
        for name, text in (self.files | markers).items():
            (folder / name).write_bytes(text)

    @property
    def _listing(self) -> dict[str, str]:
        return {name: asset.fingerprint for name, asset in sorted(self.assets.items())}


def find_builder(pipeline: Pipeline, build: str) -> BuilderCode:
    if build in BUILT_IN:
        return BuilderCode(build)
    place, colon, function = build.rpartition(":")
    if not colon or not place or not function.isidentifier():
        raise InputError(
            f"build: '{build}' is no built-in model. {suggest(build, BUILT_IN)} "
            "For your own builder, write models.py:function; for a saved model, file: old.keras."
        )
    if place.endswith(".py"):
        entry = Path(pipeline.resolve(place))
        if not entry.is_file():
            raise InputError(f"build: {entry} does not exist. A relative path starts at the pipeline file's folder.")
        files, imports = _with_imports([entry], [entry.parent, pipeline.folder])
        return BuilderCode(f"{entry.name}:{function}", files, entry, imports)
    top = place.partition(".")[0]
    root = pipeline.folder if module_files(place, pipeline.folder) else _import_root(top)
    modules = module_files(place, root) if root else []
    if not root or not modules:
        return BuilderCode(build, imports=frozenset([top]))  # It may be installed only where the workers run.
    files, imports = _with_imports(modules, [root])
    if root.name in ("site-packages", "dist-packages") and top in importlib.metadata.packages_distributions():
        return BuilderCode(build, {}, modules[-1], frozenset([top]), BuilderCode(build, files).folder_name)
    return BuilderCode(build, files, modules[-1], imports)


def parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}. Correct the code.") from None


def _import_root(top: str) -> Path | None:
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    if not spec:
        return None
    return Path(next(iter(spec.submodule_search_locations or []), spec.origin or "")).parent


def module_files(module: str, root: Path) -> list[Path]:
    """What importing `module` from `root` runs: its packages' `__init__.py`, then itself."""
    files, place = [], root
    for part in filter(None, module.split(".")):
        place = place / part
        found = [file for file in (place / "__init__.py", place.with_name(f"{part}.py")) if file.is_file()]
        if not found and not place.is_dir():
            return []
        files += found[:1]
    return files


def _with_imports(entries: list[Path], roots: list[Path]) -> tuple[dict[str, bytes], frozenset[str]]:
    files: dict[str, bytes] = {}
    outside = set()
    waiting = [(entry, roots[0]) for entry in entries]
    while waiting:
        file, root = waiting.pop()
        name = file.relative_to(root)
        if name.as_posix() in files:
            continue
        files[name.as_posix()] = file.read_bytes()
        for module in _imported(parse(file), name.parts[:-1]):
            home = next((place for place in roots if module_files(module, place)), None)
            if home:
                waiting += [(found, home) for found in module_files(module, home)]
            else:
                outside.add(module.partition(".")[0])
    local = {name.partition("/")[0].removesuffix(".py") for name in files}
    return files, frozenset(outside - local - sys.stdlib_module_names - {""})


def _imported(tree: ast.Module, package: tuple[str, ...]) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            module = ".".join([*base, *filter(None, [node.module])])
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
