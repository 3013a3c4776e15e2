"""The in-memory fits of one model on a run's rows, and the comparison of any other model with them."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from trimtab.metrics.gains import Scored
from trimtab.metrics.scores import Scoring, constant_prediction
from trimtab.models.predictions import score_rows
from trimtab.parity.comparison import Comparison, compare
from trimtab.parity.reference import in_memory
from trimtab.parity.reference.in_memory import BestEpoch, Rows
from trimtab.parity.reference.parts import Parts
from trimtab.parity.shortfalls import Aspects, Sides
from trimtab.runs.context import StepContext
from trimtab.runs.held_out import HeldOut, HeldOutParts, held_out_parts
from trimtab.serving import Array, Recipe
from trimtab.serving.network import Network
from trimtab.serving.recipe import load_weights
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.training.building import build_network, running_errors

Contender = Callable[[Rows], Scored]
"""A model, as its results on each of the rows."""
History = list[dict[str, Any]]

_BATCHES_AT_ONCE = 4
_MOST_PREDICTED_VALUES = 20_000_000


class Trial:
    def __init__(
        self,
        context: StepContext,
        recipe: Recipe,
        code: Path,
        scratch: Path,
        epochs: int,
        xla: bool,
        first_weights: bytes | None = None,
    ) -> None:
        """`code` holds the builder's folder, and `first_weights` are those of a warm start."""
        self.context, self.code, self.scratch, self.first_weights = context, code, scratch, first_weights
        self.epochs, self._xla, pipeline = epochs, xla, context.pipeline
        self.encoding, self.datasets = context.encoding(), context.folder("materialize") / DATASETS_FOLDER
        self.min_share, self.batch_size = pipeline.parity.min_share, recipe.batch_size or pipeline.train.batch_size
        self.limit = in_memory.row_limit(self.encoding, pipeline.parity.max_rows, pipeline.parity.max_bytes)
        train = self.datasets / "train"
        self.train = Parts(train, self.encoding, pipeline.parity, self.batch_size, pipeline.seed, scratch)
        steps = math.ceil(self.train.rows / self.batch_size)
        self.recipe = replace(recipe, batch_size=self.batch_size, steps_per_epoch=steps)
        self.scoring = Scoring(self.encoding, pipeline.metric, pipeline.threshold)
        self.judged = self.scoring
        """That of the label which is compared. A model is always fitted on all."""
        # Every fit's probabilities for every held-out row are kept.
        self._room = min(self.limit, max(1, _MOST_PREDICTED_VALUES // self.encoding.outputs))
        self.validation = in_memory.load_rows(self.datasets / "validation", self.encoding, self._room, pipeline.seed)
        self.test: Rows | None = None
        """Joins the validation rows where those alone cannot decide."""
        self.counts_errors = False
        """For a model that gives classes and no probabilities. Set it before the first comparison."""
        self.least_fits = 1
        self.references: list[Network] = []
        self.histories: list[History] = []
        self._contenders: list[Contender] = []
        self._results: dict[Contender, Scored] = {}
        self._parts: HeldOutParts | None = None

    def by_label(self) -> dict[str, "Trial"]:
        """For each of several labels, a trial that judges it alone. They share their fits. Call it before any."""
        trials = {}
        for index, scoring in enumerate(self.scoring.views if self.encoding.heads else ()):
            trial = trials[scoring.encoding.label.name] = copy.copy(self)
            trial.judged, trial.scratch, trial._contenders = scoring, self.scratch / f"label-{index}", []
            trial.scratch.mkdir()
        return trials

    def compare(self, *contenders: Contender) -> Comparison:
        """Their mean, with the fits made so far, and at least one."""
        if not self.references:
            self._add_reference()
        self._contenders += map(self.contender, self.references[len(self._contenders) :])
        view, needed = self.judged.encoding, {self._constant, *contenders, *self._contenders}
        self._results = {one: scored for one, scored in self._results.items() if one in needed}
        sides = Sides(
            self._scored(self._constant), [*map(self._scored, contenders)], [*map(self._scored, self._contenders)]
        )
        if not self.references[0].fits_label:  # A loss of the builder's own may have any sign and offset.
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
        """With as many fits and held-out rows as a verdict takes."""
        while True:
            comparison = self.compare(*contenders)
            lacks_rows = comparison.needs_more_rows(self.min_share)
            is_of_a_part = lacks_rows and comparison.share is not None and comparison.share >= self.min_share
            if is_of_a_part and self._add_test_rows():  # Rows cost less than a fit.
                continue
            if len(self.references) < max(self.least_fits, comparison.references_needed(self.min_share)):
                self._add_reference()
            elif not (lacks_rows and self._add_test_rows()):
                return comparison

    def contender(self, network: Network) -> Contender:
        """With the threshold that its validation rows give it, as training chooses one."""
        size = _BATCHES_AT_ONCE * self.batch_size
        if not network.fits_label:
            return lambda rows: by_own_loss(in_memory.own_losses(network, rows, size))
        view = self.judged.encoding
        threshold = self._scores(network)[f"{view.prefix}threshold"] if self.judged.aim else None
        return lambda rows: self.scored(view.own_predictions(network.predict(rows.features, size)), rows, threshold)

    def scored(self, predicted: Array, rows: Rows, threshold: float | None = None) -> Scored:
        """`predicted` is of the judged label, for all `rows`. Those that lack that label are left out."""
        known, truth = rows.truth.of_label(self.judged.encoding)
        scored = score_rows(self.judged.encoding, predicted[known], truth, threshold)
        if self.counts_errors:
            return replace(scored, losses=np.asarray(scored.chosen != rows.labels, np.float64), probabilities=None)
        return scored

    def new_network(self, seed_offset: int = 0) -> Network:
        network = build_network(replace(self.recipe, seed=self.recipe.seed + seed_offset), self.encoding, self.code)
        if self.first_weights:
            network.model.set_weights(load_weights(self.first_weights))
        return network

    def fit(self, network: Network, rows: Rows | Callable[[int], Iterable[Rows]], title: str) -> History:
        """On rows that `fit` shuffles, or on each epoch's parts as they come. It ends with its best epoch."""
        every, scores = self.context.pipeline.train.validate_every, []
        best = BestEpoch(network, partial(self._scores, network), self.scoring.metric)

        def on_epoch(epoch: int) -> None:
            scores.append(best.validate() if epoch % every == 0 or epoch == self.epochs else {})
            self.context.advance(epoch, self.epochs, title)

        schedule = in_memory.Schedule(self.epochs, self.batch_size, self._xla, on_epoch, self.validation, every)
        with running_errors(self.recipe, self.batch_size, f"in the {title}"):
            if isinstance(rows, Rows):
                losses = in_memory.fit(network, rows, schedule)
            else:
                losses = in_memory.fit_in_parts(network, rows, schedule)
            best.restore()
        pairs = enumerate(zip(losses, scores, strict=True), 1)
        return [{"epoch": epoch, "loss": loss, "validation": validation} for epoch, (loss, validation) in pairs]

    def curves(self) -> dict[str, Any]:
        fits_label, prefix = self.references[0].fits_label, self.judged.encoding.prefix
        score, rows = self.judged.deciding if fits_label else "loss", self.validation
        if fits_label:
            known, truth = rows.truth.of_label(self.judged.encoding)
            constant, score = self.judged.scores(self._best_constant(rows)[known], truth)[score], prefix + score
        else:
            constant = float(np.mean(np.asarray(self._constant(rows).losses)))
        return {"score": score, "model": self.recipe.name, "constant": constant, "in_memory": self.histories}

    def _add_reference(self) -> None:
        network = self.new_network(count := len(self.references))
        seed = self.recipe.seed + count
        parts = partial(self.train.shuffled, seed)
        # Keras shuffles arrays in the same way under every seed, which would hide the noise that the order causes.
        rows = parts if self.train.held is None else next(parts(0))
        self.histories.append(self.fit(network, rows, f"in-memory fit {count + 1}"))
        self.references.append(network)

    def _add_test_rows(self) -> bool:
        room, folder = self._room - len(self.validation), self.datasets / "test"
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
        if self.references[0].fits_label:
            return lambda rows: self.scored(self._best_constant(rows), rows)

        # With the labels shuffled, a model can learn only their overall distribution: its own kind of constant.
        def unrelated(epoch: int) -> Iterable[Rows]:
            return (rows.with_shuffled_labels(epoch) for rows in self.train.shuffled(self.recipe.seed, epoch))

        self.fit(network := self.new_network(), unrelated, "fit on shuffled labels")
        return self.contender(network)

    def _best_constant(self, rows: Rows) -> Array:
        best = constant_prediction(view := self.judged.encoding, self.train.part(0).truth.of_label(view)[1])
        return np.broadcast_to(best, (len(rows), *best.shape))

    def _scores(self, network: Network) -> dict[str, float]:
        """On the validation rows, with the names and units that training gives them."""
        rows, size = self.validation, _BATCHES_AT_ONCE * self.batch_size
        if not network.fits_label:
            return {"loss": float(in_memory.own_losses(network, rows, size).mean())}
        return self.scoring.scores(network.predict(rows.features, size), rows.truth)


def by_own_loss(losses: Array) -> Scored:
    return Scored(np.ones(len(losses)), np.ones(len(losses)), losses)
