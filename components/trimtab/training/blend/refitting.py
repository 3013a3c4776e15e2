"""Trains the best model on with the held-out rows. docs/refit.md gives the rule and its reasons."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from trimtab.dataset.format.layout import Batch
from trimtab.dataset.format.ragged import concatenate
from trimtab.dataset.reader import Dataset
from trimtab.dataset.readers import open_split
from trimtab.metrics.scores import MOST_HARM, loss_name
from trimtab.runs.results import Refit, Scores
from trimtab.serving import Encoding, Recipe
from trimtab.serving.encoder import deciding_score
from trimtab.serving.keras_internals import restart
from trimtab.serving.recipe import weights_sha256
from trimtab.spec.training import Blend
from trimtab.store.location import Location
from trimtab.training.batch_norm import BatchNormEstimator
from trimtab.training.blend.candidates import Candidate, Weights, average
from trimtab.training.building import build_network, running_errors
from trimtab.training.evaluation import Evaluator
from trimtab.training.feeding import Feeder
from trimtab.training.job import Job

_LEAST_HARM = 0.001
"""In nats or standard deviations, for one of several labels. A loss that is next to 0 may double and harm no one."""
_AVERAGED_SHARE, _AVERAGED_POINTS = 0.25, 10


class Refitter:
    def __init__(
        self, job: Job, trained: Location, code: Path, settings: Blend, advance: Callable[[int, int, str], None]
    ) -> None:
        self._job, self._code, self._settings, self._advance = job, code, settings, advance
        self._splits = {name: open_split(job.split(trained, name)) for name in ("train", "validation", "test")}

    def refit(self, best: Candidate, recipe: Recipe, epochs: int) -> tuple[Refit, Weights]:
        """The weights are those to ship: the candidate's own where training on does harm."""
        held_out = [name for name in ("validation", "test") if self._splits[name].num_rows]
        rows, name = sum(self._splits[split].num_rows for split in held_out), best.entry["name"]
        result = Refit(shipped=False, message="", rows=rows, epochs=epochs, weights_sha256=None, rehearsal={}, seen={})
        rehearsed = ""
        if "test" in held_out:
            _, result["rehearsal"] = self._trained_on(best, recipe, epochs, ["validation"], "rehearsing the refit")
            is_harmed, change = _change(self._job.encoding, best.entry["test"], result["rehearsal"])
            rehearsed = f"In a rehearsal with the validation rows alone, its test {change}."
            if is_harmed:
                return result | {"message": _not_refitted(name, rehearsed)}, best.weights
        weights, result["seen"] = self._trained_on(best, recipe, epochs, held_out, "refitting")
        is_harmed, change = _change(self._job.encoding, best.entry["validation"], result["seen"])
        if is_harmed:
            return result | {"message": _not_refitted(name, f"Its validation {change}.")}, best.weights
        message = (
            f"The model that ships is {name}, trained on with the {rows:,} held-out rows. "
            f"Every score and check is from before that. {rehearsed}"
        )
        result["shipped"], result["message"], result["weights_sha256"] = True, message.strip(), weights_sha256(weights)
        return result, weights

    def _trained_on(
        self, best: Candidate, recipe: Recipe, epochs: int, names: Sequence[str], title: str
    ) -> tuple[Weights, Scores]:
        """The weights after training on with these splits, and their scores on the other held-out split, if any."""
        job, batch_size, splits = self._job, self._job.batch_size(recipe), [self._splits[name] for name in names]
        rows = sum(split.num_rows for split in splits)
        sizes = [max(1, round(batch_size / 2 * split.num_rows / rows)) for split in splits]
        epoch_steps = math.ceil(rows / sum(sizes))
        network = build_network(replace(recipe, steps_per_epoch=epoch_steps, epochs=epochs), job.encoding, self._code)
        model, feeder, steps = network.model, Feeder(job.encoding), epochs * epoch_steps
        model.set_weights(best.weights)
        restart(model.optimizer)  # A saved model's moments belong to the weights that it was saved with.

        def train(*block: tf.Tensor) -> None:
            model.train_step(feeder.batch(network, block, 0, training=True))

        step = train if model.run_eagerly else tf.function(train, feeder.specs, autograph=False)
        averaged = set(np.linspace(steps * (1 - _AVERAGED_SHARE), steps, _AVERAGED_POINTS).round().tolist())

        def late_weights(streams: Sequence[Iterator[Batch]]) -> Iterator[Weights]:
            for done in range(1, steps + 1):
                parts = list(map(next, streams))
                step(*feeder.block({name: concatenate([part[name] for part in parts]) for name in feeder.names}, 1))
                if done % epoch_steps == 0:
                    self._advance(done // epoch_steps, epochs, title)
                if done in averaged:
                    yield model.get_weights()

        sources = zip([self._splits["train"], *splits], [sum(sizes), *sizes], strict=True)
        with running_errors(recipe, batch_size, "in the refit"), ExitStack() as stack:
            streams = [stack.enter_context(closing(_endless(*one, feeder.names, job.seed))) for one in sources]
            model.set_weights(average(late_weights(streams)))
            BatchNormEstimator(network, self._splits["train"], batch_size, self._settings.batch_norm_rows, job.seed)()
            scored = "test" if "test" not in names and self._splits["test"].num_rows else "validation"
            threshold = job.scoring.thresholds(best.entry["validation"])
            evaluate = Evaluator(network, batch_size, job.scoring)
            return model.get_weights(), evaluate(self._splits[scored], None, threshold)


def _endless(dataset: Dataset, size: int, names: Sequence[str], seed: int) -> Generator[Batch, None, None]:
    for epoch in itertools.count():
        yield from dataset.batches(size, names, seed=seed, epoch=epoch)


def _change(encoding: Encoding, before: Scores, after: Scores) -> tuple[bool, str]:
    """Whether the loss, or any label's, has grown by more than chance moves it, and words for its change."""
    floors = {view.prefix + deciding_score(view): _LEAST_HARM * view.label.spread for view in encoding.views}
    floors = {loss_name(before): 0.0} | (floors if encoding.heads else {})
    changes = (_change_of(name, before[name], after.get(name), floor) for name, floor in floors.items())
    return max(changes, key=lambda change: change[0])


def _change_of(name: str, old: float | None, new: float | None, floor: float) -> tuple[bool, str]:
    if old is None or new is None:
        return True, f"{name} was not finite"
    return new > old + max(MOST_HARM * abs(old), floor), f"{name} went from {old:.4g} to {new:.4g}"


def _not_refitted(name: str, evidence: str) -> str:
    return (
        f"Training on made {name} worse, so it ships as it was checked, without the held-out rows. {evidence} "
        "Try a lower learning rate, or remove refit."
    )
