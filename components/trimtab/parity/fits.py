"""The in-memory fits of one model on a run's rows: whole ones, and ones that are shortened to a share of the steps."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trimtab.metrics.scores import Scoring
from trimtab.parity.budget import Cost, OutOfTime
from trimtab.parity.pace import Pace
from trimtab.parity.reference import in_memory
from trimtab.parity.reference.in_memory import BestEpoch, Rows
from trimtab.parity.reference.parts import Parts
from trimtab.runs.context import StepContext
from trimtab.serving import Recipe
from trimtab.serving.keras_internals import hasten_schedule
from trimtab.serving.network import Network
from trimtab.serving.recipe import dump_weights, load_weights
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.store.json_values import storable
from trimtab.store.location import Location
from trimtab.training.building import build_network, running_errors

History = list[dict[str, Any]]

BATCHES_AT_ONCE = 4
_MOST_PREDICTED_VALUES = 20_000_000
_MOST_STEPS_PER_CALL = 64
_LEAST_VALIDATION_ROWS = 5000
LEAST_SCALE, MOST_SCALE = 0.1, 0.9
"""Of the longer of two fits. Early in a training, a doubling of the steps may gain much less than later ones do."""


class Fit(NamedTuple):
    network: Network
    history: History
    scale: float
    """Its share of a whole fit's steps."""


