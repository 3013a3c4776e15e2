"""Starts the workers and watches them. Loads no TensorFlow itself."""

import math
import os
from functools import partial

from trimtab.errors import StepFailed, error_for
from trimtab.serving.recipe import Recipe
from trimtab.spec.secrets import Scrubber
from trimtab.steps.context import Outcome, StepContext
from trimtab.store.builder_code import find_builder
from trimtab.store.events import EventReader
from trimtab.store.manifest import Verdict
from trimtab.store.summary import DATASETS_FOLDER
from trimtab.tracking.relay import Relay
from trimtab.training.history import History, epoch_line
from trimtab.training.job import Job
from trimtab.workers.kubernetes_objects import IMAGE_VARIABLE
from trimtab.workers.local import run_group
from trimtab.workers.protocol import WorkerDied, events_folder, log_file

_WORKER = "trimtab.training.worker"


def run(context: StepContext) -> Outcome:
    job, imports = _prepare(context)
    relay = Relay(context.run, context.output.name, context.say)
    close_as: str | None = "KILLED"
    try:
        history, close_as = _train(context, job, relay), None
    except Exception:
        close_as = "FAILED"
        raise
    finally:
        relay.stop(close_as)
    models = history.models()
    result = {"models": models, "devices": history.devices, "imports": imports, **history.traits}
    if any(model["status"] == "trained" for model in models):
        return Outcome(result)
    message = "Every model diverged.\n" + "\n".join(f"{m['name']}: {m['message']}" for m in models[:5])
    return Outcome(result, Verdict(name="train", passed=False, message=message))


def _train(context: StepContext, job: Job, relay: Relay) -> History:
    """On Kubernetes, a group that loses a pod starts again from the first epoch."""
    folder, scrub, start = context.output, Scrubber(context.pipeline.model_dump()), 0
    settings, pods = context.pipeline.kubernetes.for_workers(), None
    if os.environ.get(IMAGE_VARIABLE):
        from trimtab.workers.kubernetes import PodLauncher

        pods = PodLauncher(context.run.record.uid, settings, job.settings.device, scrub, context.say)
    while True:
        history = History(job.recipes)
        follow = partial(_follow, context, EventReader(events_folder(folder, start), job.workers), history, relay)
        try:
            if pods:
                pods.run_group(_WORKER, folder, job.workers, start, follow)
            else:
                run_group(_WORKER, folder, job.workers, scrub, follow)
            follow()
            if unfinished := [model["name"] for model in history.models() if model["status"] == "stopped"]:
                raise StepFailed(
                    f"A worker exited with status 0 before '{unfinished[0]}' was trained. Look for an exit in the "
                    f"builder's code; the workers' logs are in {folder}"
                )
            return history
        except WorkerDied as death:
            follow()
            # Kubernetes stops a failed Job's other pods, so there any worker's own error is the cause.
            if error := history.errors.get(death.index) or (
                next(iter(history.errors.values()), None) if pods else None
            ):
                log = log_file(folder, error["worker"], start)
                message = f"worker {error['worker']}: {error['message']}\nThe traceback is in {log}"
                raise error_for(error["exit_status"], message) from None
            if not pods or start == settings.restarts:
                raise StepFailed(f"worker {death.index} {death}") from None
            start += 1
            context.say(f"worker {death.index} {death}; starting the workers again ({start} of {settings.restarts})")


def _follow(context: StepContext, events: EventReader, history: History, relay: Relay) -> None:
    for event in events.new_events():
        history.add(event)
        if event["kind"] == "epoch":
            relay.epoch(event)
            context.say(epoch_line(event, context.pipeline.train.epochs))
        elif event["kind"] == "diverged":
            context.say(f"{event['model']} diverged on worker {event['worker']}, {event['message']}")
    if report := events.progress():
        context.advance(report["done"], report["total"], report["text"])


def _prepare(context: StepContext) -> tuple[Job, dict[str, list[str]]]:
    """Writes the job and a copy of the builders' code, so that editing the code meanwhile changes nothing."""
    pipeline, shard_rows = context.pipeline, context.result("shard")["shard_rows"]
    builders = {model.build: find_builder(pipeline, model.build) for model in pipeline.models}
    for builder in builders.values():
        builder.save(context.output)
    steps = math.ceil(shard_rows[0] / pipeline.train.batch_size)
    recipes = [
        Recipe(p.name, builders[p.build].reference, p.params, builders[p.build].folder_name, pipeline.seed, steps)
        for p in pipeline.model_plans()
    ]
    workers = min(pipeline.train.workers, len(shard_rows))
    if workers < pipeline.train.workers:
        context.say(f"This run id started with {workers} shards, so only as many workers run. Set shards for more.")
    job = Job(
        datasets=f"materialize/{context.before['materialize'].attempt}/{DATASETS_FOLDER}",
        encoding=context.encoding(),
        recipes=recipes,
        settings=pipeline.train,
        shards=len(shard_rows),
        workers=workers,
        seed=pipeline.seed,
    )
    job.save(context.output)
    return job, {plan.name: sorted(builders[plan.build].imports) for plan in pipeline.model_plans()}
