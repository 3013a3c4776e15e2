"""Does a step's work in a pod like a worker's, with its image and its device. Run as a module, it is that pod.

A CronJob has all steps in one pod, which would otherwise hold a GPU for the whole run and could starve the workers.
"""

import math
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from trimtab.errors import StepFailed
from trimtab.process.isolation import Listener, ending_of, outcome_from, without_secrets
from trimtab.runs.context import Outcome, StepContext
from trimtab.runs.results import Manifest
from trimtab.runs.run_folder import RunFolder, RunRecord
from trimtab.spec.kubernetes import Pod
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import Scrubber
from trimtab.store.events import EventReader, EventWriter
from trimtab.store.location import Location
from trimtab.workers.kubernetes import heartbeat
from trimtab.workers.kubernetes.group import PodLauncher
from trimtab.workers.liveness import Pulse, Watchdog
from trimtab.workers.protocol import EXIT_STOPPED, WorkerDied, events_folder, log_file

_CALL_FILE = "call.json"


def call_in_pod(
    module: str, context: StepContext, log: Location, scrub: Callable[[str], str], listener: Listener, *_: Any
) -> Outcome:
    """As `isolation.call`. The pod's log is in the context's folder, as a worker's would be."""
    run, folder, settings = context.run, context.output, context.pipeline.kubernetes
    name, pod = module.rpartition(".")[2], settings.for_workers()
    own = settings.steps.get(name, Pod()).under(pod)
    pod = pod.model_copy(update={"secrets": own.secrets, "resources": own.resources})
    call = {
        "module": module,
        "pipeline": _without_access(run.pipeline, with_mlflow=name == "compare"),
        "store": run.store.uri,
        "record": run.record.model_dump(mode="json"),
        "before": {name: manifest.model_dump(mode="json") for name, manifest in context.before.items()},
    }
    (folder / _CALL_FILE).write_json(call)
    events, ending = EventReader(events_folder(folder), 1), list[Any]()

    def follow() -> None:
        if listener.stopping.is_set():
            raise StepFailed("it was stopped.")
        for event in events.new_events():
            if event["kind"] == "say":
                listener.say(event["text"])
            else:
                ending[:] = event["ending"]
        if report := events.progress():
            listener.advance(report["done"], report["total"], report["text"])

    launcher = PodLauncher(run.record.uid, pod, run.pipeline.train.device, scrub, listener.say)
    watchdog = Watchdog(events_folder(folder), 1, run.pipeline.train.frozen_seconds, math.inf)
    try:
        launcher.run_group(__name__, folder, 1, 0, watchdog, follow)
    except WorkerDied as death:
        raise StepFailed(f"Its pod {death}") from None
    follow()
    if not ending:
        raise StepFailed(f"Its pod ended with no result. See {log_file(folder, 0)}")
    return outcome_from(without_secrets(ending, scrub), log_file(folder, 0))


def _without_access(pipeline: Pipeline, with_mlflow: bool) -> dict[str, Any]:
    """The settings, less all that says how to reach the source, since that may hold a password."""
    left_out = {"source": True, "spark": True, "tracking": set() if with_mlflow else {"uri"}}
    settings = pipeline.model_dump(mode="json", exclude_unset=True, exclude=left_out)  # type: ignore[arg-type]
    return settings | {"source": {"path": "unknown", "sql": pipeline.source.sql}}


def main() -> None:
    folder = Location.of(sys.argv[1])
    signal.signal(signal.SIGTERM, lambda *_: os._exit(EXIT_STOPPED))
    events, call = EventWriter(events_folder(folder), 0), (folder / _CALL_FILE).read_json()
    Pulse(events_folder(folder), 0).start()
    heartbeat.follow(folder, 0)
    pipeline = Pipeline.model_validate(call["pipeline"])
    run, scrub = (
        RunFolder(pipeline, Location.of(call["store"]), RunRecord(**call["record"])),
        Scrubber(call["pipeline"]),
    )
    before = {name: Manifest.model_validate(stored) for name, stored in call["before"].items()}
    context = StepContext(run, folder, before, lambda text: events.emit("say", text=scrub(text)), events.progress)
    events.emit("ended", ending=without_secrets(ending_of(call["module"], lambda: context), scrub))
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
