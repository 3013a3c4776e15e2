"""The settings and models of a `fit`, and the pipeline file that would repeat it."""

import copy
import glob
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from trimtab.errors import InputError
from trimtab.notebook.given_models import GivenModel
from trimtab.spec.loading import as_written, pipeline_of
from trimtab.spec.secrets import written_secrets
from trimtab.store.builder_code import find_builder

_PATHS = ("source", "source.path", "source.test", "source.test.path", "source.views.*", "source.views.*.path")
_OTHER_PATHS = ("warm_start", "warm_start.model", "features.*.tokenizer", "tracking.uri")
_SQLITE = "sqlite:///"


@dataclass(frozen=True)
class Project:
    settings: dict[str, Any]
    """A pipeline file's keys, but for `source` and `models`."""
    models: list[GivenModel]
    folder: Path
    """Where their relative paths start."""
    first_weights: GivenModel | None = None
    """Those of a model or a function that was given as `warm_start`."""

    def placed(self, parent: Path) -> "Project":
        """Writes the given files below `parent`, and returns the project that finds them there."""
        start = {"warm_start": self.first_weights.placed(parent)["file"]} if self.first_weights else {}
        return Project(self.settings | start, [GivenModel(one.placed(parent), {}) for one in self.models], self.folder)

    def document(self, source: Any, entries: list[dict[str, Any]] | None = None) -> dict[str, Any]:
        entries = entries or [model.entry for model in self.models]
        return {"name": None, "source": source, **self.settings, **({"models": entries} if entries else {})}

    def write(self, file: Path, source: Any, changes: Mapping[str, Any], overwrite: bool) -> None:
        """Writes the pipeline file and, beside it, the models' files. Nothing is written if anything is refused."""

        def moved(path: str) -> str:
            prefix = _SQLITE * path.startswith(_SQLITE)
            path = path.removeprefix(prefix)
            is_here = not (os.path.isabs(path) or path in own) and (
                (self.folder / path).exists() or glob.glob(path, root_dir=self.folder)
            )
            return prefix + (os.path.relpath(self.folder / path, file.parent) if is_here else path)

        own = {name: content for model in self.models for name, content in model.files.items()}
        own |= self.first_weights.files if self.first_weights and "warm_start" not in changes else {}
        entries = [model.with_paths(moved) for model in self.models]
        document = copy.deepcopy(self.document(as_written(source), entries) | as_written(changes))
        pipeline_of(document, "write_pipeline")
        refuse_secrets(document)
        for keys in (*_PATHS, *_OTHER_PATHS):
            _change(document, keys.split("."), moved)
        text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=None)
        files = {**self._imported_files(), **own, file.name: text.encode()}
        for name, content in {} if overwrite else files.items():
            if (place := file.parent / name).exists() and (place.is_dir() or place.read_bytes() != content):
                raise InputError(f"{place} exists. Choose another folder, or pass overwrite=True.")
        try:
            for name, content in files.items():
                (file.parent / name).parent.mkdir(parents=True, exist_ok=True)
                (file.parent / name).write_bytes(content)
        except OSError as error:
            raise InputError(f"Cannot write {error.filename}: {error.strerror}. Choose another folder.") from None

    def _imported_files(self) -> dict[str, bytes]:
        """The modules in `folder` that the cells' builders import."""
        files: dict[str, bytes] = {}
        with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
            entries = [model.placed(Path(scratch)) for model in self.models if model.files and "build" in model.entry]
            pipeline = pipeline_of(self.document("frame"), "write_pipeline").located(self.folder)
            for entry in entries:
                files |= find_builder(pipeline, entry["build"]).files
        return files


def refuse_secrets(settings: Mapping[str, Any]) -> None:
    """For settings that are about to be saved."""
    source = settings.get("source")
    sections = {
        "tracking": settings.get("tracking"),
        "spark": {"master": (settings.get("spark") or {}).get("master")},
        "spark.conf": (settings.get("spark") or {}).get("conf"),
        "source.options": source.get("options") if isinstance(source, dict) else None,
    }
    for place, section in sections.items():
        for key in written_secrets(section or {}):
            way = "Leave it out, and set MLFLOW_TRACKING_URI" if place == "tracking" else "Write ${env:NAME} for it"
            raise InputError(f"{place}.{key} holds a password or a key, which would be saved in plain text. {way}.")


def _change(node: Any, keys: list[str], changed: Any) -> None:
    """Replaces the text at a path of keys, in which `*` stands for any."""
    for key in [key for key in node if keys[0] in ("*", key)] if isinstance(node, dict) else []:
        if keys[1:]:
            _change(node[key], keys[1:], changed)
        elif isinstance(node[key], str):
            node[key] = changed(node[key])
