"""Searches whose later models follow from the scores of their earlier ones. It needs no TensorFlow.

Nothing is stored. The scores are in the checkpoints and the sampler is seeded, so a resumed run proposes the same.

It draws in whole rounds, since a draw after each model's end would depend on timing. A draw with a `grid` is scored by
the best of its models.
"""

import math
from collections.abc import Callable, Iterator, Mapping

from trimtab.metrics.scores import rank
from trimtab.serving import Recipe
from trimtab.spec.models import Model, ModelPlan
from trimtab.spec.pipeline import Pipeline
from trimtab.training.job import Job
from trimtab.training.progress import Progress


class Searches:
    def __init__(self, pipeline: Pipeline, recipe_of: Callable[[ModelPlan], Recipe]) -> None:
        train, self._metric, self._recipe_of = pipeline.train, pipeline.metric, recipe_of
        # Under halving, only the first rung gives every model a score.
        self._epochs = min([*(train.halving.rungs(train.epochs) if train.halving else []), train.epochs])
        self._has_rungs = self._epochs < train.epochs
        self._records: Mapping[str, Progress] = {}
        self._rounds = [self._later_rounds(model, pipeline.seed) for model in pipeline.models if model.rounds() > 1]
        self._rounds_left = max(model.rounds() for model in pipeline.models) - 1

    @property
    def search_epochs(self) -> int:
        """As `Job` has it."""
        return self._epochs if self._rounds_left else 0

    def is_due(self, job: Job, records: Mapping[str, Progress]) -> bool:
        """True if a round is to come, and every model so far has its score."""
        scored = (recipe.name in records and not records[recipe.name].is_due(self._epochs) for recipe in job.recipes)
        return bool(self._rounds_left) and all(scored)

    def next_job(self, job: Job, records: Mapping[str, Progress]) -> Job:
        """`job` with the next round of every search."""
        self._records, self._rounds_left = records, self._rounds_left - 1
        recipes = [self._recipe_of(plan) for rounds in self._rounds for plan in next(rounds, [])]
        return job.model_copy(update={"recipes": [*job.recipes, *recipes], "search_epochs": self.search_epochs})

    def _later_rounds(self, model: Model, seed: int) -> Iterator[list[ModelPlan]]:
        study = model.study(seed)
        asked = model.ask(study)
        for _ in range(model.rounds() - 1):
            for trial, plans in asked:
                study.tell(trial, min(self._loss(self._records[plan.name]) for plan in plans))
            asked = model.ask(study)
            yield [plan for _, plans in asked for plan in plans]

    def _loss(self, progress: Progress) -> float:
        """Infinite for a model that diverged, so that the sampler keeps away from it."""
        if self._has_rungs and progress.epoch >= self._epochs:  # An earlier attempt may have trained it further.
            return rank(progress.validation(self._epochs), self._metric)[1]
        if progress.status == "diverged":
            return math.inf
        return rank(progress.validation(progress.kept_epoch), self._metric)[1]
