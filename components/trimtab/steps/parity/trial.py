"""The in-memory fits of one model on a run's rows, and the comparison of any other model with them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from trimtab.checks import parity, reference
from trimtab.checks.parts import Parts
from trimtab.checks.reference import Rows
from trimtab.serving.columns import Array
from trimtab.serving.encoder import Encoding
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe, load_weights
from trimtab.serving.scores import deciding_score, row_losses, row_weights
from trimtab.steps.context import StepContext
from trimtab.store.summary import DATASETS_FOLDER
from trimtab.training.building import build_network, running_errors

Contender = Callable[[Rows], Array]
"""A model, as its loss on each of the rows."""
History = list[dict[str, Any]]

_BATCHES_AT_ONCE = 4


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
        self.limit = reference.row_limit(self.encoding, pipeline.parity.max_rows, pipeline.parity.max_bytes)
        train = self.datasets / "train"
        self.train = Parts(train, self.encoding, pipeline.parity, self.batch_size, pipeline.seed, scratch)
        steps = math.ceil(self.train.rows / self.batch_size)
        self.recipe = replace(recipe, batch_size=self.batch_size, steps_per_epoch=steps)
        self.validation = reference.load_rows(self.datasets / "validation", self.encoding, self.limit, pipeline.seed)
        self.test: Rows | None = None
        """Joins the validation rows where those alone cannot decide."""
        self.counts_errors = False
        """For a model that gives classes and no probabilities. Set it before the first comparison."""
        self.references: list[Network] = []
        self.histories: list[History] = []
        self._contenders: list[Contender] = []
        self._losses: dict[tuple[Contender, bool], Array] = {}

    def compare(self, contender: Contender) -> parity.Comparison:
        """With the fits made so far, and at least one."""
        if not self.references:
            self._add_reference()
        return parity.compare(
            self._scored(self._constant), self._scored(contender), [*map(self._scored, self._contenders)]
        )

    def settle(self, contender: Contender) -> parity.Comparison:
        """With as many fits and held-out rows as a verdict takes."""
        while True:
            comparison = self.compare(contender)
            if len(self.references) < comparison.references_needed(self.min_share):
                self._add_reference()
            elif comparison.passes(self.min_share) is not None or not self._add_test_rows():
                return comparison

    def contender(self, network: Network) -> Contender:
        size = _BATCHES_AT_ONCE * self.batch_size
        if not network.fits_label:
            return lambda rows: reference.own_losses(network, rows, size)
        return lambda rows: self.losses(network.predict(rows.features, size), rows)

    def losses(self, predicted: Array, rows: Rows) -> Array:
        if self.counts_errors:
            return _weighted(self.encoding, (predicted.argmax(axis=1) != rows.labels).astype(np.float64), rows)
        return _weighted(self.encoding, row_losses(self.encoding, predicted, rows.labels, rows.mask), rows)

    def new_network(self, seed_offset: int = 0) -> Network:
        network = build_network(replace(self.recipe, seed=self.recipe.seed + seed_offset), self.encoding, self.code)
        if self.first_weights:
            network.model.set_weights(load_weights(self.first_weights))
        return network

    def fit(self, network: Network, rows: Rows | Callable[[int], Iterable[Rows]], title: str) -> History:
        """On rows that `fit` shuffles, or on each epoch's parts as they come."""
        every, scores = self.context.pipeline.train.validate_every, []

        def on_epoch(epoch: int) -> None:
            scores.append(self._scores(network) if epoch % every == 0 or epoch == self.epochs else {})
            self.context.advance(epoch, self.epochs, title)

        how = self.epochs, self.batch_size, self._xla, on_epoch, self.validation, every
        with running_errors(self.recipe, self.batch_size, f"in the {title}"):
            if isinstance(rows, Rows):
                losses = reference.fit(network, rows, *how)
            else:
                losses = reference.fit_in_parts(network, rows, *how)
        pairs = enumerate(zip(losses, scores, strict=True), 1)
        return [{"epoch": epoch, "loss": loss, "validation": validation} for epoch, (loss, validation) in pairs]

    def curves(self) -> dict[str, Any]:
        fits_label = self.references[0].fits_label
        score = deciding_score(self.encoding) if fits_label else "loss"
        constant = self._named(self._best_constant(self.validation))[score] if fits_label else None
        constant = float(self._losses[self._constant, False].mean()) if constant is None else constant
        return {"score": score, "model": self.recipe.name, "constant": constant, "in_memory": self.histories}

    def _add_reference(self) -> None:
        network = self.new_network(count := len(self.references))
        seed = self.recipe.seed + count
        parts = partial(self.train.shuffled, seed)
        # Keras shuffles arrays in the same way under every seed, which would hide the noise that the order causes.
        rows = parts if self.train.held is None else next(parts(0))
        self.histories.append(self.fit(network, rows, f"in-memory fit {count + 1}"))
        self.references.append(network)
        self._contenders.append(self.contender(network))

    def _add_test_rows(self) -> bool:
        room, folder = self.limit - len(self.validation), self.datasets / "test"
        if self.test is not None or room < 1 or not sum(reference.file_rows(folder).values()):
            return False
        self.test = reference.load_rows(folder, self.encoding, room, self.context.pipeline.seed)
        return True

    def _scored(self, contender: Contender) -> Array:
        key = contender, self.test is not None
        if key not in self._losses:
            rows = self.validation if self.test is None else Rows.joined([self.validation, self.test])
            self._losses[key] = contender(rows)
        return self._losses[key]

    @cached_property
    def _constant(self) -> Contender:
        if self.references[0].fits_label:
            return lambda rows: self.losses(self._best_constant(rows), rows)

        # With the labels shuffled, a model can learn only their overall distribution: its own kind of constant.
        def unrelated(epoch: int) -> Iterable[Rows]:
            return (rows.with_shuffled_labels(epoch) for rows in self.train.shuffled(self.recipe.seed, epoch))

        self.fit(network := self.new_network(), unrelated, "fit on shuffled labels")
        return self.contender(network)

    def _best_constant(self, rows: Rows) -> Array:
        best = _constant_prediction(self.encoding, self.train.part(0))
        return np.broadcast_to(best, (len(rows), *best.shape))

    def _scores(self, network: Network) -> dict[str, float]:
        if not network.fits_label:
            return {"loss": float(self.contender(network)(self.validation).mean())}
        return self._named(network.predict(self.validation.features, _BATCHES_AT_ONCE * self.batch_size))

    def _named(self, predicted: Array) -> dict[str, float]:
        """Scores on the validation rows, with the names and units that training gives them."""
        encoding, rows = self.encoding, self.validation
        loss = float(_weighted(encoding, row_losses(encoding, predicted, rows.labels, rows.mask), rows).mean())
        if not encoding.is_classification:
            return {deciding_score(encoding): math.sqrt(loss)}
        return {deciding_score(encoding): loss, "accuracy": float(np.mean(predicted.argmax(axis=1) == rows.labels))}


def _weighted(encoding: Encoding, losses: Array, rows: Rows) -> Array:
    """As in training, and scaled so that their mean is the weighted mean over rows or real steps."""
    weights = row_weights(encoding, rows.labels, rows.weights)
    scale = np.mean(weights if rows.mask is None else weights * rows.mask.sum(axis=1)) or 1.0
    weighted: Array = losses * weights / scale
    return weighted


def _constant_prediction(encoding: Encoding, train: Rows) -> Array:
    weights = row_weights(encoding, train.labels, train.weights)
    weights /= weights.mean() or 1.0
    if encoding.is_classification:
        counts = np.bincount(train.labels, weights, encoding.outputs) + 0.5  # A class with no row is not impossible.
        shares: Array = counts / counts.sum()
        return shares
    weights = weights if train.mask is None else weights[:, None] * train.mask
    weights = weights.reshape(weights.shape + (1,) * (train.labels.ndim - weights.ndim))
    # A step that no training row has gets the label's mean, which is 0 as fed.
    return encoding.label.own_units((train.labels * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-12))
