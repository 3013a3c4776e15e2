"""One model while a worker trains it: the agreed weights, and a replica for each of the worker's shards."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trimtab.dataset.reader import Dataset
from trimtab.serving import Array, Recipe
from trimtab.serving.encoder import is_higher_better
from trimtab.serving.freezing import allow_unfreezing, trainable_flags
from trimtab.training.batch_norm import BatchNormEstimator
from trimtab.training.blocks import BlockTrainer, ShardState
from trimtab.training.building import build_network, builder_errors, running_errors
from trimtab.training.callbacks import Callbacks
from trimtab.training.checkpoints.files import Checkpoint
from trimtab.training.evaluation import Evaluator
from trimtab.training.group import Group
from trimtab.training.job import Job
from trimtab.training.progress import Clock, Progress
from trimtab.training.rounds import Block
from trimtab.training.strategies.outer_optimizer import OuterOptimizer, RoundSum, Rule

_COPIES_OF_WEIGHTS = 8  # Keras's own; the agreed, smoothed, best and late ones; the velocity; a round's two buffers.
_ADAPTIVE = (keras.optimizers.Adam, keras.optimizers.Adamax, keras.optimizers.Nadam, keras.optimizers.RMSprop)
_BATCH_NORM_ROWS = 4096


@dataclass
class Replica:
    state: ShardState
    weights: Any = None
    """None until it has trained in this round."""
    rows: int = 0
    loss_sum: float = 0.0


class Trainee:
    def __init__(self, recipe: Recipe, job: Job, keys: Iterable[int], code: Path) -> None:
        """`keys` are those of the replicas that this worker holds, as `Job.replica_of` gives them."""
        self.recipe, self.name, self.batch_size = recipe, recipe.name, job.batch_size(recipe)
        self.progress = Progress(identity=job.identity(recipe))
        self.saved: Checkpoint | None = None
        """The newest checkpoint that is known to be sound."""
        self.newer: Checkpoint | None = None
        """Where a hopping model's state is, once another worker has trained it further."""
        self.last_block: Sequence[tf.Tensor] = ()
        self.clock = Clock()
        with running_errors(recipe, self.batch_size, "while it was built"), self.clock.timing("building"):
            self.network = build_network(recipe, job.encoding, code)
            with builder_errors(recipe):
                optimizer = getattr(self.network.model.optimizer, "inner_optimizer", self.network.model.optimizer)
                replicas, is_adaptive = job.replicas, isinstance(optimizer, _ADAPTIVE)
                self._rule = Rule.of(job.averaging, replicas, recipe.steps_per_epoch, is_adaptive)
                _scale_steps(optimizer, self._rule.step_scale)
                self._ema_replicas = replicas if optimizer.use_ema else 0
                if optimizer.use_ema:  # A replica takes only its share of the steps, and should cover as many rows.
                    optimizer.ema_momentum **= replicas
                # Training that began under 0.3.0 has checkpoints with no room for other weights' slots.
                self._has_phases = bool(self.network.callbacks) and not job.former_averaging
                if self._has_phases:
                    allow_unfreezing(self.network.model, self.network.callbacks)
                self.trainer = BlockTrainer(self.network, job.settings.xla, recipe.steps_per_epoch, self.clock)
                self._traced_flags = trainable_flags(self.network.model)
                self.callbacks = self._callbacks(job)
        self.evaluate = Evaluator(self.network, self.batch_size, job.scoring)
        self._estimate_batch_norm: BatchNormEstimator | None = None
        self._keys = list(keys)
        self.begin()
        self.smoothed: Array | None = None
        """The mean of the epoch's last rounds, where the rule has that for its result; or the optimizer's EMA."""
        self.best: Array | None = None
        self.late: Array | None = None
        self.outer = OuterOptimizer(self.trainer.trainable, self._rule.rate, self._rule.momentum)
        self._late_from = job.settings.late_weights.from_epoch if job.settings.late_weights else math.inf
        self.follow_freezing()

    def follow_freezing(self) -> None:
        """Has training go by which layers are frozen now."""
        if self._has_phases and (flags := trainable_flags(self.network.model)) != self._traced_flags:
            with builder_errors(self.recipe), self.clock.timing("building"):
                self.trainer.trace()
            self.outer.train_only(self.trainer.trainable)
            self._traced_flags, self._estimate_batch_norm = flags, None

    def begin(self) -> None:
        """Takes what the Keras model holds now for the start of training."""
        self.weights: Array = self.trainer.weights()
        self.first_sizes = weight_sizes(self.trainer.shared, self.weights, with_frozen=True)
        self.replicas = {key: Replica(self.trainer.first_state(key)) for key in self._keys}

    def memory_bytes(self, replicas: int) -> int:
        state = sum(math.prod(part.shape) * part.dtype.size for part in self._first.state)
        return self.weights.nbytes * (_COPIES_OF_WEIGHTS + replicas) + state * (1 + replicas)

    def start_from(self, weights: Array) -> None:
        self.weights = weights
        shapes = [tuple(weight.shape) for weight in self.network.model.weights]
        identity = repr([self.recipe.build, self.recipe.code, shapes]).encode()
        self.progress.family = hashlib.sha256(identity + weights.tobytes()).hexdigest()[:16]

    def train(self, key: int, shard: int, tensors: Sequence[tf.Tensor], block: Block) -> bool:
        """Trains the replica under `key` on a block of `shard`. False, and it is left as it was, if that went bad."""
        replica, is_full, self.last_block = self.replicas[key], block.batch_size == self.batch_size, tensors
        with running_errors(self.recipe, self.batch_size, f"on shard {shard}"), self.clock.timing("graph"):
            result = self.trainer.train(self.weights_of(key), replica.state, tensors, block.steps, is_full)
            if not result.finite:
                return False
        replica.weights, replica.state = result.weights, result.state
        replica.rows += int(result.rows)
        replica.loss_sum += float(result.loss) * int(result.rows)
        return True

    def weights_of(self, key: int) -> Any:
        weights = self.replicas[key].weights
        return self.weights if weights is None else weights

    def contribute(self, shard: int, total: RoundSum) -> None:
        """Ends the shard's round."""
        replica = self.replicas[shard]
        if replica.rows:
            with self.clock.timing("averaging"):
                total.add(self.weights, np.asarray(replica.weights), replica.rows, replica.loss_sum)
        self.replicas[shard] = Replica(replica.state)

    def apply(self, total: RoundSum, rounds_after: int) -> None:
        change = total.mean_change
        if (count := self._rule.smoothed_rounds - rounds_after) > 0:
            self.smoothed = _running_mean(self.smoothed if count > 1 else None, self.weights + change, count)
        self._advance(self.trainer.constrained(self.outer.step(self.weights, change)), total)

    @property
    def result(self) -> Array:
        """At an epoch's end: the weights to validate and to publish. Training goes on from `weights`."""
        return self.weights if self.smoothed is None else self.smoothed

    def load_result(self, train: Dataset, seed: int, group: Group) -> None:
        if self._ema_replicas:
            self.smoothed = self._moving_average(group)
        if self.smoothed is not None and self._rule.smoothed_rounds:
            self.load(self.trainer.constrained(self.smoothed.copy()))
            if self._estimate_batch_norm is None:
                self._estimate_batch_norm = BatchNormEstimator(
                    self.network, train, self.batch_size, _BATCH_NORM_ROWS, seed
                )
            self._estimate_batch_norm(group)
            self.smoothed = self.trainer.weights()
        self.load(self.result)

    def settle(self) -> None:
        """Ends a hopping model's visit to a shard."""
        replica = self.replicas[0]
        self._advance(np.asarray(replica.weights), replica)
        self.replicas[0] = Replica(replica.state)

    def load(self, weights: Array) -> None:
        """Puts them in the Keras model, with the first replica's state."""
        self.trainer.load(weights, self._first.state)

    def keras_weights(self, weights: Array) -> list[Array]:
        self.load(weights)
        return list(self.network.model.get_weights())

    @contextmanager
    def open_to_callbacks(self) -> Iterator[None]:
        """What is changed in the Keras model meanwhile, such as the learning rate, holds for every replica."""
        self.load(self.weights)
        loaded, before = self.trainer.weights(), self._first.state
        with builder_errors(self.recipe):
            yield
        if not np.array_equal(weights := self.trainer.weights(), loaded):
            self.weights, self.smoothed = weights, None
        changed = {i: new for i, new in enumerate(self.trainer.state()) if not np.array_equal(new, before[i])}
        for replica in self.replicas.values():
            replica.state = [changed.get(index, value) for index, value in enumerate(replica.state)]
        self.follow_freezing()

    @property
    def _first(self) -> Replica:
        return next(iter(self.replicas.values()))

    def _moving_average(self, group: Group) -> Array:
        """The mean over all replicas of the weights that `fit` would end with under the optimizer's `use_ema`."""
        model, total = self.network.model, np.zeros_like(self.weights)
        for replica in self.replicas.values():
            self.trainer.load(self.weights, replica.state)
            model.optimizer.finalize_variable_values(model.trainable_weights)
            total += self.trainer.weights()
        return total if self._ema_replicas == 1 else group.sum(total) / np.float32(self._ema_replicas)

    def _advance(self, weights: Array, fed: RoundSum | Replica) -> None:
        progress, self.weights = self.progress, weights
        progress.rows += fed.rows
        progress.loss_sum += fed.loss_sum
        if progress.epoch + 1 >= self._late_from:
            progress.late_count += 1
            self.late = _running_mean(self.late, weights, progress.late_count)

    def _callbacks(self, job: Job) -> Callbacks:
        callbacks = list(self.network.callbacks)
        if rule := job.settings.early_stopping:
            score = job.scoring.deciding if self.network.fits_label else "loss"
            mode = "max" if is_higher_better(score) else "min"
            stopper = keras.callbacks.EarlyStopping(f"val_{score}", rule.min_delta, rule.patience, mode=mode)
            callbacks.insert(0, stopper)
        params = {"epochs": job.settings.epochs, "steps": self.recipe.steps_per_epoch, "verbose": 0}
        return Callbacks(callbacks, self.network.model, params)


def _running_mean(mean: Array | None, newest: Array, count: int) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return newest if mean is None else mean + (newest - mean) / np.float32(count)


def _scale_steps(optimizer: keras.Optimizer, scale: float) -> None:
    """Not through its learning rate, which may be a schedule, and which callbacks read and set."""
    if scale != 1:
        update = optimizer.update_step
        optimizer.update_step = lambda gradient, variable, rate: update(gradient, variable, rate * scale)


def weight_sizes(variables: Sequence[Any], weights: Array, with_frozen: bool = False) -> Array:
    """The root mean square of each variable's part of the flat weights; by default 0 for one that is not trained."""
    parts = np.split(weights, np.cumsum([math.prod(variable.shape) for variable in variables])[:-1])
    squares = [np.einsum("i,i", part, part, dtype=np.float64) / max(1, len(part)) for part in parts]
    return np.asarray(np.sqrt(squares) * [with_frozen or variable.trainable for variable in variables])