class Fits:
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
        self.batch_size = recipe.batch_size or pipeline.train.batch_size
        self.limit = in_memory.row_limit(self.encoding, pipeline.parity.max_rows, pipeline.parity.max_bytes)
        train = self.datasets / "train"
        self.train = Parts(train, self.encoding, pipeline.parity, self.batch_size, pipeline.seed, scratch)
        steps = math.ceil(self.train.rows / self.batch_size)
        self.recipe = replace(recipe, batch_size=self.batch_size, steps_per_epoch=steps)
        self.scoring = Scoring(self.encoding, pipeline.metric, pipeline.threshold)
        # Every fit's probabilities for every held-out row are kept.
        self.room = min(self.limit, max(1, _MOST_PREDICTED_VALUES // self.encoding.outputs))
        self.validation = in_memory.load_rows(self.datasets / "validation", self.encoding, self.room, pipeline.seed)
        self.whole: list[Fit] = []
        self.shortened: list[Fit] = []
        """The shortest first."""
        self.costs: list[Cost] = []
        """What each fit, finished or given up, has shown of a whole one."""
        self._steps_per_call = _MOST_STEPS_PER_CALL

    def expect(self, seconds: float) -> None:
        """Tells roughly what a whole fit takes, so that slow steps are timed and shown about once a second."""
        steps_a_second = self.recipe.steps_per_epoch * self.epochs / max(seconds, 1e-9)
        self._steps_per_call = int(min(_MOST_STEPS_PER_CALL, max(1, steps_a_second)))

    def add_whole(self, patience: float = math.inf) -> bool:
        """False, after a twentieth of `patience`, if its steps would take more seconds than that."""
        title = f"in-memory fit {len(self.whole) + 1}"
        pace, network = self._pace(title, 1.0, patience), self.new_network(offset := len(self.whole))
        parts = partial(self.train.shuffled, self.recipe.seed + offset)
        # Keras shuffles arrays in the same way under every seed, which would hide the noise that the order causes.
        rows = parts if self.train.held is None else next(parts(0))
        try:
            self.whole.append(Fit(network, self.fit(network, rows, title, pace), 1.0))
        except OutOfTime:
            self.costs.append(pace.expected)
            return False
        self.costs.append(pace.measured(1.0))
        return True

    def add_whole_within(self, seconds: float) -> bool:
        """By what earlier fits have shown, if there were any."""
        if self.costs:
            return self.costs[-1].whole < seconds and self.add_whole()
        return self.add_whole(seconds)

    def add_pair_within(self, budget: Callable[[], float], on_fit: Callable[[], None] = lambda: None) -> None:
        """Two shortened fits in the seconds that `budget` gives: one in a third, and one in all the rest.

        It makes none if the second would be too short to tell anything.
        """
        shorter = min(MOST_SCALE / 3, self.costs[-1].scale_within(budget(), fits=2) / 3)
        if 2 * shorter >= LEAST_SCALE and self.can_shorten_to(shorter):
            self.add_shortened(shorter)
            on_fit()
            self.add_shortened(min(MOST_SCALE, max(2 * shorter, self.costs[-1].scale_within(budget()))))
            on_fit()

    def can_shorten_to(self, scale: float) -> bool:
        return scale * self.recipe.steps_per_epoch >= 1

    def add_shortened(self, scale: float) -> None:
        """It has every epoch, each with the next few rows, so that callbacks and a schedule still run their course."""
        title, steps = f"in-memory fit with {scale:.0%} of the steps", round(scale * self.recipe.steps_per_epoch)
        pace, network = self._pace(title, scale), self.new_network()
        hasten_schedule(network.model.optimizer, self.recipe.steps_per_epoch / steps)
        passes = (self.train.shuffled(self.recipe.seed, number) for number in count())
        epochs = _cut(chain.from_iterable(passes), steps * self.batch_size)
        held, wanted = len(self.validation), max(_LEAST_VALIDATION_ROWS, int(scale * len(self.validation)))
        validation = self.validation
        if wanted < held and validation.slates is None and not self.encoding.heads:  # A rare label needs all its rows.
            validation = validation.take(np.linspace(0, held - 1, wanted).astype(np.int64))
        self.shortened.append(Fit(network, self.fit(network, lambda _: next(epochs), title, pace, validation), scale))
        self.costs.append(pace.measured(scale))

    def new_network(self, seed_offset: int = 0) -> Network:
        network = build_network(replace(self.recipe, seed=self.recipe.seed + seed_offset), self.encoding, self.code)
        if self.first_weights:
            network.model.set_weights(load_weights(self.first_weights))
        return network

    def fit(
        self,
        network: Network,
        rows: Rows | Callable[[int], Iterable[Rows]],
        title: str,
        pace: Pace | None = None,
        validation: Rows | None = None,
    ) -> History:
        """On rows that `fit` shuffles, or on each epoch's parts as they come. It ends with its best epoch."""
        every, scores, validation = self.context.pipeline.train.validate_every, [], validation or self.validation
        best = BestEpoch(network, partial(self.scores, network, validation), self.scoring.metric)

        def on_epoch(epoch: int) -> None:
            scores.append(best.validate() if epoch % every == 0 or epoch == self.epochs else {})

        watching = self._steps_per_call, [pace or self._pace(title, 1.0)]
        schedule = in_memory.Schedule(self.epochs, self.batch_size, self._xla, on_epoch, validation, every, *watching)
        with running_errors(self.recipe, self.batch_size, f"in the {title}"):
            if isinstance(rows, Rows):
                losses = in_memory.fit(network, rows, schedule)
            else:
                losses = in_memory.fit_in_parts(network, rows, schedule)
            best.restore()
        pairs = enumerate(zip(losses, scores, strict=True), 1)
        return [{"epoch": epoch, "loss": loss, "validation": validation} for epoch, (loss, validation) in pairs]

    def scores(self, network: Network, rows: Rows) -> dict[str, float]:
        """With the names and units that training gives them."""
        size = BATCHES_AT_ONCE * self.batch_size
        if not network.fits_label:
            return {"loss": float(in_memory.own_losses(network, rows, size).mean())}
        return self.scoring.scores(network.predict(rows.features, size), rows.truth)

    def save_last(self, folder: Location) -> None:
        """The record comes last, so a fit that is stopped meanwhile leaves none."""
        fit, name = (self.whole or self.shortened)[-1], f"fit-{len(self.whole) + len(self.shortened)}"
        (folder / f"{name}.npz").write_bytes(dump_weights(fit.network.model.get_weights()))
        record = {"made_of": self._made_of(), "scale": fit.scale, "history": fit.history}
        (folder / f"{name}.json").write_json(storable(record))

    def load(self, folder: Location) -> None:
        """Takes what `save_last` left there, if it is of the same model, rows and epochs."""
        for number in count(1):
            record, weights = (folder / f"fit-{number}.json").read_json(), folder / f"fit-{number}.npz"
            if not record or record["made_of"] != self._made_of() or not weights.exists():
                return
            (network := self.new_network()).model.set_weights(load_weights(weights.read_bytes()))
            (self.shortened if record["scale"] < 1 else self.whole).append(
                Fit(network, record["history"], record["scale"])
            )

    def _made_of(self) -> Any:
        return storable([asdict(self.recipe), self.epochs, list(map(len, self.train.ids)), len(self.validation)])

    def _pace(self, title: str, scale: float, patience: float = math.inf) -> Pace:
        steps = math.ceil(scale * self.recipe.steps_per_epoch * self.epochs)
        return Pace(steps, patience, lambda done, total: self.context.advance(done, total, title))


def _cut(endless: Iterator[Rows], size: int) -> Iterator[Iterator[Rows]]:
    """Runs of `size` rows. Use each up before the next."""
    part, start = next(endless), 0

    def run() -> Iterator[Rows]:
        nonlocal part, start
        wanted = size
        while wanted:
            if start == len(part):
                part, start = next(endless), 0
            places = np.arange(start, min(len(part), start + wanted))
            start, wanted = start + len(places), wanted - len(places)
            yield part.take(places)

    while True:
        yield run()
