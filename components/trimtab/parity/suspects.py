"""The settings of a run that are known to let a model fall behind training in memory."""

from typing import NamedTuple

from trimtab.dataset.label_mix import LabelMix
from trimtab.parity.causes import Finding
from trimtab.parity.trial import Trial
from trimtab.parity.wording import more_time
from trimtab.spec.training import Averaging
from trimtab.training.job import Job
from trimtab.training.plan import most_replicas


class Suspect(NamedTuple):
    reason: str
    remedy: str
    setting: str


def suspects(trial: Trial, job: Job) -> list[Suspect]:
    """The likeliest first."""
    settings, found = job.settings, []
    for name, section in (("materialize", trial.context.pipeline.materialize), ("train", settings)):
        if not section.shuffle:
            found.append(Suspect(f"{name}.shuffle is off", f"Set {name}.shuffle to true.", f"{name}.shuffle"))
    if uneven := unevenness(trial):
        found.append(Suspect(f"as stored, {uneven}", "Set materialize.shuffle to true.", "materialize.shuffle"))
    usual = Averaging(bits=settings.averaging.bits, overlap=settings.averaging.overlap)
    if job.replicas > 1 and settings.averaging != usual:
        found.append(Suspect("train.averaging is set", "Remove train.averaging.", "train.averaging"))
    steps = settings.epochs * -(-trial.train.available // trial.batch_size)
    if job.replicas > (most := most_replicas(steps)):
        reason = f"{job.replicas} replicas share {steps:,} steps"
        found.append(Suspect(reason, f"Set shards: {most}, or train.strategy: auto.", "shards"))
    if settings.strategy == "sync" and job.shards > 1 and not settings.split_batch:
        reason = f"a step takes {job.shards} batches"
        found.append(Suspect(reason, "Set train.split_batch: true.", "train.split_batch"))
    if settings.keep == "last":
        found.append(Suspect("train.keep is last", "Remove train.keep.", "train.keep"))
    return found


def unevenness(trial: Trial) -> str | None:
    return LabelMix.model_validate(trial.context.sharded["label_mix"]).unevenness()


def suspected(trial: Trial, job: Job, known: str) -> Finding:
    """For a shortfall whose cause there is no time to find."""
    evidence = f"{known} There was no time for the experiments that would show why."
    if found := suspects(trial, job):
        reason, remedy, setting = found[0]
        evidence += f" The likeliest cause is that {reason}."
    elif job.replicas > 1:
        remedy, setting = "Set train.strategy: hop, which trains as one process would.", "train.strategy"
    else:
        remedy, setting = "Look in the builder for state or callbacks that act otherwise outside `fit`.", None
    return Finding("unexplained", evidence.strip(), f"{remedy} {more_time(trial, fits=6)}", setting)
