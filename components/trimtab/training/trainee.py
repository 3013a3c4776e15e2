"""One model while a worker trains it: the agreed weights, and a replica for each of the worker's shards."""

import hashlib
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from trimtab.errors import StepFailed
from trimtab.serving.recipe import Recipe
from trimtab.training.averaging import OuterOptimizer, RoundSum
from trimtab.training.blocks import BlockTrainer, ShardState
from trimtab.training.building import build_network, builder_errors
from trimtab.training.evaluation import Evaluator
from trimtab.training.group import PEER_LOST
from trimtab.training.job import Job


@dataclass
class Replica:
    state: ShardState
    weights: Any = None
    rows: int = 0
    loss_sum: float = 0.0
    fault: str = ""


class Trainee:
    def __init__(self, recipe: Recipe, job: Job, shards: Iterable[int], code: Path) -> None:
        self.recipe = recipe
        self.network = build_network(recipe, job.encoding, code)
        with builder_errors(recipe):
            self.trainer = BlockTrainer(self.network, job.settings, recipe.steps_per_epoch)
        self.evaluate = Evaluator(self.network, job.settings.batch_size)
        self.weights = self.trainer.weights()
        self.replicas = {shard: Replica(self.trainer.first_state(shard)) for shard in shards}
        self.epoch_rows, self.epoch_loss_sum = 0, 0.0
        averaging = job.settings.averaging
        rate, momentum = (averaging.rate, averaging.momentum) if job.shards > 1 else (1, 0)
        self._outer = OuterOptimizer(self.trainer.trainable, rate, momentum)

    def family(self) -> str:
        """Before training: equal for models that start from the same weights, and so can be blended."""
        shapes = [tuple(weight.shape) for weight in self.network.model.weights]
        identity = repr([self.recipe.build, self.recipe.code, shapes]).encode()
        return hashlib.sha256(identity + self.weights.tobytes()).hexdigest()[:16]

    def train(self, shard: int, block: Sequence[tf.Tensor], steps: int, is_full: bool) -> None:
        replica = self.replicas[shard]
        if replica.fault:
            return
        try:
            result = self.trainer.train(
                replica.weights if replica.rows else self.weights, replica.state, block, steps, is_full
            )
        except PEER_LOST:
            raise
        except tf.errors.OpError as error:
            traceback.print_exc()
            # TensorFlow's message starts with the stack of every frame that the graph was traced through.
            cause = " ".join(line for line in error.message.splitlines() if not line.lstrip().startswith("File "))
            place = f"Model '{self.recipe.name}' failed on shard {shard}"
            raise StepFailed(f"{place}: {type(error).__name__}: {' '.join(cause.split())[:1500]}") from None
        replica.weights, replica.state = result.weights, result.state
        replica.rows += int(result.rows)
        replica.loss_sum += float(result.loss) * int(result.rows)
        if not result.finite:
            replica.fault = self.trainer.first_fault(result)

    def contribute(self, shard: int, total: RoundSum) -> None:
        """Ends the shard's round."""
        replica = self.replicas[shard]
        if replica.fault:
            total.mark_diverged()
        elif replica.rows:
            total.add(self.weights, replica.weights.numpy(), replica.rows, replica.loss_sum)
        self.replicas[shard] = Replica(replica.state, fault=replica.fault)

    def apply(self, total: RoundSum) -> None:
        self.weights = self.trainer.constrained(self._outer.step(self.weights, total.mean_change))
        self.epoch_rows += total.rows
        self.epoch_loss_sum += total.loss_sum

    def load_agreed_weights(self) -> None:
        self.trainer.load(self.weights, next(iter(self.replicas.values())).state)
