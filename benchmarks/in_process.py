"""Runs the real steps in this process, so that many runs share one Spark session and one import of TensorFlow.

One worker serves all shards, which differs from several workers by rounding alone. Nothing goes to MLflow.
"""

import importlib
import time
from contextlib import ExitStack, nullcontext
from unittest import mock

from trimtab.errors import EXIT_PASSED, EXIT_REJECTED
from trimtab.runners.execution import module_of
from trimtab.runs.context import StepContext
from trimtab.runs.results import Manifest
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import current_manifests
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.spec.graph import step_named
from trimtab.store.events import EventWriter
from trimtab.training.job import Job
from trimtab.workers.liveness import Pulse
from trimtab.workers.protocol import events_folder


def context_for(run: RunFolder, output=None) -> StepContext:
    return StepContext(run, output, current_manifests(run), lambda text: None, lambda *_: None)


def run_step(run: RunFolder, name: str, spark=None, function=None) -> Manifest:
    """`function` stands in for the step's own."""
    step, started = step_named(name), time.monotonic()
    attempt, module = run.new_attempt(step), importlib.import_module(module_of(step))
    with ExitStack() as stack:
        if spark:
            stack.enter_context(mock.patch.object(module, "spark_session", lambda *_: nullcontext(spark)))
        if name == "train":
            stack.enter_context(mock.patch.multiple(module, run_group=_one_worker, Relay=mock.DEFAULT))
        done = (function or module.run)(context_for(run, run.folder(name, attempt)))
    manifest = Manifest(
        step=name,
        attempt=attempt,
        fingerprint=run.fingerprint(step),
        seconds=time.monotonic() - started,
        exit_status=EXIT_PASSED if done.rejection is None else EXIT_REJECTED,
        message=done.rejection or "",
        verdict=done.verdict,
        other_verdicts=done.other_verdicts,
        result=done.result,
    )
    run.record_attempt(manifest)
    return manifest


def _one_worker(module, folder, workers, start, *_, **__) -> None:
    from trimtab.training.group import Group
    from trimtab.training.loop import TrainingLoop
    from trimtab.training.worker_context import WorkerContext

    assert workers == 1
    events = events_folder(folder, start)
    writer, pulse = EventWriter(events, 0), Pulse(events, 0)
    place = WorkerContext(Job.load(folder), folder, start, Group(), writer, pulse, "/device:CPU:0")
    with (folder / CODE_FOLDER).on_disk() as code:
        TrainingLoop(place, code, 1 << 32).run()
