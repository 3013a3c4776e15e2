"""Trains a model on a block of batches in one graph call, through the model's own `train_step`."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trimtab.serving.keras_internals import SEED_STATE, all_layers
from trimtab.serving.network import Network
from trimtab.training import graphs
from trimtab.training.feeding import Feeder
from trimtab.training.progress import Clock
from trimtab.training.strategies.gradient_sum import GradientSum
from trimtab.training.strategies.touched_rows import TouchedRows
from trimtab.training.weights import Layout, Weights, own_memory

ShardState = list[tf.Tensor]
"""What a shard does not share: the optimizer's variables, random-number state, and weights that are not floats."""

_SEED_STRIDE = 7919
_LEAST_XLA_STEPS = 200
_LEAST_LOSS_SCALE = 2.0**-16
"""Mixed precision halves its scale at each step that it skips. Still lower, gradients would round to 0 and pass."""


class BlockResult(NamedTuple):
    weights: Weights
    state: ShardState
    rows: Any
    """Counted from the batches that the model was fed."""
    loss: Any
    finite: Any


class BlockTrainer:
    """One Keras model serves every shard of a worker: a call loads a replica's weights and state into it."""

    def __init__(
        self,
        network: Network,
        xla: bool | Literal["auto"],
        steps_per_epoch: int,
        clock: Clock,
        touched: TouchedRows,
        summing: GradientSum | None,
    ) -> None:
        """With `summing`, all workers must train on their blocks together."""
        self._network, model, self._clock = network, network.model, clock
        self._touched, self.summing = touched, summing
        self._feeder = feeder = Feeder(network.encoding)
        # Metrics and optimizer slots are made on first use, which must not be inside the loop.
        if network.has_loss:
            model.test_step(feeder.batch(network, feeder.sample(), 0, training=False))
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        self.shared = [weight for weight in model.weights if "float" in weight.dtype]
        """The variables behind `Weights`."""
        not_own = set(map(id, [*self.shared, *model.metrics_variables]))
        held = [*model.variables, *(variable for optimizer in _optimizers(model) for variable in optimizer.variables)]
        self.own = list({id(variable): variable for variable in held if id(variable) not in not_own}.values())
        """The variables behind a `ShardState`."""
        self.lasting = len(self.own)
        """How many of them last beyond a round. The others mark the embeddings' touched rows."""
        self.own += touched.marks
        scales = {
            id(optimizer.dynamic_scale) for optimizer in _optimizers(model) if hasattr(optimizer, "dynamic_scale")
        }
        self._scales = [index for index, variable in enumerate(self.own) if id(variable) in scales]
        self._state_specs = [tf.TensorSpec(variable.shape, variable.dtype) for variable in self.own]
        # XLA cannot compile a sum over workers.
        self._xla, self._steps_per_epoch = False if summing else xla, steps_per_epoch
        self.trace()

    def trace(self) -> None:
        """Call it again once layers have been frozen or unfrozen. Earlier `Weights` then no longer fit `layout`."""
        model, feeder, xla = self._network.model, self._feeder, self._xla
        if not model.trainable_weights:
            raise ValueError("the model has no trainable weights")
        # XLA gets the loop alone: loading and checking run once a block, and would take as long to compile as it.
        self._begins: dict[tuple[bool, bool], Callable[..., Any]] = {}
        self._loops: dict[bool, Callable[..., Any]] = {False: self._loop}
        self._is_ready, self._operations = set[bool](), set[str]()
        self.draws_at_random = False
        """From a generator that is no part of a `ShardState`: that of `tf.random`, or Keras's global one."""
        if not model.run_eagerly:
            loop = graphs.Graph(self._loop, [feeder.specs, tf.TensorSpec([], tf.int32)])
            self._loops, self._operations = {False: loop.plain, True: loop.compiled}, loop.operations
            seeds = {id(variable) for variable in loop.variables if SEED_STATE in variable.name}
            seeds -= {id(variable.value) for variable in self.own}
            self.draws_at_random = bool(seeds) or any(map(graphs.is_random, loop.operations))
        self.layout = Layout(model, self._touched.tables)  # Tracing the loop has shown each gradient's kind.
        self.point_specs = self.layout.specs, self._state_specs
        self._end = graphs.Graph(self._read_and_check, [tf.TensorSpec([], tf.bool)]).plain
        self.uses_xla = not model.run_eagerly and self._suits_xla(xla, self._steps_per_epoch)
        self._may_fall_back = xla == "auto"

    def stop_summing(self) -> None:
        """From here on, this worker trains alone."""
        self.summing = None
        self.trace()

    def weights(self) -> Weights:
        return own_memory(self.layout.read())

    def state(self) -> ShardState:
        """It shares the variables' memory, until they change."""
        return [variable.value.read_value() for variable in self.own]

    def load(self, weights: Weights, state: ShardState) -> None:
        """An empty list leaves that part as it is."""
        if weights:
            self.layout.write(weights)
        for variable, value in zip(self.own, state, strict=bool(state)):
            variable.assign(value)

    def constrained(self, weights: Weights) -> Weights:
        """Momentum carries weights past the replicas' average, and so perhaps past a layer's constraint."""
        if not (variables := [one for one in self.shared if one.constraint and one.trainable]):
            return weights
        self.layout.write(weights)
        for variable in variables:
            variable.assign(variable.constraint(variable))
        return self.weights()

    def seeded(self, state: ShardState, place: int) -> ShardState:
        """The state of place 0, for another shard or worker. Each draws other random numbers, and 0 those of `fit`."""
        return [
            tf.constant(np.array([value[0] + place * _SEED_STRIDE, *value[1:]], variable.dtype))
            if variable.name == SEED_STATE
            else value
            for variable, value in zip(self.own, state, strict=True)
        ]

    def train(
        self, weights: Weights, state: ShardState, block: Sequence[tf.Tensor], steps: int, is_full: bool
    ) -> BlockResult:
        """`weights` and `state` are as for `load`. `is_full` is false for the short batch that ends an epoch."""
        arguments = weights, state, list(block)
        # XLA would compile anew for the one short batch of an epoch.
        if self.uses_xla and is_full:
            try:
                result = self._call(True, arguments, steps)
                self._may_fall_back = False
                return result
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
                if not self._may_fall_back:
                    raise
                print(f"Training without XLA, which cannot compile this model: {error.message.splitlines()[0]}")
                self.uses_xla = False
        return self._call(False, arguments, steps)

    def is_sound(self, weights: Weights, state: ShardState) -> Any:
        """The check after every block, beside that of the loss."""
        floats = [values for values in (*weights, *state) if values.dtype.is_floating]
        return tf.reduce_all([*(tf.reduce_all(tf.math.is_finite(v)) for v in floats), self.has_scale_left(state)])

    @property
    def scales_loss(self) -> bool:
        return bool(self._scales)

    def loss_scale(self, state: ShardState) -> float:
        return float(state[self._scales[0]]) if self._scales else 1.0

    def has_scale_left(self, state: ShardState) -> Any:
        return tf.reduce_all([True, *(state[index] > _LEAST_LOSS_SCALE for index in self._scales)])

    def operations(self) -> set[str]:
        """The kinds of operation in a training step. None is known of a model that runs eagerly."""
        return self._operations

    def _call(self, compiled: bool, arguments: tuple[Any, ...], steps: int) -> BlockResult:
        weights, state, block = arguments
        if compiled not in self._is_ready:
            with self._clock.timing("building"):
                self._loops[compiled](block, tf.constant(0))  # No step runs, so this times the compiling alone.
            self._is_ready.add(compiled)
        self._begin(bool(weights), bool(state))(weights, state)
        rows, loss, finite = self._loops[compiled](block, tf.constant(steps))
        weights, state, finite = self._end(finite)
        return BlockResult(weights, state, rows, loss, finite)

    def _begin(self, has_weights: bool, has_state: bool) -> Callable[..., Any]:
        if (has_weights, has_state) not in self._begins:
            with self._clock.timing("building"):
                specs = [self.layout.specs * has_weights, self._state_specs * has_state]
                self._begins[has_weights, has_state] = graphs.Graph(self._load_afresh, specs).plain
        return self._begins[has_weights, has_state]

    def _load_afresh(self, weights: Weights, state: ShardState) -> None:
        self.load(weights, state)
        self._network.model.reset_metrics()

    def _read_and_check(self, finite: tf.Tensor) -> Any:
        weights, state = self.layout.read(), self.state()
        return weights, state, finite & self.is_sound(weights, state)

    def _loop(self, block: list[tf.Tensor], steps: tf.Tensor) -> Any:
        model = self._network.model

        def one_step(step: tf.Tensor, rows: tf.Tensor, loss: tf.Tensor, finite: tf.Tensor) -> Any:
            data = self._feeder.batch(self._network, block, step, training=True)
            with ExitStack() as stack:
                if self.summing:
                    terms = self._feeder.loss_terms(block, step)
                    stack.enter_context(self.summing.during_step(model, list(_optimizers(model)), terms))
                loss = tf.reduce_mean(tf.cast(model.train_step(data).get("loss", 0.0), tf.float32))
            if self.summing:
                loss = tf.math.multiply_no_nan(loss, self.summing.has_rows)
            return step + 1, rows + tf.shape(keras.tree.flatten(data[1])[0])[0], loss, finite & tf.math.is_finite(loss)

        start = tf.constant(0), tf.constant(0), tf.constant(0.0), tf.constant(True)
        return tf.while_loop(lambda step, *_: step < steps, one_step, start, parallel_iterations=1)[1:]

    def _suits_xla(self, setting: bool | Literal["auto"], steps_per_epoch: int) -> bool:
        """A rule and not a timing, so that runs repeat."""
        if not self._feeder.suits_xla:
            return False
        if setting != "auto":
            return setting
        if not all(layer.supports_jit for layer in all_layers(self._network.model)):
            return False
        # The gradient of a recurrent layer's loop keeps lists that XLA cannot compile for batches of unknown size.
        if "TensorListPopBack" in self._operations:
            return False
        if tf.config.get_visible_devices("GPU"):
            return True
        # On a CPU, compiling costs more than it saves on a small shard, and XLA runs a convolution inside a loop
        # many times slower than TensorFlow's own kernel does.
        return steps_per_epoch >= _LEAST_XLA_STEPS and not any(re.search("Conv[23][Dd]", op) for op in self._operations)


def _optimizers(model: keras.Model) -> Iterator[keras.Optimizer]:
    """The compiled one first. A `train_step` of the user's may have more, as attributes or in a list or mapping."""
    yield model.optimizer
    for layer in all_layers(model):
        for value in vars(layer).values():
            parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            yield from (part for part in parts if isinstance(part, keras.Optimizer))
