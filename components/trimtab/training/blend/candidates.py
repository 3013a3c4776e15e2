"""Makes the blends of one family of models, and scores them and the models as candidates."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trimtab.dataset.readers import open_split
from trimtab.metrics.scores import Rank, rank
from trimtab.runs.results import ModelEntry, Scores
from trimtab.serving import Array
from trimtab.serving.network import Network
from trimtab.serving.recipe import load_weights, weights_sha256
from trimtab.spec.training import Blend
from trimtab.store.location import Location
from trimtab.training.batch_norm import BatchNormEstimator
from trimtab.training.blend.assessment import Assessment
from trimtab.training.building import build_network
from trimtab.training.devices import memory
from trimtab.training.evaluation import Evaluator
from trimtab.training.job import Job, late_weights_file, weights_file

Weights = list[Array]


@dataclass(frozen=True)
class Candidate:
    entry: ModelEntry
    weights: Weights
    built_as: str
    """The trained model whose builder and params it uses."""
    fits_label: bool
    assessment: Assessment
    """Of the test rows or, where there are none, the validation rows. Empty unless `fits_label`."""
    loss: str
    """The name of the loss that it was compiled with."""


class Blender:
    def __init__(self, job: Job, trained: Location, code: Path, settings: Blend) -> None:
        self._job, self._trained, self._code, self._settings = job, trained, code, settings
        self._splits = {name: open_split(job.split(trained, name)) for name in ("train", "validation", "test")}
        self.recipes = {recipe.name: recipe for recipe in job.recipes}

    def candidates(self, family: Sequence[ModelEntry]) -> Iterator[Candidate]:
        """Each model with its test metrics, the average of its late weights, and then the family's soups."""
        # The best comes last, so that its network is the one at hand for the soups.
        members = sorted(family, key=self.rank)
        for entry in reversed(members):
            name = entry["name"]
            self._build(name)
            self._network.model.set_weights(weights := self._weights(name))
            yield self._tested(entry, weights, name)
            if (late := late_weights_file(self._trained, name)).exists():
                yield self._blend(f"{name}-late", [name], entry, load_weights(late.read_bytes()))
        names = [entry["name"] for entry in members]
        if "uniform" in self._settings.soups and len(names) > 1:
            yield self._blend("uniform-soup", names, members[0], self._average(names))
        if "greedy" in self._settings.soups:
            scores = {entry["name"]: self.rank(entry) for entry in members}
            names = greedy_members(scores, lambda trial: rank(self._validated(self._average(trial)), self._job.metric))
            if len(names) > 1:
                yield self._blend("soup", names, members[0], self._average(names))

    def rank(self, entry: ModelEntry) -> Rank:
        return rank(entry["validation"], self._job.metric)

    def _build(self, name: str) -> None:
        memory.release()
        recipe, job, rows = self.recipes[name], self._job, self._settings.batch_norm_rows
        self._network, batch_size = build_network(recipe, job.encoding, self._code), job.batch_size(recipe)
        self._evaluate = Evaluator(self._network, batch_size, job.scoring)
        self._estimate_batch_norm = BatchNormEstimator(self._network, self._splits["train"], batch_size, rows, job.seed)

    def _weights(self, name: str) -> Weights:
        return load_weights(weights_file(self._trained, name).read_bytes())

    def _average(self, names: Sequence[str]) -> Weights:
        return average(map(self._weights, names))

    def _validated(self, blend: Weights) -> Scores:
        self._network.model.set_weights(blend)
        self._estimate_batch_norm()
        return self._evaluate(self._splits["validation"])

    def _tested(self, entry: ModelEntry, weights: Weights, built_as: str) -> Candidate:
        """Each is assessed in the pass that tests it, which is cheaper than building the best one again."""
        split = "test" if self._splits["test"].num_rows else "validation"
        threshold = self._job.scoring.thresholds(entry["validation"])
        assessment = Assessment(self._job.encoding, split, threshold)
        scores = self._evaluate(self._splits[split], assessment.add, threshold)
        entry = entry | {"test": scores if split == "test" else {}}
        return Candidate(entry, weights, built_as, self._network.fits_label, assessment, _loss_name(self._network))

    def _blend(self, name: str, members: list[str], leader: ModelEntry, weights: Weights) -> Candidate:
        entry = leader | {"name": name, "members": members, "message": "", "history": [], "warnings": []}
        entry["validation"] = self._validated(weights)
        weights = self._network.model.get_weights()
        entry["weights_sha256"] = weights_sha256(weights)
        return self._tested(entry, weights, leader["name"])


def _loss_name(network: Network) -> str:
    loss = network.model.loss
    return loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)


def average(members: Iterable[Weights]) -> Weights:
    """Holds one member at a time. Weights that are not floats are the first member's."""
    remaining = iter(members)
    first, count = next(remaining), 1
    sums = {index: array.astype(np.float64) for index, array in enumerate(first) if array.dtype.kind == "f"}
    for member in remaining:
        count += 1
        for index in sums:
            sums[index] = sums[index] + member[index]
    return [np.asarray(sums[i] / count, array.dtype) if i in sums else array for i, array in enumerate(first)]


def greedy_members(scores: dict[str, Any], score: Callable[[Sequence[str]], Any]) -> list[str]:
    """Starts from the lowest score, and keeps each next model only if the average then scores lower still."""
    first, *others = sorted(scores, key=scores.__getitem__)
    names, best = [first], scores[first]
    for name in others:
        if (trial := score([*names, name])) < best:
            names, best = [*names, name], trial
    return names
