"""The folder through which the steps of a run share everything."""

import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel

from trimtab.errors import InputError, StepFailed
from trimtab.runs.results import FORMAT, Fingerprint, Manifest
from trimtab.spec.graph import Step, step_named
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import Scrubber
from trimtab.store.clouds import PASSING_ERROR
from trimtab.store.json_values import digest
from trimtab.store.location import Location

RUN_FILE, MANIFEST_FILE, FILES_FILE = "run.json", "manifest.json", "files.json"
_STARTED_FILE = "started.json"
JOB_FILE = "job.json"
"""In an attempt of the train step."""
ATTEMPT = re.compile(r"\d{4,}-[0-9a-f]{6}")


class RunRecord(BaseModel):
    """What is frozen when a run id first starts."""

    format: Literal[1] = 1
    run_id: str
    pipeline: str
    uid: str
    """Tells this run from one with the same id in another store."""
    started: datetime
    as_of: datetime
    default_shards: int


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def folder_name(run_id: str) -> str:
    """Any run id as one safe path segment. Different ids give different names."""
    safe = re.sub(r"[^A-Za-z0-9_.-]", "-", run_id).lstrip(".")[:100]
    return run_id if safe == run_id else f"{safe}-{digest(run_id)[:8]}"


def run_location(store: Location, pipeline_name: str, run_id: str) -> Location:
    return store / "runs" / pipeline_name / folder_name(run_id)


@dataclass(frozen=True)
class RunFolder:
    """A run as one version of the pipeline file sees it."""

    pipeline: Pipeline
    store: Location
    record: RunRecord
    is_as_stored: bool = False
    """True to read a run as it was left: a step then stays current although the file has been edited since."""

    @classmethod
    def open(cls, pipeline: Pipeline, store: Location, run_id: str, as_of: datetime | None = None) -> Self:
        """Starts the run, or joins it if this id has started before."""
        if not run_id:
            raise InputError("The run id is empty. Give one, such as --run-id first.")
        if as_of and not as_of.tzinfo:
            as_of = as_of.replace(tzinfo=UTC)
        file = run_location(store, pipeline.name, run_id) / RUN_FILE
        try:
            stored = _read_versioned(file)
            if stored is None:
                now = datetime.now(UTC).replace(microsecond=0)
                stored = RunRecord(
                    run_id=run_id,
                    pipeline=pipeline.name,
                    uid=secrets.token_hex(8),
                    started=now,
                    as_of=as_of or now,
                    default_shards=pipeline.shards or pipeline.train.workers,
                ).model_dump(mode="json")
                file.write_json(stored)
        except OSError as error:
            said = Scrubber()(str(error))  # Azure's errors have the signed URL.
            if not store.is_local and PASSING_ERROR.search(said):
                raise StepFailed(f"The store {store} does not answer: {said}. Try again.") from None
            raise InputError(f"Cannot use the store {store}: {said}. Give a writable one with --store.") from None
        record = RunRecord.model_validate(stored)
        if as_of and as_of != record.as_of:
            raise InputError(
                f"Run '{run_id}' started as of {record.as_of.isoformat()}, not {as_of.isoformat()}. "
                "Use a new run id for another time."
            )
        return cls(pipeline, store, record)

    @property
    def location(self) -> Location:
        return run_location(self.store, self.pipeline.name, self.record.run_id)

    @property
    def shards(self) -> int:
        return self.pipeline.shards or self.record.default_shards

    def new_attempt(self, step: Step) -> str:
        """Claims a folder. From here on the step's earlier attempts are no longer current."""
        last = self._last_attempt(step)
        attempt = f"{int(last.split('-')[0]) + 1 if last else 1:04d}-{secrets.token_hex(3)}"
        (self.folder(step.name, attempt) / _STARTED_FILE).write_json({"at": datetime.now(UTC).isoformat()})
        return attempt

    def folder(self, step_name: str, attempt: str) -> Location:
        return self.location / step_name / attempt

    def record_attempt(self, manifest: Manifest) -> None:
        folder = self.folder(manifest.step, manifest.attempt)
        (folder / FILES_FILE).write_json(list(folder.files()))  # What `trimtab clean` may remove.
        (folder / MANIFEST_FILE).write_json(manifest.model_dump(mode="json"))

    def manifest(self, step_name: str, attempt: str) -> Manifest | None:
        stored = _read_versioned(self.folder(step_name, attempt) / MANIFEST_FILE)
        return None if stored is None else Manifest.model_validate(stored)

    def fingerprint(self, step: Step, known: dict[str, Manifest | None] | None = None) -> Fingerprint:
        upstream = {name: before.attempt for name in step.after if (before := self.current(name, known))}
        return Fingerprint(settings=self._settings_digest(step), upstream=upstream)

    def has_settings_of(self, manifest: Manifest) -> bool:
        """True if the keys that the manifest's step reads are as they were when it ran."""
        return manifest.fingerprint.settings == self._settings_digest(step_named(manifest.step))

    def started_at(self, manifest: Manifest) -> datetime:
        return datetime.fromisoformat((self.folder(manifest.step, manifest.attempt) / _STARTED_FILE).read_json()["at"])

    def current(self, step_name: str, known: dict[str, Manifest | None] | None = None) -> Manifest | None:
        """The newest attempt's manifest, if it was made from today's settings and the current steps before it.

        `known` keeps the answers for the caller that asks about several steps.
        """
        known = {} if known is None else known
        if step_name not in known:
            step = step_named(step_name)
            attempt = self._last_attempt(step)
            manifest = self.manifest(step_name, attempt) if attempt else None
            if manifest and not (
                manifest.fingerprint.upstream == self.fingerprint(step, known).upstream
                and (self.is_as_stored or self.has_settings_of(manifest))
            ):
                manifest = None
            known[step_name] = manifest
        return known[step_name]

    def _settings_digest(self, step: Step) -> str:
        # Only keys that differ from their defaults count, so a release that adds a key makes nothing stale.
        values = self.pipeline.model_dump(mode="json", include=set(step.settings), exclude_defaults=True)
        if "shards" in step.settings:
            values["shards"] = self.shards
        return digest(values)

    def _last_attempt(self, step: Step) -> str | None:
        attempts = filter(ATTEMPT.fullmatch, (self.location / step.name).children())
        return max(attempts, key=lambda name: (len(name), name), default=None)


def _read_versioned(file: Location) -> Any:
    stored = file.read_json()
    if stored is not None and stored.get("format") != FORMAT:
        raise InputError(f"{file} has format {stored.get('format')}, and this release reads {FORMAT}. Upgrade Trimtab.")
    return stored
