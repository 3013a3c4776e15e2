"""Tries a soup of each family of models, picks the best candidate, and writes its model folder."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

from trimtab.serving.recipe import load_weights, weights_sha256
from trimtab.serving.scores import deciding_score
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.steps.context import Outcome, StepContext
from trimtab.store.summary import MODEL_FOLDER
from trimtab.tracking.model_folder import write_model_folder
from trimtab.training.building import build_network
from trimtab.training.devices import use_available_device
from trimtab.training.evaluation import Evaluator
from trimtab.training.job import Job, weights_file
from trimtab.training.soup import Weights, greedy_soup

Entry = dict[str, Any]


def run(context: StepContext) -> Outcome:
    use_available_device(context.pipeline.train.device)
    trained, job = context.result("train"), Job.load(context.folder("train"))
    entries = {entry["name"]: entry for entry in trained["models"]}
    families = defaultdict(list)
    for name, family in trained["family"].items():
        families[family].append(name)
    with (context.folder("train") / CODE_FOLDER).on_disk() as code:
        blender, soups = _Blender(context, job, code), {}
        for done, names in enumerate(families.values()):
            context.advance(done, len(families), "scoring")
            if soup := blender.score_family([entry for name, entry in entries.items() if name in names]):
                entry, weights = soup
                while entry["name"] in entries:
                    entry["name"] += "-soup"
                entries[entry["name"]], soups[entry["name"]] = entry, weights
                context.say(f"{entry['name']} blends {', '.join(entry['members'])}")
        best = min((entry for entry in entries.values() if entry["status"] == "trained"), key=blender.score)
        leader = best.get("members", [best["name"]])[0]
        write_model_folder(
            context.output / MODEL_FOLDER,
            replace(blender.recipes[leader], name=best["name"]),
            job.encoding,
            soups.get(best["name"]) or blender.weights(leader),
            code,
            trained["imports"][leader],
        )
    return Outcome({"models": list(entries.values()), "best": best["name"], "built_as": leader})


class _Blender:
    def __init__(self, context: StepContext, job: Job, code: Path) -> None:
        self._job, self._code, self._trained = job, code, context.folder("train")
        self._validation, self._test = context.split("validation"), context.split("test")
        self.recipes = {recipe.name: recipe for recipe in job.recipes}

    def weights(self, name: str) -> Weights:
        return load_weights(weights_file(self._trained, name).read_bytes())

    def score(self, entry: Entry) -> float:
        value = entry["validation"][deciding_score(self._job.encoding)]
        return math.inf if value is None else float(value)

    def score_family(self, members: list[Entry]) -> tuple[Entry, Weights] | None:
        """Adds each member's test metrics. Returns their soup, if it beats the best of them."""
        # The best comes last, so that its network is the one at hand for the soup.
        members = sorted(members, key=self.score)
        for entry in reversed(members):
            keras.backend.clear_session()
            network = build_network(self.recipes[entry["name"]], self._job.encoding, self._code)
            network.model.set_weights(self.weights(entry["name"]))
            evaluate = Evaluator(network, self._job.settings.batch_size)
            entry["test"] = evaluate(self._test)

        def validated(weights: Weights) -> Entry:
            network.model.set_weights(weights)
            return {"validation": evaluate(self._validation)}

        scores = {entry["name"]: self.score(entry) for entry in members}
        names, weights = greedy_soup(scores, self.weights, lambda trial: self.score(validated(trial)))
        if len(names) == 1:
            return None
        soup = {**members[0], "name": "soup", "members": names, "history": [], **validated(weights)}
        return {**soup, "test": evaluate(self._test), "weights_sha256": weights_sha256(weights)}, weights
