"""What the loop asks of a strategy, and the class for each value of `train.strategy`."""

from collections.abc import Callable, Sequence
from typing import Protocol

from trimtab.training.rounds import Cutting
from trimtab.training.strategies.average import Average
from trimtab.training.strategies.hop import Hop
from trimtab.training.strategies.sync import Sync
from trimtab.training.trainee import Trainee
from trimtab.training.worker_context import WorkerContext


class Strategy(Protocol):
    """One worker's part in training. Every worker of the group calls `advance` with the same models."""

    least_models: int
    """How many models a wave needs to keep every worker busy."""

    def cutting(self, batch_size: int, shard: int) -> Cutting:
        """How an epoch of the shard is cut into rounds and blocks."""

    def advance(self, due: Sequence[Trainee]) -> list[Trainee]:
        """Trains some of the models further, and returns those that ended an epoch. Raises `Stopped` after SIGTERM."""


_STRATEGIES: dict[str, Callable[[WorkerContext], Strategy]] = {"average": Average, "hop": Hop, "sync": Sync}


def strategy_of(context: WorkerContext) -> Strategy:
    return _STRATEGIES[context.job.settings.strategy](context)
