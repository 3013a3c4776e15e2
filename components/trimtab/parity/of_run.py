"""Parity of a run's best model.

The reference is the best model's builder, or for a soup its best member's, with the same epochs, batch size, callbacks
and warm start. It reads the Parquet files with code of its own, so that it shares no fault with the stream. The stream
is compared with the stored rows in every run but one that passes after one fit on a sample or under `train.reader:
petastorm`, whose rows are only counted. That reads the training split twice, and holds a few 8-byte numbers a row.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from trimtab.metrics.scores import rank
from trimtab.parity import proofs
from trimtab.parity.beside import BESIDE_FOLDER
from trimtab.parity.budget import Budget, device_seconds
from trimtab.parity.causes import Finding
from trimtab.parity.comparison import REFERENCES
from trimtab.parity.experiments import Experiments
from trimtab.parity.feeding.stream import check_stream, miscounted
from trimtab.parity.fits import Fits
from trimtab.parity.reruns import Reruns
from trimtab.parity.shortened import against_shortened
from trimtab.parity.trial import Contender, Trial
from trimtab.parity.wording import more_time, percent, verdict
from trimtab.runs.by_label import one_verdict
from trimtab.runs.context import StepContext
from trimtab.runs.results import Verdict
from trimtab.serving.network import Network
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.store.json_values import storable
from trimtab.training.job import Job, in_run


def judge_run(context: StepContext, streamed: Network, folder: Path, is_behind_trees: bool) -> Verdict:
    """`folder` is what `streamed` was loaded from."""
    blend, trained, models = context.blended, context.folder("train"), context.trained["models"]
    job, name, given = Job.load(trained), blend["built_as"], context.pipeline.parity.seconds
    budget = Budget.of(job, models) if given == "auto" else Budget(given)
    recipe = next(recipe for recipe in job.recipes if recipe.name == name)
    [entry] = (model for model in models if model["name"] == name)
    epochs, xla = len(entry["rows_per_epoch"]), context.trained["xla"][name]
    warm = in_run(trained, job.first_weights[name]).read_bytes() if name in job.first_weights else None
    with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
        fits = Fits(context, recipe, folder / CODE_FOLDER, Path(scratch), epochs, xla, warm)
        fits.expect(device_seconds(job, entry))
        fits.load(trained / BESIDE_FOLDER)
        trial = Trial(fits, budget)
        trial.fits_label = streamed.fits_label
        if is_behind_trees and job.shards > 1:  # More could be learnt, so one unlucky fit must not set the bar.
            trial.least_fits = REFERENCES
        earlier = None if fits.whole else proofs.earlier_proof(trial, job)
        judge = _Judge(job, blend["best"], cache(partial(check_stream, trial, job)), earlier)
        trials = trial.by_label()
        whole = (
            one_verdict(judge.of_each(trials, streamed)) if trials else judge.verdict(trial, trial.contender(streamed))
        )
        is_dear = bool(fits.shortened or fits.whole) and (not fits.costs or fits.costs[-1].whole > proofs.LEAST_SECONDS)
        if whole.passed and is_dear and len(judge.proved) == max(1, len(trials)):
            proofs.keep_proof(trial, job, judge.proved)
    for file in (trained / BESIDE_FOLDER).children():
        if file.endswith(".npz") and whole.passed is not None:
            (trained / BESIDE_FOLDER / file).delete_file()
    whole.details |= {"seconds": round(budget.spent, 1), "budget_seconds": storable(round(budget.seconds, 1))}
    return whole


@dataclass(frozen=True)
class _Judge:
    job: Job
    name: str
    play: Callable[[int], Finding | None]
    """Checks the stream of an epoch."""
    earlier: proofs.Earlier | None
    proved: dict[str, proofs.Figures] = field(default_factory=dict)
    """The labels that have passed against fits of this run's own."""

    def of_each(self, trials: dict[str, Trial], network: Network) -> dict[str, Verdict]:
        """A label that was judged without a whole fit is judged again, once another label has had one made."""
        verdicts, early = {}, []
        for label, trial in trials.items():
            verdicts[label] = self.verdict(trial, trial.contender(network))
            early += [label] * (not trial.fits.whole)
        for label in (label for label in early if trials[label].fits.whole):
            verdicts[label] = self.verdict(trials[label], trials[label].contender(network))
        return verdicts

    def verdict(self, trial: Trial, streamed: Contender) -> Verdict:
        fits, budget, job = trial.fits, trial.budget, self.job
        epoch, miscount = miscounted(trial.context.trained["models"], trial.train.available) or (0, None)
        # Beside a fit on all rows, one more pass over them by our own reader costs little.
        is_cheap = not trial.train.is_sample and job.settings.reader == "arrow"
        is_sound = not (miscount or (is_cheap and self.play(epoch)))
        if is_sound and self.earlier and not trial.references and (like := self.earlier.compare(trial, streamed)):
            return verdict(trial, self.name, like, self.play(epoch), proof=self.earlier.proof.run_id)
        if not (fits.costs or trial.references):
            budget.keep_half()
            fits.add_whole(budget.left_in_doubt if trial.train.is_sample else budget.left)
        comparison = trial.compare(streamed) if fits.whole else None
        if not (is_sound and comparison and comparison.is_clear_pass(trial.min_share)):
            finding = self.play(epoch)
            if finding and miscount:
                finding = replace(finding, evidence=f"{miscount.evidence} {finding.evidence}")
            if finding or miscount:
                return verdict(trial, self.name, comparison, finding or miscount)
        if not fits.whole and (judged := against_shortened(trial, job, streamed)):
            if judged.comparison and not (judged.finding or judged.doubt):
                self._note(trial, proofs.Figures.of(trial, judged.comparison))
            return verdict(trial, self.name, judged.comparison, judged.finding, doubt=judged.doubt)
        return self._against_whole(trial, streamed)

    def _against_whole(self, trial: Trial, streamed: Contender) -> Verdict:
        job, name, bar = self.job, self.name, trial.min_share
        comparison, reruns, note = trial.settle(streamed), Reruns(trial, job), ""
        if is_proved := bool(comparison.passes(bar)) and not trial.missing_fits(comparison):
            self._note(trial, proofs.Figures.of(trial, comparison))
        is_stand_in = trial.train.is_sample and is_proved
        if is_stand_in:
            # A fit on fewer rows is easy to match, so the stream must match it on those same rows too.
            note = f"Trained on all rows, {name} reaches {percent(comparison.share)}."
            name, comparison = f"Streamed on the sample, {name}", trial.settle(reruns.train(False, job.shards))
        is_rejected = comparison.passes(bar) is False
        is_plain = is_rejected and (len(trial.references) >= REFERENCES or comparison.is_far_behind(bar))
        if (missing := trial.missing_fits(comparison)) and comparison.passes(bar) is not None and not is_plain:
            needed = missing + len(trial.references)
            doubt = f"Inconclusive: it takes {needed} in-memory fits to tell. {more_time(trial, needed)}"
            return verdict(trial, name, comparison, note=note, doubt=doubt)
        if not is_rejected:
            return verdict(trial, name, comparison, note=note)
        if finding := _earlier_epoch(trial, job):
            return verdict(trial, name, comparison, finding, note)
        experiments = Experiments(trial, job, reruns, comparison)
        finding = experiments.explain()
        if is_stand_in and experiments.is_out_of_time:
            doubt = f"Inconclusive: the sample may be too small for these shards. {more_time(trial, fits=8)}"
            return verdict(trial, name, comparison, note=note, doubt=doubt, experiments=experiments.done)
        if is_stand_in and finding.cause in ("few_rows", "chance"):
            doubt = "Inconclusive: the sample is too small for these shards. "
            doubt += "Raise parity.max_fit_rows or parity.max_rows."
            return verdict(trial, name, comparison, note=note, doubt=doubt, experiments=experiments.done)
        return verdict(trial, name, comparison, finding, note, experiments=experiments.done)

    def _note(self, trial: Trial, figures: proofs.Figures) -> None:
        self.proved[trial.judged.encoding.label.name] = figures


def _earlier_epoch(trial: Trial, job: Job) -> Finding | None:
    """Where the model does not have its best epoch's weights: whether those would have closed half of the gap."""
    [history] = (m["history"] for m in trial.context.trained["models"] if m["name"] == trial.recipe.name)
    kept, score = history[(trial.context.blended["epochs"] or 0) - 1], trial.curves()["score"]
    best, reference = (
        min((entry for entry in entries if entry["validation"]), key=lambda e: rank(e["validation"], job.metric))
        for entries in (history, trial.references[0].history)
    )
    ours, earlier, theirs = (entry["validation"].get(score) for entry in (kept, best, reference))
    if best is kept or None in (ours, earlier, theirs) or 2 * abs(earlier - ours) < abs(theirs - ours):
        return None
    evidence = f"Its {score} is {ours:.4g} after epoch {kept['epoch']}, and was {earlier:.4g} after {best['epoch']}."
    if job.settings.keep == "last":
        return Finding("kept_epoch", evidence, "Remove train.keep, so that the best epoch ships.", "train.keep")
    return Finding("kept_epoch", evidence, "Remove the EarlyStopping callback's restore_best_weights, or train anew.")
