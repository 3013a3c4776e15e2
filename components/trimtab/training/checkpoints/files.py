"""A model's checkpoints in the run folder. It needs no TensorFlow; docs/formats.md has the format."""

import io
import json
import zipfile
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from trimtab.errors import InputError
from trimtab.runs.run_folder import ATTEMPT
from trimtab.serving import Array
from trimtab.store.json_values import digest
from trimtab.store.location import Location
from trimtab.training.job import Job, in_run, path_in_run, weights_file
from trimtab.training.progress import Progress
from trimtab.workers.protocol import events_folder

SHARED, RESULT, LATE = "model.npz", "weights.npz", "late.npz"
_FOLDER, _RECORD, _RESUME = "checkpoints", "checkpoint.json", "resume.json"
_FORMAT = 1
_READ_BYTES = 8 << 20


class InParts(NamedTuple):
    """An array that is written or read without ever being whole in the host's memory."""

    shape: tuple[int, ...]
    dtype: Any
    parts: Iterable[Array]


Written = Iterable[tuple[str, Array | InParts]]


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

    def write(self, name: str, arrays: Written) -> None:
        """As `numpy.savez`, but a part at a time."""
        with (self.folder / name).open_write() as file, zipfile.ZipFile(file, "w") as archive:
            for key, array in arrays:
                shape, dtype, parts = array if isinstance(array, InParts) else (array.shape, array.dtype, [array])
                header = {
                    "descr": np.lib.format.dtype_to_descr(np.dtype(dtype)),
                    "fortran_order": False,
                    "shape": shape,
                }
                with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                    np.lib.format.write_array_header_1_0(entry, header)
                    for part in parts:
                        entry.write(part.tobytes())

    def commit(self, progress: Progress, files: Iterable[str], previous: "Checkpoint | None") -> None:
        """Once every file is written. Then removes the model's other checkpoints of this attempt but `previous`."""
        record = {"progress": progress.model_dump(mode="json"), "files": list(files)}
        (self.folder / _RECORD).write_json({"format": _FORMAT, **record, "sha256": digest(record)})
        self.remove_others(previous)

    def hand_over(self, weights: Location, late: Location) -> None:
        """Once training has ended: copies the weights to publish to these files, and keeps no more than it must."""
        for name, copy in ((RESULT, weights), (LATE, late)):
            if name in self._record()[1] and (file := self._file(name)) != copy:
                file.copy_file(copy)
        if weights == self._published and (self.folder / RESULT).is_file():
            (self.folder / RESULT).delete_file()

    def remove_others(self, kept: "Checkpoint | None" = None) -> None:
        for name in self.folder.parent.children():
            if (old := Checkpoint(self.folder.parent / name)) not in (self, kept):
                old._remove()

    @property
    def attempt(self) -> Location:
        return self.folder.parent.parent.parent

    def progress(self) -> Progress:
        return self._record()[0]

    def read(self, name: str) -> dict[str, Array]:
        return {key: np.concatenate(list(one.parts)).reshape(one.shape) for key, one in self.arrays(name)}

    def arrays(self, name: str, only: Container[str] | None = None) -> Iterator[tuple[str, InParts]]:
        """Read each one's parts before you ask for the next."""
        with self._archive(name) as archive:
            for entry in archive.namelist():
                if only is None or entry.removesuffix(".npy") in only:
                    with archive.open(entry) as file:
                        np.lib.format.read_magic(file)
                        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                        yield entry.removesuffix(".npy"), InParts(shape, dtype, self._parts(name, file, dtype))

    def verify(self) -> None:
        for name in self._record()[1]:
            with self._archive(name) as archive:
                if entry := archive.testzip():
                    raise ValueError(f"{entry} does not match its checksum")

    @property
    def _published(self) -> Location:
        return weights_file(self.attempt, self.folder.parent.name)

    def _file(self, name: str) -> Location:
        """The attempt's own copy stands for the weights that were handed over."""
        is_handed_over = name == RESULT and not (self.folder / name).is_file() and self._published.is_file()
        return self._published if is_handed_over else self.folder / name

    def _parts(self, name: str, file: IO[bytes], dtype: Any) -> Iterator[Array]:
        """At least one. The CRC-32 is checked with the last."""
        with self._naming_damage(name):
            yield np.frombuffer(file.read(_READ_BYTES), dtype)
            while data := file.read(_READ_BYTES):
                yield np.frombuffer(data, dtype)

    @contextmanager
    def _archive(self, name: str) -> Iterator[zipfile.ZipFile]:
        with (
            self._naming_damage(name),
            self._file(name).open_read() as file,
            zipfile.ZipFile(io.BufferedReader(file, _READ_BYTES)) as archive,
        ):
            yield archive

    @contextmanager
    def _naming_damage(self, name: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # A changed byte can make zipfile raise nearly anything.
            # Arrow reports a store that cannot be reached as a bare OSError, and that is no damage.
            if type(error) is OSError and not self.folder.is_local:
                raise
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
    """Chooses each model's furthest sound checkpoint, from any attempt, for the workers of this start.

    The train step calls it, so that the workers need not agree on which checkpoints are sound.
    """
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
