"""Starts the workers and watches them. Loads no TensorFlow itself."""

import itertools
import os
from collections.abc import Mapping
from functools import partial

from trimtab.dataset.readers import worker_python
from trimtab.dataset.shards import shard_sizes
from trimtab.errors import StepFailed, error_for
from trimtab.models import warm_start
from trimtab.models.defaults import planned
from trimtab.parity.beside import Beside
from trimtab.preflight.checks import check_params
from trimtab.preflight.machine import check_reader
from trimtab.runs.context import Outcome, StepContext
from trimtab.runs.results import Verdict
from trimtab.serving import Recipe
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.spec.models import ModelPlan
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import Scrubber
from trimtab.store.builder_code import BuilderCode
from trimtab.store.events import EventReader
from trimtab.store.model_code import find_model
from trimtab.tracking.fitness import check_tracking
from trimtab.tracking.relay import Relay
from trimtab.training.checkpoints.files import plan_resume
from trimtab.training.job import Job
from trimtab.training.progress import Progress
from trimtab.training.results import Results, event_line
from trimtab.training.search import Searches
from trimtab.workers.kubernetes.objects import IMAGE_VARIABLE
from trimtab.workers.liveness import Watchdog
from trimtab.workers.local import run_group
from trimtab.workers.protocol import FewerPlaces, WorkerDied, events_folder, log_file

_WORKER = "trimtab.training.worker"
_FEW_STEPS = 250
"""On a shard, over all epochs. The outer momentum needs some 20 rounds to make up for the averaging."""


def run(context: StepContext) -> Outcome:
    # Before any GPU is taken: an orchestrator has checked nothing, and a file may have been damaged since the scan.
    check_tracking(context.pipeline, context.run.store)
    for split in ("train", "validation"):
        context.split(split).verify()
    job, searches, imports = _prepare(context)
    _warn_of_small_shards(context, job)
    relay = Relay(context.run, context.output.name, job.recipes, context.say)
    close_as: str | None = "KILLED"
    beside = Beside(context, job)
    try:
        results, restarts = _train(context, job, searches, relay, beside)
        result, close_as = results.collect(), None
        results.remove_earlier_checkpoints()
        result["imports"], result["restarts"] = imports, restarts
        if job.plan:
            result["plan"] = {**job.plan.model_dump(), "sentence": job.plan.sentence(context.pipeline.train)}
    except Exception:
        close_as = "FAILED"
        raise
    finally:
        relay.stop(close_as)
        beside.stop()
    models = result["models"]
    if any(model["status"] == "trained" for model in models):
        return Outcome(result)
    lost = [model for model in models if model["status"] == "diverged"]
    which = "model" if lost == models else "model that halving kept"
    message = f"Every {which} diverged.\n" + "\n".join(f"{m['name']}: {m['message']}" for m in lost[:5])
    return Outcome(result, Verdict(name="train", passed=False, message=message))


def _train(context: StepContext, job: Job, searches: Searches, relay: Relay, beside: Beside) -> tuple[Results, int]:
    """A group that loses a worker starts again, from the last checkpoints. Also returns how often it did."""
    folder, scrub, lost, results = context.output, Scrubber(context.pipeline.model_dump()), 0, None
    settings, pods, restarts = context.pipeline.kubernetes.for_workers(), None, job.settings.restarts
    if os.environ.get(IMAGE_VARIABLE):
        from trimtab.workers.kubernetes.group import PodLauncher

        pods = PodLauncher(context.run.record.uid, settings, job.settings.device, scrub, context.say)
        restarts = settings.restarts if "restarts" in settings.model_fields_set else restarts
    else:
        check_reader(context.pipeline)
    launch = pods.run_group if pods else partial(run_group, scrub=scrub, python=worker_python(job.settings.reader))
    starts, records = itertools.count(), dict[str, Progress]()
    while True:
        start = next(starts)
        if pods:
            if start:  # Its pod is one of the run's too.
                beside.stop()
            pods.clear_earlier_groups()
        job, resumed = _with_due_rounds(context, job, searches, start, records)
        if pods and (lost or (resumed and not start)):
            pods.is_resuming = True
        relay.add(job.recipes)
        _tell_resume(context, job, {name: one for name, one in resumed.items() if records.get(name) != one}, relay)
        results, events = Results(job, folder, results), events_folder(folder, start)
        watchdog = Watchdog(events, job.workers, job.settings.frozen_seconds, job.settings.stalled_seconds)
        follow = partial(_follow, context, job, EventReader(events, job.workers), results, relay, beside)
        try:
            launch(_WORKER, folder, job.workers, start, watchdog, follow)
            follow()
            if results.has_grown:
                context.say("Starting new workers, to give back the memory that finished models left behind")
                continue
            if not results.checkpoints:
                raise StepFailed(
                    "A worker exited with status 0 before the models were trained. Look for an exit in the "
                    f"builder's code; the workers' logs are in {folder}"
                )
            if not job.search_epochs:
                return results, lost
            records = {name: checkpoint.progress() for name, checkpoint in results.checkpoints.items()}
        except FewerPlaces as room:
            context.say(f"Only {room.count} of {job.workers} workers have a place ({room}); they take over all shards")
            (job := job.model_copy(update={"workers": room.count})).save(folder)
        except WorkerDied as death:
            follow()
            if results.to_watch:
                names = ", ".join(results.to_watch)
                context.say(f"{names} stopped being finite; training again from the last checkpoint, to find the cause")
                (job := job.model_copy(update={"watched": job.watched | results.to_watch})).save(folder)
                continue
            # A worker's own error is the cause, whichever of the others it brought down first.
            if error := results.errors.get(death.index) or next(iter(results.errors.values()), None):
                log = log_file(folder, error["worker"], start)
                message = f"worker {error['worker']}: {error['message']}\nThe traceback is in {log}"
                raise error_for(error["exit_status"], message) from None
            account = f"worker {death.index} {death}"
            account += f"\nIt was {doing}" if (doing := watchdog.doing(death.index)) else ""
            if death.is_free:
                context.say(f"{account}; the workers wait for a place again")
                continue
            if lost == restarts:
                raise StepFailed(
                    f"{account}. Run again with the same --run-id to go on from the checkpoints."
                ) from None
            lost += 1
            context.say(f"{account}; starting the workers again ({lost} of {restarts})")


