"""One model while a worker trains it: the agreed weights, and a replica for each of the worker's shards."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import keras
import tensorflow as tf

from trimtab.dataset.reader import Dataset
from trimtab.serving import Recipe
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
from trimtab.training.strategies.gradient_sum import GradientSum
from trimtab.training.strategies.inner_optimizer import follow_rule, is_adaptive
from trimtab.training.strategies.outer_optimizer import OuterOptimizer, RoundSum, add_to_mean, rebased
from trimtab.training.strategies.tallies import Tallies
from trimtab.training.strategies.touched_rows import TouchedRows
from trimtab.training.weights import Weights, are_equal, embeddings

_COPIES_OF_WEIGHTS = 7  # Keras's own; the agreed and smoothed ones; the velocity; a round's sum; two in a step.
_BATCH_NORM_ROWS = 4096


class StartNotKept(Exception):
    """A block went bad that cannot be replayed. Its arguments are the model's name and the epoch."""


@dataclass
class Replica:
    state: ShardState
    weights: Weights | None = None
    """None until it has trained in this round."""
    rows: int = 0
    loss_sum: float = 0.0


class Trainee:
    def __init__(self, recipe: Recipe, job: Job, keys: Iterable[int], code: Path, group: Group | None = None) -> None:
        """`keys` are those of the replicas that this worker holds, as `Job.replica_of` gives them."""
        self.recipe, self.name, self.batch_size = recipe, recipe.name, job.shard_batch(recipe)
        self.progress = Progress(identity=job.identity(recipe))
        self.saved: Checkpoint | None = None
        """The newest checkpoint that is known to be sound."""
        self.newer: Checkpoint | None = None
        """Where a hopping model's state is, once another worker has trained it further."""
        self.last_block: Sequence[tf.Tensor] = ()
        self.keeps_starts = True
        """Whether a copy of the replica stays while it trains on a block, from which a bad block is replayed."""
        self.clock = Clock()
        summing = GradientSum(group) if group and group.size > 1 and job.settings.strategy == "sync" else None
        self.seed_place = group.index if group and summing else 0
        """Workers that hold the same replica must still draw different random numbers."""
        with running_errors(recipe, self.batch_size, "while it was built"), self.clock.timing("building"):
            self.network = build_network(recipe, job.encoding, code)
            model = self.network.model
            with builder_errors(recipe):
                optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
                replicas, self._rule = job.replicas, job.rule(recipe.steps_per_epoch, is_adaptive(optimizer))
                follow_rule(optimizer, self._rule)
                self._ema_replicas = replicas if optimizer.use_ema else 0
                if optimizer.use_ema:  # A replica takes only its share of the steps, and should cover as many rows.
                    optimizer.ema_momentum **= replicas
                # Training that began under 0.3.0 has checkpoints with no room for other weights' slots.
                self._has_phases = bool(self.network.callbacks) and not job.former_averaging
                if self._has_phases:
                    allow_unfreezing(model, self.network.callbacks)
                tables = embeddings(model) if replicas > 1 and not job.former_averaging else []
                self._touched = TouchedRows(model.optimizer, tables)
                self.trainer = BlockTrainer(
                    self.network, job.settings.xla, recipe.steps_per_epoch, self.clock, self._touched, summing
                )
                self._traced_flags = trainable_flags(model)
                self.callbacks = self._callbacks(job)
        self.evaluate = Evaluator(self.network, self.batch_size, job.scoring, shares=True)
        self._estimate_batch_norm: BatchNormEstimator | None = None
        self._keys = list(keys)
        self.smoothed: Weights | None = None
        """The mean of the epoch's last rounds, where the rule has that for its result; or the optimizer's EMA."""
        self.best: Weights | None = None
        """From the end of the best epoch until its checkpoint, which then keeps them."""
        self.late: Weights | None = None
        self.outer = OuterOptimizer(self._rule, self.trainer.layout.buckets)
        self._late_from = job.settings.late_weights.from_epoch if job.settings.late_weights else math.inf
        self.begin()
        self.follow_freezing()

    def follow_freezing(self) -> None:
        """Has training go by which layers are frozen now."""
        if self._has_phases and (flags := trainable_flags(self.network.model)) != self._traced_flags:
            before, velocity = self.trainer.layout, self.outer.velocity
            with builder_errors(self.recipe), self.clock.timing("building"):
                self.trainer.trace()
            layout = self.trainer.layout
            for name in ("weights", "smoothed", "best", "late"):
                if weights := getattr(self, name):
                    setattr(self, name, layout.of_flat(before.flat(weights)))
            self.outer = OuterOptimizer(self._rule, layout.buckets)
            self.outer.go_on_from(layout.of_flat(before.flat(velocity)))
            self._traced_flags, self._estimate_batch_norm = flags, None

    def begin(self) -> None:
        """Takes what the Keras model holds now for the start of training."""
        self.weights, state = self.trainer.weights(), self.trainer.state()
        self.first_sizes = self.trainer.layout.sizes(self.weights, with_frozen=True)
        self.replicas = {key: Replica(self.trainer.seeded(state, key + self.seed_place)) for key in self._keys}
        self._no_marks = state[self.trainer.lasting :]
        self.forget_loaded()

    def forget_loaded(self) -> None:
        """Call it when the Keras model may no longer hold what it last trained to."""
        self._weights_of: int | None = None
        self._state_of: int | None = None

    def memory_bytes(self, replicas: int) -> int:
        state = sum(math.prod(part.shape) * part.dtype.size for part in self._first.state)
        copies = (
            _COPIES_OF_WEIGHTS
            + replicas * (1 + self._rule.overlap)
            + self.keeps_starts
            + math.isfinite(self._late_from)
        )
        return 4 * self.trainer.layout.size * copies + state * (replicas + self.keeps_starts)

    def start_alike(self, group: Group) -> None:
        """Worker 0's start counts, in case a builder draws weights from a generator that the seed does not reach."""
        shapes = [tuple(weight.shape) for weight in self.network.model.weights]
        digest = hashlib.sha256(repr([self.recipe.build, self.recipe.code, shapes]).encode())
        for part in self.trainer.layout.parts(self.weights):
            digest.update(part.data)
        families = group.gather_text(digest.hexdigest()[:16])
        if len(set(families)) > 1:
            for index, values in enumerate(self.weights):
                self.weights[index] = group.sum_tensor(tf.zeros_like(values) if group.index else values)
        self.progress.family = families[0]

    def train(self, key: int, shard: int, tensors: Sequence[tf.Tensor], steps: int, is_full: bool) -> bool:
        """Trains the replica under `key` on a block of `shard`. False, and it is left as it was, if that went bad."""
        replica, self.last_block = self.replicas[key], tensors
        # A checkpoint holds float32, so wider weights are rounded between all blocks, as they are on resuming.
        is_loaded = self._weights_of == key and all(one.dtype != "float64" for one in self.trainer.shared)
        weights = [] if is_loaded else self.weights_of(key)
        state = [] if self._state_of == key else replica.state
        self.forget_loaded()
        with running_errors(self.recipe, self.batch_size, f"on shard {shard}"), self.clock.timing("graph"):
            if not self.keeps_starts:  # TensorFlow updates a variable in place once nothing else shares its memory.
                self.trainer.load(weights, state)
                weights, state, replica.weights, replica.state = [], [], None, []
            result = self.trainer.train(weights, state, tensors, steps, is_full)
            if not result.finite:
                if not self.keeps_starts:
                    raise StartNotKept(self.name, self.progress.epoch + 1)
                return False
        replica.weights, replica.state, self._weights_of, self._state_of = result.weights, result.state, key, key
        replica.rows += int(result.rows)
        replica.loss_sum += float(result.loss) * int(result.rows)
        return True

    def weights_of(self, key: int) -> Weights:
        return self.replicas[key].weights or self.weights

    def contribute(self, shard: int, total: RoundSum, goes_on: bool = False) -> None:
        """Ends the shard's round. If it `goes_on`, the replica keeps its own weights until `rebase`."""
        replica, lasting = self.replicas[shard], self.trainer.lasting
        kept = list(self.weights_of(shard)) if goes_on else None
        if replica.weights:
            with self.clock.timing("averaging"):
                touched = self._touched.by_bucket(replica.state[lasting:], self.trainer.layout)
                total.add(self.weights, replica.weights, touched, replica.rows, replica.loss_sum)
        self.replicas[shard] = Replica([*replica.state[:lasting], *self._no_marks], kept)
        for marks, none in zip(self._touched.marks, self._no_marks, strict=True):
            marks.assign(none)
        self._weights_of = None

    def exchange(self, total: RoundSum, group: Group, rounds_after: int) -> bool:
        """Every worker calls it, and then `end_round`. False if the new weights are not finite."""
        count = max(0, self._rule.smoothed_rounds - rounds_after)
        if count == 1 or (count and not self.smoothed):
            self.smoothed = list(self.weights)
        return self.outer.step(self.weights, total, group, self.smoothed or [], count)

    def end_round(self, total: RoundSum) -> None:
        self._weights_of = None
        self._advance(self.trainer.constrained(self.weights), total.tallies)

    def rebase(self, shard: int, start: Weights) -> None:
        """Moves what the replica has learnt since `start` onto the agreed weights."""
        replica, self._weights_of = self.replicas[shard], None
        replica.weights = rebased(self.weights_of(shard), start, self.weights) if replica.rows else None

    @property
    def result(self) -> Weights:
        """At an epoch's end: the weights to validate and to publish. Training goes on from `weights`."""
        return self.smoothed or self.weights

    def load_result(self, train: Dataset, seed: int, group: Group) -> None:
        if self._ema_replicas:
            self.smoothed = self._moving_average(group)
        if self.smoothed and self._rule.smoothed_rounds:
            self.load(self.trainer.constrained(self.smoothed))
            if self._estimate_batch_norm is None:
                self._estimate_batch_norm = BatchNormEstimator(
                    self.network, train, self.batch_size, _BATCH_NORM_ROWS, seed
                )
            self._estimate_batch_norm(group)
            self.smoothed = self.trainer.weights()
        self.load(self.result)

    def settle(self, tallies: Tallies | None = None) -> None:
        """Takes the only replica's weights for the model's. `tallies` are those of all workers that trained it."""
        replica = self.replicas[0]
        self._advance(self.weights_of(0), tallies or Tallies(replica.rows, replica.loss_sum))
        self.replicas[0] = Replica(replica.state)

    def load(self, weights: Weights) -> None:
        """Puts them in the Keras model, with the first replica's state."""
        self.forget_loaded()
        self.trainer.load(weights, self._first.state)

    def keras_weights(self, weights: Weights) -> list[tf.Tensor]:
        self.load(weights)
        return [variable.value.read_value() for variable in self.network.model.weights]

    @contextmanager
    def open_to_callbacks(self) -> Iterator[None]:
        """What is changed in the Keras model meanwhile, such as the learning rate, holds for every replica."""
        self.load(self.weights)
        loaded, before = self.trainer.layout.read(), self._first.state
        with builder_errors(self.recipe):
            yield
        if not all(are_equal(self.trainer.layout.read(), loaded)):
            self.weights, self.smoothed = self.trainer.weights(), None
        is_same = are_equal(after := self.trainer.state(), before)
        for replica in self.replicas.values():
            replica.state = [old if same else new for old, new, same in zip(replica.state, after, is_same, strict=True)]
        self.follow_freezing()

    @property
    def _first(self) -> Replica:
        return next(iter(self.replicas.values()))

    def _moving_average(self, group: Group) -> Weights:
        """The mean over all replicas of the weights that `fit` would end with under the optimizer's `use_ema`."""
        model, total = self.network.model, RoundSum(self.trainer.layout.buckets)
        for replica in self.replicas.values():
            self.trainer.load(self.weights, replica.state)
            model.optimizer.finalize_variable_values(model.trainable_weights)
            if self._ema_replicas == 1:
                return self.trainer.weights()
            total.add(self.weights, self.trainer.layout.read(), [None] * len(self.weights), 1, 0)
        total.add_counts(group)
        changes = (total.summed(index, group, bits=32) for index in range(len(self.weights)))
        pairs = zip(self.weights, changes, strict=True)
        return [values if change is None else values + change / self._ema_replicas for values, change in pairs]

    def _advance(self, weights: Weights, fed: Tallies) -> None:
        progress, self.weights = self.progress, weights
        progress.rows += int(fed.rows)
        progress.loss_sum += fed.loss_sum
        if progress.epoch + 1 >= self._late_from:
            progress.late_count += 1
            self.late = self.late or list(weights)
            add_to_mean(self.late, weights, progress.late_count)

    def _callbacks(self, job: Job) -> Callbacks:
        callbacks = list(self.network.callbacks)
        if rule := job.settings.early_stopping:
            score = job.scoring.deciding if self.network.fits_label else "loss"
            mode = "max" if is_higher_better(score) else "min"
            stopper = keras.callbacks.EarlyStopping(f"val_{score}", rule.min_delta, rule.patience, mode=mode)
            callbacks.insert(0, stopper)
        params = {"epochs": job.settings.epochs, "steps": self.recipe.steps_per_epoch, "verbose": 0}
        return Callbacks(callbacks, self.network.model, params)
