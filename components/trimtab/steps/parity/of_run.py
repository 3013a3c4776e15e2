"""Parity of a run's best model."""

import tempfile
from dataclasses import replace
from pathlib import Path

from trimtab.serving.model import ServedModel
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.steps.context import StepContext
from trimtab.steps.parity.experiments import Experiments
from trimtab.steps.parity.reruns import Reruns
from trimtab.steps.parity.stream import check_stream, miscounted
from trimtab.steps.parity.trial import Contender, Trial
from trimtab.steps.parity.wording import percent, verdict
from trimtab.store.manifest import Verdict
from trimtab.store.summary import MODEL_FOLDER
from trimtab.tracking.model_folder import NETWORK_FOLDER
from trimtab.training.devices import use_available_device
from trimtab.training.job import Job, in_run


def judge_run(context: StepContext) -> Verdict:
    use_available_device(context.pipeline.train.device)
    blend, trained = context.result("blend"), context.folder("train")
    job, name = Job.load(trained), blend["built_as"]
    recipe = next(recipe for recipe in job.recipes if recipe.name == name)
    epochs, xla = blend.get("epochs") or context.pipeline.train.epochs, context.result("train")["xla"][name]
    warm = in_run(trained, job.first_weights[name]).read_bytes() if name in job.first_weights else None
    with (
        (context.folder("blend") / MODEL_FOLDER / NETWORK_FOLDER).on_disk() as folder,
        tempfile.TemporaryDirectory(prefix="trimtab-") as scratch,
    ):
        trial = Trial(context, recipe, folder / CODE_FOLDER, Path(scratch), epochs, xla, warm)
        return _judge(trial, job, blend["best"], trial.contender(ServedModel(folder).network))


def _judge(trial: Trial, job: Job, name: str, streamed: Contender) -> Verdict:
    comparison, bar = trial.compare(streamed), trial.min_share
    epoch, miscount = miscounted(trial.context.result("train")["models"], trial.train.available) or (0, None)
    # Beside a fit on all rows, one more pass over them by our own reader costs little.
    is_cheap = not trial.train.is_sample and job.settings.reader == "arrow"
    if is_cheap or miscount or not comparison.is_clear_pass(bar):
        finding = check_stream(trial, job, epoch)
        if finding and miscount:
            finding = replace(finding, evidence=f"{miscount.evidence} {finding.evidence}")
        if finding or miscount:
            return verdict(trial, name, comparison, finding or miscount)
    comparison, reruns, note = trial.settle(streamed), Reruns(trial, job), ""
    is_stand_in = trial.train.is_sample and comparison.passes(bar) is True
    if is_stand_in:
        # A fit on fewer rows is easy to match, so the stream must match it on those same rows too.
        note = f"Trained on all rows, {name} reaches {percent(comparison.share)}."
        name, comparison = f"Streamed on the sample, {name}", trial.settle(reruns.train(False, job.shards))
    if comparison.passes(bar) is not False:
        return verdict(trial, name, comparison, note=note)
    experiments = Experiments(trial, job, reruns, comparison)
    finding = experiments.explain()
    if is_stand_in and finding.cause in ("few_rows", "chance"):
        doubt = "Inconclusive: the sample is too small for these shards. Raise parity.max_fit_rows or parity.max_rows."
        return verdict(trial, name, comparison, note=note, doubt=doubt, experiments=experiments.done)
    return verdict(trial, name, comparison, finding, note, experiments=experiments.done)
