"""What a run was made from: data, settings, code and packages."""

import hashlib
import importlib.metadata
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from trimtab import __version__
from trimtab.dataset.format.layout import SPLITS
from trimtab.dataset.readers import open_split
from trimtab.errors import InputError
from trimtab.runs.results import Manifests, result_of
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import ENCODING_FILE
from trimtab.serving import Encoding
from trimtab.serving.user_code import CODE_FOLDER, MARKER
from trimtab.spec.graph import DATASETS_FOLDER, MODEL_FOLDER
from trimtab.spec.secrets import redact
from trimtab.store.json_values import digest
from trimtab.store.location import Location

_DIGEST_LENGTH = 16
_GIT_SECONDS = 10


@dataclass(frozen=True)
class Lineage:
    dataset_digest: str | None
    """None where materialize did not finish, or its files cannot be read any more."""
    encoding: Encoding | None
    settings: str | None
    """As YAML: what the pipeline file and `--set` changed from the defaults, with secrets hidden.

    None for a stored run whose settings were not those of today's file.
    """
    code: dict[str, bytes]
    """The builders' files as training copied them, each below its builder's folder."""
    commit: str | None
    has_changes: bool
    """The builders' code is not that of `commit`, or a tracked file in the project's folder has changed since."""
    versions: dict[str, str]

    @property
    def settings_digest(self) -> str | None:
        return self.settings and digest(self.settings)[:_DIGEST_LENGTH]

    @property
    def code_digests(self) -> dict[str, str]:
        return {name: hashlib.sha256(text).hexdigest() for name, text in self.code.items()}

    def tags(self) -> dict[str, str]:
        tags = {
            "trimtab.digest.dataset": self.dataset_digest,
            "trimtab.digest.settings": self.settings_digest,
            "trimtab.digest.code": digest(self.code_digests)[:_DIGEST_LENGTH] if self.code else None,
            "mlflow.source.git.commit": self.commit,
            "trimtab.git.has_changes": self.commit and str(self.has_changes).lower(),
            "trimtab.packages": " ".join(f"{name}=={version}" for name, version in self.versions.items()),
        }
        return {name: text for name, text in tags.items() if text}


def trace(run: RunFolder, manifests: Manifests) -> Lineage:
    folders = {name: run.folder(name, manifest.attempt) for name, manifest in manifests.items()}
    done = {name for name, manifest in manifests.items() if manifest.finished}
    code = {}
    if "train" in folders:
        copies = folders["train"] / CODE_FOLDER
        files = copies.files()
        lists = [name for name, info in files.items() if name.endswith(MARKER) and info.size]
        assets = {name.removesuffix(MARKER) + asset for name in lists for asset in (copies / name).read_json() or ()}
        names = (name for name in files if not name.endswith((MARKER, ".pyc")) and name not in assets)
        code = {name: (copies / name).read_bytes() for name in names}
    versions = {"trimtab": __version__, "python": platform.python_version()}
    versions["mlflow"] = importlib.metadata.version("mlflow")
    if "materialize" in done:
        versions |= result_of(manifests, "materialize")["versions"]
    if "blend" in done and (pins := folders["blend"] / MODEL_FOLDER / "requirements.txt").exists():
        # What the model was made with, which need not be installed where publish runs.
        versions |= dict(line.split("==", 1) for line in pins.read_bytes().decode().split() if "==" in line)
    settings = redact(run.pipeline.model_dump(mode="json", exclude_defaults=True))
    is_edited = not all(map(run.has_settings_of, manifests.values()))
    encoding = (folders["materialize"] / ENCODING_FILE).read_json() if "materialize" in done else None
    return Lineage(
        dataset_digest(folders["materialize"] / DATASETS_FOLDER) if "materialize" in done else None,
        encoding and Encoding.from_json(encoding),
        None if is_edited else as_yaml(settings),
        code,
        *((None, False) if is_edited else _commit(run.pipeline.folder, code)),
        versions,
    )


def as_yaml(settings: dict[str, Any]) -> str:
    """The order of keys is kept, since it decides the order of features."""
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def dataset_digest(folder: Location) -> str | None:
    """A digest of the splits' bytes, wherever they lie. It comes from the files' checksums, so no row is read."""
    try:
        splits = [open_split(folder / name) for name in SPLITS]
        sums = [[file.checksums or _sha256(split.root / file.path) for file in split.layout.files] for split in splits]
    except (InputError, OSError):
        return None
    return digest(sums)[:_DIGEST_LENGTH]


def _sha256(file: Location) -> str:
    """For release 0.1.0's files, which have no checksums."""
    with file.open_read() as source:
        return hashlib.file_digest(source, "sha256").hexdigest()


def _commit(project: Path, code: dict[str, bytes]) -> tuple[str | None, bool]:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments]
        done = subprocess.run(command, cwd=project, capture_output=True, check=True, timeout=_GIT_SECONDS)
        return done.stdout.decode(errors="replace").strip()

    try:
        if not git("ls-tree", "HEAD"):  # The project merely lies inside some repository.
            return None, False
        commit, has_changes = git("rev-parse", "HEAD"), bool(git("status", "--porcelain", "-uno", "."))
        # By content, since the files may have been edited or put back since training copied them.
        committed = git("ls-tree", "-r", "--full-tree", "HEAD") if code else ""
    except (OSError, subprocess.SubprocessError):
        return None, False
    algorithm = "sha1" if len(commit) == 40 else "sha256"
    blobs = (b"blob %d\0%b" % (len(text), text) for text in code.values())
    names = (hashlib.new(algorithm, blob, usedforsecurity=False).hexdigest() for blob in blobs)
    return commit, has_changes or any(name not in committed for name in names)