def _with_due_rounds(
    context: StepContext, job: Job, searches: Searches, start: int, records: Mapping[str, Progress]
) -> tuple[Job, Mapping[str, Progress]]:
    """Adds each round of a search whose earlier ones are scored, in `records` or by an earlier attempt.

    Also returns the records of the checkpoints that the workers will go on from.
    """
    while True:
        if searches.is_due(job, records):
            larger = searches.next_job(job, records)
            context.say(f"The search goes on with {', '.join(r.name for r in larger.recipes[len(job.recipes) :])}")
            (job := larger).save(context.output)
        records = plan_resume(job, context.output, start, context.say)
        if not searches.is_due(job, records):
            return job, records


def _follow(
    context: StepContext, job: Job, events: EventReader, results: Results, relay: Relay, beside: Beside
) -> None:
    for event in events.new_events():
        results.add(event)
        if event["kind"] == "epoch":
            relay.epochs(event["model"], [event])
        if line := event_line(event, job.settings.epochs):
            context.say(line)
    if report := events.progress():
        context.advance(report["done"], report["total"], report["text"])
        beside.follow(report["done"], report["total"])


def _tell_resume(context: StepContext, job: Job, records: Mapping[str, Progress], relay: Relay) -> None:
    for name, record in records.items():
        relay.epochs(name, record.history)
        waits_at_a_rung = job.settings.halving and record.weights_sha256
        if record.is_due(job.settings.epochs) and not waits_at_a_rung:
            within = f", after {record.turn} shards" * bool(record.turn) + f", step {record.step}" * bool(record.step)
            context.say(f"{name} resumes from its checkpoint in epoch {record.epoch + 1}{within}")


def _warn_of_small_shards(context: StepContext, job: Job) -> None:
    steps = min(recipe.steps_per_epoch for recipe in job.recipes) * job.settings.epochs
    if job.replicas > 1 and steps < _FEW_STEPS:
        context.say(
            f"Each shard has {context.sharded['shard_rows'][0]:,} rows and gets {steps:,} steps in all, which "
            "may be too few for averaging to keep up with training in memory. Set train.strategy: hop or auto, or use "
            "fewer shards or more epochs."
        )


def _prepare(context: StepContext) -> tuple[Job, Searches, dict[str, list[str]]]:
    """Writes the job and a copy of the builders' code, so that editing the code meanwhile changes nothing."""
    check_params(context.pipeline)
    (pipeline, plan), shard_rows = planned(context), context.sharded["shard_rows"]
    if pipeline.train != context.pipeline.train:
        context.say(
            f"For {sum(shard_rows):,} rows: {pipeline.train.epochs} epochs, in batches of {pipeline.train.batch_size}"
        )
    if len(shard_rows) < pipeline.train.workers:
        context.say(f"This run id started with {len(shard_rows)} shards, so no more workers run. Set shards for more.")
    if plan:
        if plan.allowed > 1:
            context.say(plan.sentence(pipeline.train))
        pipeline = pipeline.model_copy(update={"train": plan.applied(pipeline.train)})
        shard_rows = shard_sizes(sum(shard_rows), plan.shards)
    builders = _saved_builders(context, pipeline)
    searches = Searches(pipeline, recipe_of := partial(_recipe, pipeline, shard_rows, builders))
    materialized = f"materialize/{context.before['materialize'].attempt}"
    warm = warm_start.takes_earlier_weights(pipeline)
    job = Job(
        datasets=f"{materialized}/{DATASETS_FOLDER}",
        encoding=context.encoding(),
        recipes=list(map(recipe_of, pipeline.model_plans())),
        settings=pipeline.train,
        shards=len(shard_rows),
        workers=min(pipeline.train.workers, len(shard_rows)),
        seed=pipeline.seed,
        metric=pipeline.metric,
        threshold=pipeline.threshold,
        first_weights=dict.fromkeys(warm, f"{materialized}/{warm_start.WEIGHTS_FILE}"),
        search_epochs=searches.search_epochs,
        plan=plan,
    )
    job.save(context.output)
    return job, searches, {name: sorted(builder.imports) for name, builder in builders.items()}


def _saved_builders(context: StepContext, pipeline: Pipeline) -> dict[str, BuilderCode]:
    """By each model's name."""
    attempts, builders = context.output.parent, dict[str, BuilderCode]()
    earlier = [attempts / name for name in attempts.children() if name != context.output.name]
    saved = set()
    for model in pipeline.models:
        if (builder := find_model(pipeline, model)).folder_name not in saved:
            builder.save(context.output, earlier)
            saved.add(builder.folder_name)
        builders |= dict.fromkeys(model.names(), builder)
    return builders


def _recipe(pipeline: Pipeline, shard_rows: list[int], builders: Mapping[str, BuilderCode], plan: ModelPlan) -> Recipe:
    batch_size = plan.batch_size or pipeline.train.batch_size
    steps = pipeline.train.epoch_steps(shard_rows, batch_size)
    return builders[plan.name].recipe(plan, pipeline.seed, steps, batch_size, pipeline.train.epochs)
