"""A model's checkpoints in the run folder. It needs no TensorFlow; docs/formats.md has the format."""

import io
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from trimtab.errors import InputError
from trimtab.runs.run_folder import ATTEMPT
from trimtab.serving import Array
from trimtab.store.json_values import digest
from trimtab.store.location import Location
from trimtab.training.job import Job, in_run, path_in_run
from trimtab.training.progress import Progress
from trimtab.workers.protocol import events_folder

SHARED, RESULT, LATE = "model.npz", "weights.npz", "late.npz"
_FOLDER, _RECORD, _RESUME = "checkpoints", "checkpoint.json", "resume.json"
_FORMAT = 1

Arrays = Mapping[str, Array]


class Damaged(Exception):
    """A checkpoint's file is missing, cut short or changed."""


def replica_file(key: int) -> str:
    return f"replica-{key}.npz"


@dataclass(frozen=True)
class Checkpoint:
    folder: Location

    @classmethod
    def at(cls, attempt: Location, model: str, start: int, position: tuple[int, int, int]) -> "Checkpoint":
        """`start` counts the attempt's groups of workers, so that none writes over what another left."""
        return cls(attempt / _FOLDER / model / "{:04d}-{:04d}-{:08d}-{}".format(*position, start))

    def write(self, name: str, arrays: Arrays) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)  # type: ignore[arg-type]
        (self.folder / name).write_bytes(buffer.getbuffer())  # type: ignore[arg-type]

    def commit(self, progress: Progress, files: Iterable[str], previous: "Checkpoint | None") -> None:
        """Once every file is written. Then removes the model's other checkpoints of this attempt but `previous`."""
        record = {"progress": progress.model_dump(mode="json"), "files": list(files)}
        (self.folder / _RECORD).write_json({"format": _FORMAT, **record, "sha256": digest(record)})
        for name in self.folder.parent.children():
            if (old := Checkpoint(self.folder.parent / name)) not in (self, previous):
                old._remove()

    def progress(self) -> Progress:
        return self._record()[0]

    def read(self, name: str) -> dict[str, Array]:
        with self._archive(name) as archive:
            return {
                entry.removesuffix(".npy"): np.load(io.BytesIO(self._entry(archive, name, entry)), allow_pickle=False)
                for entry in archive.namelist()
            }

    def verify(self) -> None:
        for name in self._record()[1]:
            with self._archive(name) as archive:
                for entry in archive.namelist():
                    self._entry(archive, name, entry)

    def _archive(self, name: str) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(io.BytesIO((self.folder / name).read_bytes()))
        except (FileNotFoundError, zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise Damaged(f"{self.folder / name}: {error}") from None

    def _entry(self, archive: zipfile.ZipFile, name: str, entry: str) -> bytes:
        try:
            return archive.read(entry)  # Checks its CRC-32.
        except Exception as error:  # A changed byte can make zipfile raise nearly anything.
            raise Damaged(f"{self.folder / name}: {error}") from None

    def _record(self) -> tuple[Progress, list[str]]:
        file = self.folder / _RECORD
        try:
            stored = json.loads(file.read_bytes())
            record = {key: stored[key] for key in ("progress", "files")}
            if stored["sha256"] != digest(record):
                raise ValueError("its content does not match its checksum")
            version = stored["format"]
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise Damaged(f"{file}: {error}") from None
        if version != _FORMAT:
            raise InputError(f"{file} has format {version}, and this release reads {_FORMAT}. Upgrade Trimtab.")
        return Progress.model_validate(record["progress"]), record["files"]

    def _remove(self) -> None:
        with suppress(FileNotFoundError):  # First, or a removal that is cut short would look like damage.
            (self.folder / _RECORD).delete_file()
        self.folder.delete_folder()


def plan_resume(job: Job, folder: Location, start: int, say: Callable[[str], None]) -> dict[str, Progress]:
    """Chooses each model's furthest sound checkpoint, from any attempt, for the workers of this start."""
    attempts = [folder.parent / name for name in folder.parent.children() if ATTEMPT.fullmatch(name)]
    chosen, records = {}, {}
    for recipe in job.recipes:
        found = _usable({*attempts, folder}, recipe.name, job.identity(recipe), job.settings.epochs, say)
        for progress, checkpoint in sorted(
            found, key=lambda pair: (pair[0].position, pair[1].folder.uri), reverse=True
        ):
            try:
                checkpoint.verify()
            except Damaged as damage:
                say(f"Passing over a damaged checkpoint, {damage}")
                continue
            chosen[recipe.name] = path_in_run(folder, checkpoint.folder)
            records[recipe.name] = progress
            break
    (events_folder(folder, start) / _RESUME).write_json(chosen)
    return records


def resume_points(folder: Location, start: int) -> dict[str, Checkpoint]:
    chosen = (events_folder(folder, start) / _RESUME).read_json() or {}
    return {name: Checkpoint(in_run(folder, path)) for name, path in chosen.items()}


def _usable(
    attempts: Iterable[Location], model: str, identity: str, epochs: int, say: Callable[[str], None]
) -> Iterator[tuple[Progress, Checkpoint]]:
    for parent in (attempt / _FOLDER / model for attempt in attempts):
        # One with no record was never finished, which is no damage.
        for checkpoint in (
            Checkpoint(parent / name) for name in parent.children() if (parent / name / _RECORD).is_file()
        ):
            try:
                progress = checkpoint.progress()
            except Damaged as damage:
                say(f"Passing over a damaged checkpoint, {damage}")
                continue
            ends_here = progress.position == (epochs, 0, 0) and progress.weights_sha256
            if progress.identity == identity and (progress.epoch < epochs or ends_here):
                yield progress, checkpoint
