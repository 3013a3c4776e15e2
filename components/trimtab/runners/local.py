"""Runs the whole graph on this machine."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from trimtab.errors import EXIT_PASSED, error_for
from trimtab.preflight.checks import check_before_start
from trimtab.process.forking import BASE, MLFLOW, TENSORFLOW, Forks
from trimtab.process.launching import Child, fork_server, python_command
from trimtab.process.progress import reporter
from trimtab.runners.execution import Call, execute, execute_alone, write_summary
from trimtab.runs.cleaning import DATABASE_LOG, IMPORTS_LOG
from trimtab.runs.leases import WHOLE_RUN, Lease
from trimtab.runs.results import Summary
from trimtab.runs.run_folder import RunFolder, new_run_id
from trimtab.spec.graph import Step, stages
from trimtab.spec.loading import load_pipeline
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location
from trimtab.tracking.server import is_new_database, tracking_uri
from trimtab.workers.kubernetes.objects import IMAGE_VARIABLE

Result = TypeVar("Result")
_TRAINING = (*TENSORFLOW, "trimtab.training.loop")


def run(
    file: str | os.PathLike[str] | Mapping[str, Any],
    store: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    run_id: str | None = None,
    as_of: datetime | None = None,
) -> Summary:
    """Runs a pipeline file and returns the summary, whether the run passed or was rejected.

    A mapping stands for the file's content, and its relative paths start at the working folder.
    Raises `InputError` where the command would exit with 2, and `StepFailed` where it would exit with 1.
    """
    summary = run_pipeline(load_pipeline(file, overrides), store, run_id, as_of)
    if summary["status"] == "failed":
        raise error_for(summary["exit_status"], summary["message"])
    return summary


def run_pipeline(
    pipeline: Pipeline,
    store: str | os.PathLike[str] | None,
    run_id: str | None,
    as_of: datetime | None,
    calls: Mapping[str, Call] | None = None,
) -> Summary:
    """`calls` has, by a step's name, what does its work in place of a process of its own."""
    location = Location.of(store or pipeline.default_store)
    check_before_start(pipeline, location, starts_spark="materialize" not in (calls or {}))
    uri = tracking_uri(pipeline, location)
    folder = RunFolder.open(pipeline, location, new_run_id() if run_id is None else run_id, as_of)
    lease = Lease(folder, WHOLE_RUN)
    with (
        reporter() as progress,
        lease.held(partial(progress.say, "run")),
        _forks(folder, BASE + MLFLOW + _TRAINING) as forks,
        _database_in_the_making(uri, folder, forks),
    ):
        progress.say("run", f"{folder.record.run_id} in {folder.location}")
        is_sound = True
        for stage in stages():
            steps = [step for step in stage if is_sound or step.always]
            tasks = [partial(execute, folder, s, progress, forks=forks, call=(calls or {}).get(s.name)) for s in steps]
            manifests = _together(tasks, lease)
            is_sound &= all(manifest.exit_status == EXIT_PASSED for manifest in manifests)
        return write_summary(folder)


def run_step(folder: RunFolder, step: Step) -> tuple[int, str]:
    lease = Lease(folder, step.name)
    # Alone, a step has one process and nothing to share. Workers on this machine do.
    shares = step.name == "train" and not os.environ.get(IMAGE_VARIABLE) and folder.pipeline.train.reader == "arrow"
    with (
        reporter() as progress,
        lease.held(partial(progress.say, step.name)),
        _forks(folder, BASE + _TRAINING) if shares else nullcontext() as forks,
    ):
        return _together([partial(execute_alone, folder, step, progress, forks=forks)], lease)[0]


def _forks(folder: RunFolder, libraries: Sequence[str]) -> AbstractContextManager[Forks | None]:
    """CUDA does not survive a fork, and an import might have touched it. So on GPUs every process starts anew."""
    is_safe = folder.pipeline.train.device == "cpu"
    return fork_server(libraries, folder.location / IMPORTS_LOG) if is_safe else nullcontext()


@contextmanager
def _database_in_the_making(uri: str, folder: RunFolder, forks: Forks | None) -> Iterator[None]:
    """A new MLflow database takes seconds to make, which are better spent while Spark starts."""

    def make() -> None:
        command, log = python_command("trimtab.tracking.server", uri), folder.location / DATABASE_LOG
        Child(command, log, Scrubber(), forks=forks, libraries=MLFLOW).stop(grace_seconds=60)

    maker = threading.Thread(target=make, daemon=True)
    if is_new_database(uri):
        maker.start()
    try:
        yield
    finally:
        if maker.is_alive():
            maker.join(20)


def _together(tasks: Sequence[Callable[[threading.Event], Result]], lease: Lease) -> list[Result]:
    """An interrupt reaches only the main thread. It tells the tasks, and waits until they have cleaned up."""
    stopping = threading.Event()
    with ThreadPoolExecutor(max(1, len(tasks))) as pool:
        try:
            return [future.result() for future in [pool.submit(task, stopping) for task in tasks]]
        except BaseException:
            lease.leave()
            raise
        finally:
            stopping.set()
