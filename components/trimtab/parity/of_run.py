"""Parity of a run's best model."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from trimtab.metrics.scores import rank
from trimtab.parity.causes import Finding
from trimtab.parity.comparison import REFERENCES
from trimtab.parity.experiments import Experiments
from trimtab.parity.feeding.stream import check_stream, miscounted
from trimtab.parity.reruns import Reruns
from trimtab.parity.trial import Contender, Trial
from trimtab.parity.wording import percent, verdict
from trimtab.runs.by_label import one_verdict
from trimtab.runs.context import StepContext
from trimtab.runs.results import Verdict
from trimtab.serving.network import Network
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.training.job import Job, in_run


def judge_run(context: StepContext, streamed: Network, folder: Path, is_behind_trees: bool) -> Verdict:
    """`folder` is what `streamed` was loaded from."""
    blend, trained = context.blended, context.folder("train")
    job, name = Job.load(trained), blend["built_as"]
    recipe = next(recipe for recipe in job.recipes if recipe.name == name)
    [entry] = (model for model in context.trained["models"] if model["name"] == name)
    epochs, xla = len(entry["rows_per_epoch"]), context.trained["xla"][name]
    warm = in_run(trained, job.first_weights[name]).read_bytes() if name in job.first_weights else None
    with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
        trial = Trial(context, recipe, folder / CODE_FOLDER, Path(scratch), epochs, xla, warm)
        if is_behind_trees and job.shards > 1:  # More could be learnt, so one unlucky fit must not set the bar.
            trial.least_fits = REFERENCES
        play = cache(partial(check_stream, trial, job))

        def judged(trial: Trial) -> Verdict:
            return _judge(trial, job, blend["best"], trial.contender(streamed), play)

        verdicts = {label: judged(one) for label, one in trial.by_label().items()}
        return one_verdict(verdicts) if verdicts else judged(trial)


def _judge(trial: Trial, job: Job, name: str, streamed: Contender, play: Callable[[int], Finding | None]) -> Verdict:
    """`play` checks the stream of an epoch."""
    comparison, bar = trial.compare(streamed), trial.min_share
    epoch, miscount = miscounted(trial.context.trained["models"], trial.train.available) or (0, None)
    # Beside a fit on all rows, one more pass over them by our own reader costs little.
    is_cheap = not trial.train.is_sample and job.settings.reader == "arrow"
    if is_cheap or miscount or not comparison.is_clear_pass(bar):
        finding = play(epoch)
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
    if finding := _earlier_epoch(trial, job):
        return verdict(trial, name, comparison, finding, note)
    experiments = Experiments(trial, job, reruns, comparison)
    finding = experiments.explain()
    if is_stand_in and finding.cause in ("few_rows", "chance"):
        doubt = "Inconclusive: the sample is too small for these shards. Raise parity.max_fit_rows or parity.max_rows."
        return verdict(trial, name, comparison, note=note, doubt=doubt, experiments=experiments.done)
    return verdict(trial, name, comparison, finding, note, experiments=experiments.done)


def _earlier_epoch(trial: Trial, job: Job) -> Finding | None:
    """Where the model does not have its best epoch's weights: whether those would have closed half of the gap."""
    [history] = (m["history"] for m in trial.context.trained["models"] if m["name"] == trial.recipe.name)
    kept, score = history[(trial.context.blended["epochs"] or 0) - 1], trial.curves()["score"]
    best, reference = (
        min((entry for entry in entries if entry["validation"]), key=lambda e: rank(e["validation"], job.metric))
        for entries in (history, trial.histories[0])
    )
    ours, earlier, theirs = (entry["validation"].get(score) for entry in (kept, best, reference))
    if best is kept or None in (ours, earlier, theirs) or 2 * abs(earlier - ours) < abs(theirs - ours):
        return None
    evidence = f"Its {score} is {ours:.4g} after epoch {kept['epoch']}, and was {earlier:.4g} after {best['epoch']}."
    if job.settings.keep == "last":
        return Finding("kept_epoch", evidence, "Remove train.keep, so that the best epoch ships.", "train.keep")
    return Finding("kept_epoch", evidence, "Remove the EarlyStopping callback's restore_best_weights, or train anew.")
