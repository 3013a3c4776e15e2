"""What the train step hands its workers. It needs no TensorFlow."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, PlainSerializer, PlainValidator

from trimtab.dataset.shards import Order
from trimtab.metrics.scores import Scoring
from trimtab.runs.run_folder import JOB_FILE
from trimtab.serving import Encoding, Recipe
from trimtab.spec.judging import Metric, Threshold
from trimtab.spec.training import Averaging, Train
from trimtab.store.json_values import digest
from trimtab.store.location import Location
from trimtab.training.plan import Plan
from trimtab.training.strategies.rule import Rule

# What decides a model's weights after a given batch. Not `epochs` or `workers`, so both can change.
_DECIDING = {"strategy", "shuffle", "averaging", "keep", "late_weights"}
_DECIDING |= {"validate_every", "early_stopping", "halving"}


def _encoding(value: Any) -> Encoding:
    return value if isinstance(value, Encoding) else Encoding.from_json(value)


class Job(BaseModel):
    format: Literal[1] = 1
    datasets: str
    """Relative to the job's folder's run, so a run folder can be moved."""
    encoding: Annotated[Encoding, PlainValidator(_encoding), PlainSerializer(Encoding.to_json)]
    recipes: list[Recipe]
    settings: Train
    shards: int
    workers: int
    seed: int
    metric: Metric | None = None
    threshold: Threshold | None = None
    first_weights: dict[str, str] = {}
    """For each model with a warm start, its weights' file. Relative as `datasets` is."""
    search_epochs: int = 0
    """While a search has rounds to come: the epochs that each model trains for before the next round. Else 0."""
    plan: Plan | None = None
    """Under `strategy: auto`. `settings` and `shards` follow it."""
    watched: dict[str, int] = {}
    """The large models that went bad once, with the epoch. Their workers keep what the replay of a block needs."""
    former_averaging: bool = False
    """True for training that began under release 0.3.0 or earlier, where any key of `averaging` replaced the rule."""
    first_epochs: int = 0
    """`settings.epochs` when training began, which decides the rule for good. 0 under release 0.3.0 or earlier."""

    @classmethod
    def load(cls, folder: Location) -> "Job":
        return cls.model_validate({"former_averaging": True, **json.loads((folder / JOB_FILE).read_bytes())})

    def save(self, folder: Location) -> None:
        """The stored job takes over the averaging rule of any earlier attempt whose checkpoints it goes on from."""
        attempts = (folder.parent / name for name in folder.parent.children())
        earlier = (Job.load(attempt) for attempt in attempts if (attempt / JOB_FILE).is_file())
        own = set(map(self.identity, self.recipes))
        same = [job for job in earlier if own.intersection(map(job.identity, job.recipes))]
        rule = {
            "former_averaging": any(job.former_averaging for job in same),
            "first_epochs": min((job.first_epochs for job in same), default=self.settings.epochs),
        }
        (folder / JOB_FILE).write_json(self.model_dump(mode="json") | rule)

    def split(self, folder: Location, name: str) -> Location:
        return in_run(folder, self.datasets) / name

    @property
    def averaging(self) -> Averaging:
        given = self.settings.averaging
        if self.plan and self.plan.round_steps:
            return given.model_copy(update={"steps": self.plan.round_steps})
        if not self.former_averaging or given == Averaging():
            return given
        former = Averaging(steps=50, rate=0.7, momentum=0.9, step_scale=1, smoothed_rounds=0)
        return former.model_copy(update=given.model_dump(exclude_defaults=True))

    def rule(self, epoch_steps: int, is_adaptive: bool = False) -> Rule:
        return Rule.of(self.averaging, self.replicas, epoch_steps, is_adaptive, self.first_epochs)

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.encoding, self.metric, self.threshold)

    @property
    def replicas(self) -> int:
        return self.settings.replicas(self.shards)

    def replica_of(self, shard: int) -> int:
        """The key of the replica that trains on the shard."""
        return shard % self.replicas

    def replicas_of(self, worker: int) -> list[int]:
        return sorted(set(map(self.replica_of, self.shards_of(worker))))

    def shards_of(self, worker: int) -> range:
        return range(worker, self.shards, self.workers)

    def order(self, epoch: int, shard: int) -> Order:
        return Order(self.settings.shuffle, self.seed, epoch, shard, self.shards)

    def batch_size(self, recipe: Recipe) -> int:
        return recipe.batch_size or self.settings.batch_size

    def shard_batch(self, recipe: Recipe) -> int:
        return self.settings.shard_batch(self.batch_size(recipe), self.shards)

    def first_shard(self, recipe: Recipe) -> int:
        """Where a replica that visits several shards starts each epoch."""
        return self.recipes.index(recipe) % self.shards if self.settings.strategy == "hop" else 0

    def identity(self, recipe: Recipe) -> str:
        """Equal for two jobs if a checkpoint of the model from one can go on in the other.

        The number of epochs is no part of it, so a run can be extended. A last epoch is always validated, so under
        `validate_every` the callbacks of an extended run may have seen one validation more than those of an undivided
        one.
        """
        settings = self.settings.model_dump(mode="json", include=_DECIDING, exclude_defaults=True)
        if self.settings.strategy == "average":  # Stored checkpoints have their identity without it.
            del settings["strategy"]
        if self.plan and self.plan.round_steps:
            settings["round_steps"] = self.plan.round_steps
        model = [recipe.build, recipe.code, recipe.params, recipe.seed, self.first_weights.get(recipe.name)]
        stream = [self.datasets, self.shards, self.seed, self.shard_batch(recipe), self.first_shard(recipe)]
        settings |= self.model_dump(mode="json", include={"metric", "threshold"}, exclude_none=True)
        return digest([model, stream, settings])


def in_run(folder: Location, path: str) -> Location:
    """`folder` is an attempt's."""
    return folder.parent.parent / path


def path_in_run(folder: Location, place: Location) -> str:
    """What `in_run` takes to give `place`."""
    return place.uri.removeprefix(in_run(folder, "").uri)


def weights_file(folder: Location, model_name: str) -> Location:
    return folder / "weights" / f"{model_name}.npz"


def late_weights_file(folder: Location, model_name: str) -> Location:
    return folder / "late" / f"{model_name}.npz"
