"""What `strategy: auto` chooses, and why. It is a rule, so runs repeat.

Of averaging, hopping and `sync` with a split batch, it takes the first that keeps the most workers busy. One plan
serves all models of a run, and the largest batch size decides how many steps they count as having. It takes no account
of the optimizer, since the train step has no TensorFlow to build a model with.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from trimtab.spec.training import Averaging, Train
from trimtab.training.strategies.rule import FEW_REPLICAS, SHORT_ROUND, USUAL_ROUND

_STEPS_OF_FEW, _STEPS_OF_MANY, _STEPS_PER_REPLICA = 2000, 1500, 250
"""What a replica needs over all epochs, to keep up with training in memory. It grows with their number."""
_ROUNDS = 200
_HEAVY_BATCH_BYTES = 1 << 20
_LEAST_BATCH_PART = 8


class Plan(BaseModel):
    strategy: Literal["average", "hop", "sync"]
    shards: int
    """How many parts the training split is cut into. It may be fewer than `allowed`."""
    split_batch: bool = False
    round_steps: int | None = None
    """Where the default rule would give the outer optimizer too few rounds."""
    allowed: int
    """The run's `shards`."""
    reason: str

    def applied(self, train: Train) -> Train:
        changes = {"strategy": self.strategy, "split_batch": self.split_batch}
        return train.model_copy(update=changes | {"workers": min(train.workers, self.shards)})

    def sentence(self, train: Train) -> str:
        workers = min(train.workers, self.shards)
        way = {
            "average": f"averaging {self.shards} replicas" if self.shards > 1 else "plain training",
            "hop": "hopping, with models side by side",
            "sync": f"summing gradients, with each batch split in {self.shards}",
        }[self.strategy]
        spare = f" of the {train.workers} allowed" * (workers < train.workers)
        return f"The plan is {way}, on {workers} worker{'s' * (workers > 1)}{spare}: {self.reason}."


@dataclass(frozen=True)
class Work:
    rows: int
    row_bytes: int
    models: int
    """That can train at the same time."""
    batch_sizes: Sequence[int]
    is_pretrained: bool


def most_replicas(steps: int) -> int:
    """That keep up with training in memory, for a model with so many steps over all epochs."""
    many = min(steps // _STEPS_OF_MANY, math.isqrt(steps // _STEPS_PER_REPLICA))
    return many if many > FEW_REPLICAS else max(1, steps // _STEPS_OF_FEW)


def plan_for(train: Train, shards: int, work: Work) -> Plan:
    if train.averaging != Averaging() or shards == 1:
        reason = "train.averaging is set" if shards > 1 else "there is one shard"
        return Plan(strategy="average", shards=shards, allowed=shards, reason=reason)
    steps, workers = train.epochs * math.ceil(work.rows / max(work.batch_sizes)), min(train.workers, shards)

    def plan(strategy: Literal["average", "hop", "sync"], parts: int, reason: str) -> Plan:
        made = Plan(strategy=strategy, shards=parts, split_batch=strategy == "sync", allowed=shards, reason=reason)
        if (
            strategy == "average"
            and 1 < parts <= FEW_REPLICAS
            and (round_steps := steps // parts // _ROUNDS) < USUAL_ROUND
        ):
            made.round_steps = max(SHORT_ROUND, round_steps)
        return made

    replicas = most = min(shards, most_replicas(steps))
    if workers < replicas < shards:
        replicas -= replicas % workers  # Or some workers would wait for the others.
    if replicas == shards:
        return plan("average", shards, f"a model has {steps:,} steps, which are enough for all")
    few = f"a model has {steps:,} steps, too few for {most + 1} replicas to keep up with training in memory"
    side_by_side, parts = min(workers, work.models), _batch_parts(work, workers)
    if replicas >= max(side_by_side, parts):
        return plan("average", replicas, few)
    if side_by_side >= parts:
        return plan("hop", side_by_side, few)
    return plan("sync", parts, f"{few}, but a step is large enough to share")


def _batch_parts(work: Work, workers: int) -> int:
    """Into how many equal parts it pays to split a batch. A light step takes less time than its gradients' sum."""
    least = min(work.batch_sizes)
    if not work.is_pretrained and least * work.row_bytes < _HEAVY_BATCH_BYTES:
        return 1
    most = max(1, min(workers, least // _LEAST_BATCH_PART))
    return max(parts for parts in range(1, most + 1) if math.gcd(*work.batch_sizes) % parts == 0)
