"""Once the stream is known to feed the stored rows: changes one thing at a time, and sees what closes the gap.

An experiment is a whole training of one model, by one worker inside the step, on a temporary copy of the rows. They
try, in order: one shard, shuffled rows, the default averaging and its parts, and as many steps a shard as the reference
had. A change counts if it passes or closes half of the gap, and only the first cause is named.
"""

import math
from dataclasses import replace
from typing import Any

from trimtab.parity.budget import OutOfTime
from trimtab.parity.causes import Finding
from trimtab.parity.comparison import Comparison
from trimtab.parity.reruns import Reruns
from trimtab.parity.suspects import suspected, unevenness
from trimtab.parity.trial import Trial
from trimtab.parity.wording import percent
from trimtab.spec.training import Averaging, EarlyStopping
from trimtab.training.job import Job
from trimtab.training.plan import most_replicas
from trimtab.training.strategies.rule import Rule, is_plain

_MANY_STEPS = 2000
"""On a shard, over all epochs. Beyond it, a lack of steps is not worth a run that is several times as long."""


class Experiments:
    def __init__(self, trial: Trial, job: Job, reruns: Reruns, shortfall: Comparison) -> None:
        assert shortfall.share is not None
        self._trial, self._job, self._reruns = trial, job, reruns
        self._share, self._bar, self._goal = shortfall.share, trial.min_share - shortfall.noise, trial.min_share
        self._part = shortfall.shortfalls[0] if shortfall.share_passes(trial.min_share) is not False else None
        """Where the share of the gain is no fault, the shortfall whose quality is followed in its place."""
        if part := self._part:
            self._share, self._goal = part.quality, part.quality_at(min(part.ours, part.theirs + part.margin))
            self._bar = min(self._goal, part.quality_at(part.theirs + part.noise))
        self._uneven = unevenness(trial)
        self._steps = math.ceil(trial.train.rows / job.shards / trial.batch_size)
        self.done: list[dict[str, Any]] = []
        """Each one's name and share of gain."""
        self.is_out_of_time, self._last_seconds = False, 0.0

    def explain(self) -> Finding:
        try:
            finding = self._explained()
        except OutOfTime:
            self.is_out_of_time = True
            known = "; ".join(f"with {one['name']}, {percent(one['share'])}" for one in self.done)
            finding = suspected(self._trial, self._job, f"Trained again it reaches, {known}." * bool(known))
        if not self._part:
            return finding
        unit = f"The shares that follow are the in-memory loss for {self._part.part} over that of each training."
        return replace(finding, evidence=f"{unit} {finding.evidence}")

    def _explained(self) -> Finding:
        job = self._job
        alone = self._share if job.shards == 1 else self._run("one shard", False, 1)
        # Where the run's shards made much of the gap, what one shard lacks is not the main cause.
        if alone < self._bar and not self._closes(alone, self._share, part=0.9):
            mixed = self._run("one shard, rows reshuffled", True, 1)
            if not self._closes(mixed, alone):
                evidence = f"The stream feeds the stored rows, and one reshuffled shard reaches {percent(mixed)} too."
                remedy = "Look in the builder for state or callbacks that act otherwise outside `fit`."
                return Finding("unexplained", evidence, remedy)
            if job.shards == 1 or not self._is_shuffled:
                return self._order(alone, mixed)
        mixed = self._run("rows reshuffled", True, job.shards)
        if self._closes(mixed, self._share) and (not self._is_shuffled or mixed >= self._bar):
            return self._skew(alone, mixed)
        if job.settings.strategy == "hop":
            evidence = f"One shard reaches {percent(alone)}, and hopping over reshuffled ones {percent(mixed)}."
            return Finding("unexplained", evidence, "Use fewer shards, since each has a short last batch.", "shards")
        if job.settings.strategy == "sync":
            evidence = f"One shard reaches {percent(alone)}, and steps over {job.shards} shards {percent(mixed)}."
            if job.settings.split_batch:
                return Finding("unexplained", evidence, "Set train.strategy: hop, or use one shard.", "train.strategy")
            split = self._run("the batch split among the shards", True, job.shards, split_batch=True)
            evidence += f" With the batch split among them, and so {job.shards} times the steps, {percent(split)}."
            return Finding("few_rows", evidence, "Set train.split_batch: true.", "train.split_batch")
        return self._rule(mixed) or self._averaging(alone, mixed)

    @property
    def _is_shuffled(self) -> bool:
        return self._trial.context.pipeline.materialize.shuffle and not self._uneven

    def _order(self, alone: float, mixed: float) -> Finding:
        if self._is_shuffled and self._job.settings.shuffle:
            return self._chance(mixed)
        evidence = f"As one shard, the rows reach {percent(alone)} in their order, and {percent(mixed)} once shuffled."
        return Finding("row_order", evidence + self._label_mix(), *self._shuffles())

    def _skew(self, alone: float, mixed: float) -> Finding:
        if self._is_shuffled and self._job.settings.shuffle:
            return self._chance(mixed)
        if self._is_shuffled:  # The shards were random already, so only the order within them has changed.
            evidence = f"In one order for every epoch, the rows reach {percent(self._share)}"
            return Finding("row_order", f"{evidence}, and {percent(mixed)} once shuffled.", *self._shuffles())
        evidence = (
            f"The same rows reach {percent(alone)} as one shard, and {percent(mixed)} when they are dealt to the "
            f"{self._job.shards} shards at random."
        )
        return Finding("skewed_shards", evidence + self._label_mix(), *self._shuffles())

    def _chance(self, mixed: float) -> Finding:
        evidence = f"The same settings reach {percent(mixed)} on another random draw of the same rows."
        return Finding("chance", evidence, "Use another seed, or steady the training with a lower rate.", "seed")

    def _rule(self, before: float) -> Finding | None:
        """Where train.averaging is set: whether the default does better, and for which of its parts."""
        job, given = self._job, self._job.averaging
        if job.settings.averaging == Averaging():
            return None
        usual = self._run("the default averaging", True, job.shards, averaging=Averaging())
        if not self._closes(usual, before):
            return None
        rule, default = job.rule(self._steps), Rule.of(Averaging(), job.shards, self._steps, False, job.first_epochs)
        steps, short = min(rule.round_steps, self._steps), default.round_steps
        is_long = steps > short
        if is_long:
            shorter = given.model_copy(update={"steps": short})
            share = self._run(f"rounds of {short} steps", True, job.shards, averaging=shorter)
            evidence = f"Rounds of {steps:,} steps reach {percent(before)}, and rounds of {short} {percent(share)}"
            evidence += f"; with the default rule, {percent(usual)}."
            if not self._closes(share, before):
                # Short rounds and momentum may work only together. Momentum alone must reach parity to clear them.
                as_it_was = {"step_scale": 1.0, "smoothed_rounds": 0, "inner_momentum": 1.0} if is_plain(given) else {}
                long = given.model_copy(update={**as_it_was, "rate": "auto", "momentum": "auto"})
                name = "the default rate and momentum"
                is_long = self._run(name, True, job.shards, averaging=long) < self._goal
        if is_long:
            remedy = f"Remove train.averaging, or lower train.averaging.steps to {short}."
            remedy = remedy if self._closes(share, before) else "Remove train.averaging.steps and the keys beside it."
            return Finding("rounds_too_long", evidence, remedy, "train.averaging.steps")
        evidence = (
            f"Rounds of {steps:,} steps at rate {rule.rate:g} and momentum {rule.momentum:g} reach {percent(before)}, "
            f"and the default rule {percent(usual)}."
        )
        return Finding("averaging_rule", evidence, "Remove train.averaging.", "train.averaging")

    def _averaging(self, alone: float, before: float) -> Finding:
        job, trial = self._job, self._trial
        evidence = f"One shard reaches {percent(alone)}, and {job.shards} shards reach {percent(before)}."
        if (steps := self._steps * trial.fits.epochs) < _MANY_STEPS:
            few = f" With {trial.train.rows // job.shards:,} rows, a shard gets only {steps:,} steps"
            remedy = f"Set train.strategy: auto or hop, or shards: {most_replicas(steps * job.shards)}."
            if self._last_seconds * job.shards > trial.budget.left_in_doubt:
                return Finding("few_rows", f"{evidence}{few}.", remedy, "shards")
            epochs = trial.fits.epochs * job.shards
            longer = {"epochs": epochs, "averaging": Averaging(), "early_stopping": EarlyStopping(patience=epochs)}
            longer["validate_every"] = job.settings.validate_every * job.shards
            if self._closes(share := self._run(f"up to {epochs} epochs", True, job.shards, **longer), before):
                evidence += f"{few}; given as many as the in-memory fit, averaging reaches {percent(share)}."
                return Finding("few_rows", evidence, remedy, "shards")
        return Finding("averaging", evidence, "Set train.strategy: hop, or use fewer shards.", "train.strategy")

    def _run(self, name: str, reshuffled: bool, shards: int, **settings: Any) -> float:
        budget, started = self._trial.budget, self._trial.budget.spent
        if self._last_seconds > budget.left_in_doubt or budget.left_in_doubt <= 0:
            raise OutOfTime
        self._trial.context.say(f"Looking for the cause, with {name}; {budget.left_in_doubt:,.0f} s are left")
        comparison = self._trial.compare(self._reruns.train(reshuffled, shards, name, **settings))
        share, self._last_seconds = comparison.share, budget.spent - started
        if part := self._part:
            same = (one for one in comparison.shortfalls if one.key == part.key)
            share = next((one.quality for one in same), None)
        self.done.append({"name": name, "share": share})
        return -math.inf if share is None else share

    def _closes(self, after: float, before: float, part: float = 0.5) -> bool:
        """Whether a change passes, or makes up that part of the gap. A worse loss than a constant's counts as 0."""
        before = max(before, 0.0)
        return after >= self._bar or (before < self._bar and after - before >= part * (self._goal - before))

    def _label_mix(self) -> str:
        return f" As stored, {self._uneven}." if self._uneven else ""

    def _shuffles(self) -> tuple[str, str]:
        pipeline = self._trial.context.pipeline
        off = [f"{name}.shuffle" for name in ("materialize", "train") if not getattr(pipeline, name).shuffle]
        off = off or ["materialize.shuffle"]
        return f"Set {' and '.join(off)} to true.", off[0]
