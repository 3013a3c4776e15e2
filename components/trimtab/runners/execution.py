"""Runs one step of a run, or reuses it. Every runner ends up here."""

import errno
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from trimtab.errors import EXIT_PASSED, EXIT_REJECTED, InputError, StepFailed, TrimtabError
from trimtab.models.defaults import with_defaults
from trimtab.preflight.machine import check_installed
from trimtab.process import forking, isolation
from trimtab.process.forking import Forks
from trimtab.process.progress import PlainReporter
from trimtab.runs.context import Outcome, StepContext
from trimtab.runs.latest import record_latest
from trimtab.runs.results import Manifest, Manifests, Summary
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import SUMMARY_FILE, current_manifests, outcome, outdated_comparisons, summarise
from trimtab.spec.graph import Step
from trimtab.spec.secrets import Scrubber
from trimtab.store.json_values import digest
from trimtab.store.model_code import code_fingerprint, needs_unscaled
from trimtab.store.source_files import source_fingerprint
from trimtab.store.tokenizer_files import tokenizer_assets
from trimtab.tracking.server import tracking_uri
from trimtab.workers.kubernetes.objects import IMAGE_VARIABLE

LOG_FILE = "step.log"

Call = Callable[..., Outcome]
"""Does a step's work. It takes the arguments of `isolation.call`, and like that raises only `TrimtabError`."""


def module_of(step: Step) -> str:
    return "trimtab.steps." + step.name.replace("-", "_")


def execute(
    run: RunFolder,
    step: Step,
    reporter: PlainReporter,
    stopping: threading.Event,
    forks: Forks | None = None,
    call: Call | None = None,
) -> Manifest:
    """A failure is recorded and returned. It is raised only where the store has no room for the record."""
    try:
        return _execute(run, step, reporter, stopping, forks, call or _call_for(run, step))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise StepFailed(
            f"{step.name}: The disk is full ({os.strerror(error.errno)}): there is no room in the store, {run.store}. "
            "Free some, as `trimtab clean` does, and run it again."
        ) from None


def _call_for(run: RunFolder, step: Step) -> Call:
    if os.environ.get(IMAGE_VARIABLE) and run.pipeline.hands_over(step):
        from trimtab.workers.kubernetes import api, step_pod

        if api.has_token():  # A step whose pod was laid out for CPUs has none.
            return step_pod.call_in_pod
    return isolation.call


def _execute(
    run: RunFolder, step: Step, reporter: PlainReporter, stopping: threading.Event, forks: Forks | None, call: Call
) -> Manifest:
    before = current_manifests(run, with_publish=False)
    fingerprint, problem = run.fingerprint(step), None
    try:
        fingerprint.outside = _outside_inputs(run, step, before)
    except TrimtabError as error:
        problem = error
    last = run.current(step.name)
    if last and last.finished and last.fingerprint == fingerprint and not problem:
        reporter.ended(step.name, "rejected before" if last.exit_status else "reused", not last.exit_status)
        return last

    reporter.started(step.name)
    started, attempt = time.monotonic(), run.new_attempt(step)
    folder, scrub = run.folder(step.name, attempt), Scrubber(run.pipeline.model_dump())
    listener = isolation.Listener(partial(reporter.say, step.name), partial(reporter.advance, step.name), stopping)
    try:
        if problem:
            raise problem
        if call is isolation.call:  # Or the work is done in another pod, or on the caller's Spark.
            check_installed(step.needs, run.pipeline.spark)
        context = StepContext(run, folder, before, isolation.say, isolation.advance)
        if forks and step.needs == "spark":
            # Spark starts at once, and the server imports meanwhile what the later steps need.
            forks.line()
            forks = None
        libraries = forking.BASE + forking.TENSORFLOW * (step.needs == "tensorflow")
        done = call(module_of(step), context, folder / LOG_FILE, scrub, listener, forks, libraries)
        status, message = (EXIT_PASSED, "") if done.rejection is None else (EXIT_REJECTED, done.rejection)
    except TrimtabError as error:
        done, status, message = Outcome(), error.exit_status, scrub(str(error))
    manifest = Manifest(
        step=step.name,
        attempt=attempt,
        fingerprint=fingerprint,
        seconds=round(time.monotonic() - started, 2),
        exit_status=status,
        message=message,
        verdict=done.verdict,
        other_verdicts=done.other_verdicts,
        result=dict(done.result),
    )
    run.record_attempt(manifest)
    word = {EXIT_PASSED: "done in", EXIT_REJECTED: "rejected the run after"}.get(status, "failed after")
    reporter.ended(step.name, f"{word} {manifest.seconds:.1f} s", status == EXIT_PASSED)
    return manifest


def execute_alone(
    run: RunFolder, step: Step, reporter: PlainReporter, stopping: threading.Event, forks: Forks | None = None
) -> tuple[int, str]:
    """For an orchestrator. Returns the exit status and its reason; those of publish are the whole run's."""
    if step.always:
        execute(run, step, reporter, stopping, forks)
        summary = write_summary(run)
        return summary["exit_status"], summary["message"]
    before = current_manifests(run, with_publish=False)
    for name in step.after:
        if name not in before or before[name].exit_status:
            status, message = outcome(before)
            if status == EXIT_REJECTED:
                return status, f"{step.name} does not run, because the run is rejected. {message}"
            raise InputError(f"{step.name} cannot run yet in run '{run.record.run_id}'. {message}")
    manifest = execute(run, step, reporter, stopping, forks)
    return manifest.exit_status, manifest.message and f"{step.name}: {manifest.message}"


def write_summary(run: RunFolder) -> Summary:
    summary = summarise(run, current_manifests(run))
    (run.location / SUMMARY_FILE).write_json(summary)
    record_latest(run, summary)
    return summary


def _outside_inputs(run: RunFolder, step: Step, before: Manifests) -> str:
    match step.name:
        case "materialize":
            source, written = source_fingerprint(run.pipeline, run.record.as_of), run.pipeline.model_fields_set
            if tokenizers := [asset.fingerprint for asset in tokenizer_assets(run.pipeline).values()]:
                source = digest([source, tokenizers])
            return digest([source, "missing" in written]) if needs_unscaled(run.pipeline) else source
        case "train":
            code, chosen = code_fingerprint(run.pipeline), _chosen_defaults(run, before)
            return digest([code, chosen]) if chosen else code
        case "parity" if slices := run.pipeline.compare.slices:
            return digest(slices)
        case "compare":
            return digest([tracking_uri(run.pipeline, run.store), outdated_comparisons(run)])
        case "publish":
            attempts = [manifest.attempt for manifest in before.values()]
            return digest([tracking_uri(run.pipeline, run.store), attempts])
    return ""


def _chosen_defaults(run: RunFolder, before: Manifests) -> dict[str, Any] | None:
    """The models and `train` settings, if the data decided any. Writing out a key's usual default then changes them."""
    if "shard" not in before or before["shard"].exit_status:
        return None
    chosen = with_defaults(StepContext(run, run.location, before, isolation.say, isolation.advance))
    used, written = (
        one.model_dump(mode="json", include={"models", "train"}, exclude_defaults=True)
        for one in (chosen, run.pipeline)
    )
    return None if used == written else used
