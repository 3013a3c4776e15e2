"""Finds old runs, and removes only the files that Trimtab wrote in them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pydantic import ValidationError

from trimtab.runs.leases import LEASES_FOLDER
from trimtab.runs.run_folder import ATTEMPT, FILES_FILE, MANIFEST_FILE, RUN_FILE, RunRecord, run_location
from trimtab.runs.summary import SUMMARY_FILE
from trimtab.spec.graph import STEPS
from trimtab.store.location import Location

MAY_BE_ALIVE = timedelta(days=1)
"""A run that has not ended is left alone until it has been silent this long."""
DATABASE_LOG, IMPORTS_LOG = _LOGS = "mlflow.log", "imports.log"
GIVEN_FOLDER = "given"
"""In a run of `trimtab.fit`: the frames and models that it was given, in folders named `WHAT-DIGEST`."""


@dataclass(frozen=True)
class StoredRun:
    record: RunRecord
    location: Location
    files: list[str]
    """Those that Trimtab wrote."""
    size_bytes: int
    last_write: datetime
    has_ended: bool


def old_runs(store: Location, older_than: timedelta | None, keep: int | None) -> list[StoredRun]:
    """Runs that meet both conditions: not written to for `older_than`, and not among their pipeline's newest `keep`."""
    now, old = datetime.now(UTC), []
    for name in _folders(store / "runs"):
        newest_first = sorted(_runs(store, name), key=lambda run: (run.record.started, run.last_write), reverse=True)
        for run in newest_first[keep or 0 :]:
            least = max(older_than or timedelta(0), timedelta(0) if run.has_ended else MAY_BE_ALIVE)
            if not least or now - run.last_write > least:
                old.append(run)
    return old


def remove(run: StoredRun) -> None:
    """`run.json` goes last and each list of files after its files, so an interrupted removal can be repeated."""
    for name in sorted(run.files, key=lambda name: (name == RUN_FILE, name.endswith(FILES_FILE))):
        with suppress(FileNotFoundError):
            (run.location / name).delete_file()
    run.location.delete_empty_folders()


def _folders(location: Location) -> list[str]:
    return [name for name in location.children() if not (location / name).info().is_file]


def _runs(store: Location, pipeline_name: str) -> Iterator[StoredRun]:
    for name in _folders(store / "runs" / pipeline_name):
        location = store / "runs" / pipeline_name / name
        try:
            record = RunRecord.model_validate((location / RUN_FILE).read_json())
        except ValidationError:
            continue
        # A copy that someone made of a run lies under another name.
        if run_location(store, record.pipeline, record.run_id) == location:
            yield _stored_run(record, location)


def _stored_run(record: RunRecord, location: Location) -> StoredRun:
    present, steps = location.files(), {step.name for step in STEPS}
    attempts: dict[str, list[str]] = {}
    for name in present:
        step, attempt, rest = [*name.split("/", 2), "", ""][:3]
        if step in steps and ATTEMPT.fullmatch(attempt) and _lies_inside(location, name):
            attempts.setdefault(f"{step}/{attempt}", []).append(rest)
    ours = [name for name in (RUN_FILE, SUMMARY_FILE, *_LOGS) if name in present]
    ours += [name for name in present if re.fullmatch(rf"{LEASES_FOLDER}/[\w-]+\.[0-9a-f]{{16}}\.json", name)]
    given = rf"{GIVEN_FOLDER}/\w+-[0-9a-f]{{16}}/.+"
    ours += [name for name in present if re.fullmatch(given, name) and _lies_inside(location, name)]
    for attempt, names in attempts.items():
        # An attempt that was killed left no list, and nothing in its folder is of use.
        listed = {*((location / attempt / FILES_FILE).read_json() or names), FILES_FILE, MANIFEST_FILE}
        ours += [f"{attempt}/{name}" for name in names if name in listed]
    last_write = max(present[name].mtime for name in ours)
    has_ended = SUMMARY_FILE in present and present[SUMMARY_FILE].mtime >= max(
        present[name].mtime for name in ours if name not in _LOGS
    )
    return StoredRun(record, location, ours, sum(present[name].size for name in ours), last_write, has_ended)


def _lies_inside(folder: Location, name: str) -> bool:
    """False for a file that a link leads to."""
    return not folder.is_local or os.path.realpath((folder / name).path) == f"{os.path.realpath(folder.path)}/{name}"
