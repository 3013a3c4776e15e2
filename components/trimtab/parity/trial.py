"""The comparison of any model with the in-memory fits, on a run's held-out rows."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from trimtab.metrics.gains import Scored
from trimtab.metrics.scores import constant_prediction
from trimtab.models.predictions import score_rows
from trimtab.parity.budget import Budget
from trimtab.parity.comparison import Comparison, compare
from trimtab.parity.fits import BATCHES_AT_ONCE, Fit, Fits
from trimtab.parity.reference import in_memory
from trimtab.parity.reference.in_memory import Rows
from trimtab.parity.shortfalls import Aspects, Sides
from trimtab.runs.held_out import HeldOut, HeldOutParts, held_out_parts
from trimtab.serving import Array
from trimtab.serving.network import Network

Contender = Callable[[Rows], Scored]
"""A model, as its results on each of the rows."""


class Trial:
    def __init__(self, fits: Fits, budget: Budget) -> None:
        self.fits, self.budget, self.context, self.scratch = fits, budget, fits.context, fits.scratch
        self.encoding, self.datasets, self.recipe = fits.encoding, fits.datasets, fits.recipe
        self.train, self.validation, self.batch_size = fits.train, fits.validation, fits.batch_size
        self.min_share = fits.context.pipeline.parity.min_share
        self.judged = fits.scoring
        """That of the label which is compared. A model is always fitted on all."""
        self.test: Rows | None = None
        """Joins the validation rows where those alone cannot decide."""
        self.counts_errors = False
        """For a model that gives classes and no probabilities. Set it before the first comparison."""
        self.least_fits = 1
        self._references: dict[int, Contender] = {}
        self._results: dict[Contender, Scored] = {}
        self._parts: HeldOutParts | None = None

    @cached_property
    def fits_label(self) -> bool:
        return (self.references[0].network if self.references else self.fits.new_network()).fits_label

    @property
    def references(self) -> list[Fit]:
        """Those that a verdict is on."""
        return self.fits.whole or self.fits.shortened[-1:]

    def by_label(self) -> dict[str, "Trial"]:
        """For each of several labels, a trial that judges it alone. They share their fits. Call it before any."""
        trials = {}
        for index, scoring in enumerate(self.fits.scoring.views if self.encoding.heads else ()):
            trial = trials[scoring.encoding.label.name] = copy.copy(self)
            trial.judged, trial.scratch, trial._references = scoring, self.scratch / f"label-{index}", {}
            trial.scratch.mkdir()
        return trials

    def compare(self, *contenders: Contender) -> Comparison:
        """Their mean, with the fits made so far, and at least one."""
        if not self.references:
            self.fits.add_whole()
        return self.compare_with(contenders, [*map(self.reference, self.references)])

    def compare_with(self, contenders: Sequence[Contender], references: Sequence[Contender]) -> Comparison:
        view, needed = self.judged.encoding, {self._constant, *contenders, *self._references.values()}
        self._results = {one: scored for one, scored in self._results.items() if one in needed}
        sides = Sides(self._scored(self._constant), [*map(self._scored, contenders)], [*map(self._scored, references)])
        if not self.fits_label:  # A loss of the builder's own may have any sign and offset.
            return compare(sides, None)
        if self._parts is None:
            folder, splits = self.context.folder("materialize"), {"validation": self.validation, "test": self.test}
            held = [HeldOut.open(folder, n, view).among(np.asarray(r.ids)) for n, r in splits.items() if r]
            self._parts = held_out_parts(held, self.context.pipeline.compare.slices or [])
        groups, slices = self._parts
        sides = sides.mapped(lambda scored: replace(scored, groups=groups))
        is_timed = bool(self.context.pipeline.split.time)
        return compare(sides, Aspects(view, self.judged.metric, slices, is_timed))

    def settle(self, *contenders: Contender) -> Comparison:
        """With as many whole fits and held-out rows as a verdict takes, or as there is time for."""
        while True:
            comparison = self.compare(*contenders)
            lacks_rows = comparison.needs_more_rows(self.min_share)
            is_of_a_part = lacks_rows and comparison.share is not None and comparison.share >= self.min_share
            if is_of_a_part and self.add_test_rows():  # Rows cost less than a fit.
                continue
            if self.missing_fits(comparison) and self.fits.add_whole_within(self.budget.left_in_doubt):
                continue
            if not (lacks_rows and self.add_test_rows()):
                return comparison

    def missing_fits(self, comparison: Comparison) -> int:
        return max(0, max(self.least_fits, comparison.references_needed(self.min_share)) - len(self.fits.whole))

    def reference(self, fit: Fit) -> Contender:
        if id(fit.network) not in self._references:
            self._references[id(fit.network)] = self.contender(fit.network)
        return self._references[id(fit.network)]

    def contender(self, network: Network) -> Contender:
        """With the threshold that its validation rows give it, as training chooses one."""
        size = BATCHES_AT_ONCE * self.batch_size
        if not network.fits_label:
            return lambda rows: by_own_loss(in_memory.own_losses(network, rows, size))
        view = self.judged.encoding
        threshold = self.fits.scores(network, self.validation)[f"{view.prefix}threshold"] if self.judged.aim else None
        return lambda rows: self.scored(view.own_predictions(network.predict(rows.features, size)), rows, threshold)

    def scored(self, predicted: Array, rows: Rows, threshold: float | None = None) -> Scored:
        """`predicted` is of the judged label, for all `rows`. Those that lack that label are left out."""
        known, truth = rows.truth.of_label(self.judged.encoding)
        scored = score_rows(self.judged.encoding, predicted[known], truth, threshold)
        if self.counts_errors:
            return replace(scored, losses=np.asarray(scored.chosen != rows.labels, np.float64), probabilities=None)
        return scored

    def curves(self) -> dict[str, Any]:
        """A shortened fit has none, since its epochs are not the model's."""
        score, rows = self.judged.deciding if self.fits_label else "loss", self.validation
        if self.fits_label:
            known, truth = rows.truth.of_label(self.judged.encoding)
            constant = self.judged.scores(self._best_constant(rows)[known], truth)[score]
            score = self.judged.encoding.prefix + score
        else:
            constant = float(np.mean(np.asarray(self._constant(rows).losses)))
        histories = [fit.history for fit in self.fits.whole]
        return {"score": score, "model": self.recipe.name, "constant": constant, "in_memory": histories}

    def add_test_rows(self) -> bool:
        room, folder = self.fits.room - len(self.validation), self.datasets / "test"
        if self.test is not None or room < 1 or not sum(in_memory.file_rows(folder).values()):
            return False
        self.test = in_memory.load_rows(folder, self.encoding, room, self.context.pipeline.seed)
        self._results, self._parts = {}, None
        return True

    def _scored(self, contender: Contender) -> Scored:
        if contender not in self._results:
            rows = self.validation if self.test is None else Rows.joined([self.validation, self.test])
            self._results[contender] = contender(rows)
        return self._results[contender]

    @cached_property
    def _constant(self) -> Contender:
        if self.fits_label:
            return lambda rows: self.scored(self._best_constant(rows), rows)

        # With the labels shuffled, a model can learn only their overall distribution: its own kind of constant.
        def unrelated(epoch: int) -> Iterable[Rows]:
            return (rows.with_shuffled_labels(epoch) for rows in self.train.shuffled(self.recipe.seed, epoch))

        self.fits.fit(network := self.fits.new_network(), unrelated, "fit on shuffled labels")
        return self.contender(network)

    def _best_constant(self, rows: Rows) -> Array:
        best = constant_prediction(view := self.judged.encoding, self.train.part(0).truth.of_label(view)[1])
        return np.broadcast_to(best, (len(rows), *best.shape))


def by_own_loss(losses: Array) -> Scored:
    return Scored(np.ones(len(losses)), np.ones(len(losses)), losses)
