"""Runs one training step with every value on show, and finds the first that is not finite."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from trimtab.serving import Array
from trimtab.serving.network import Network
from trimtab.training.blocks import BlockTrainer, ShardState
from trimtab.training.feeding import Feeder
from trimtab.training.numerics import watching
from trimtab.training.numerics.faults import Kind
from trimtab.training.weights import Weights


class Point(NamedTuple):
    """A replica between two steps."""

    weights: Weights
    state: ShardState


class Watched(NamedTuple):
    kind: Kind
    name: str
    tensor: tf.Tensor
    has_weights: bool = False


@dataclass
class BadValue:
    kind: Kind
    name: str
    values: Array
    rows: Array | None = None
    """The places in the batch that it comes from, where it belongs to rows."""
    origin: tf.Operation | None = None
    """What made it from finite values."""
    hidden: tf.Operation | None = None
    """For a gradient: an operation of the forward pass whose result was not finite, though the loss is."""


@dataclass
class Step:
    """One step's values. In a graph they include every tensor that a watched one was computed from."""

    after: Point
    watched: list[Watched]
    """In the order of their making."""
    values: dict[int, tf.Tensor]
    """By the `id` of the traced tensor."""
    batch_size: int
    _is_bad: dict[int, bool] = field(default_factory=dict)

    def array(self, tensor: tf.Tensor) -> Array:
        return as_array(self.values[id(tensor)])

    @cached_property
    def gradient_norm(self) -> float:
        parts = (self.array(item.tensor) for item in self.watched if item.kind == "gradient")
        return float(np.sqrt(sum(np.square(part, dtype=np.float64).sum() for part in parts)))

    def first_bad(self, with_gradients: bool) -> BadValue | None:
        """A layer's output counts only if it reaches the loss: masks are often infinite, and do no harm."""
        kinds = ("loss", "gradient") if with_gradients else ("loss",)
        end = next((item for item in self.watched if item.kind in kinds and self._bad(item.tensor)), None)
        if end is None:
            return None
        trail = self._trail(end.tensor)
        if end.kind == "loss":
            on_trail = set(map(id, trail))
            outputs = (item for item in self.watched if item.kind == "layer_output" and self._bad(item.tensor))
            end = next((item for item in outputs if not trail or id(item.tensor) in on_trail), end)
            trail = self._trail(end.tensor)
        origin = trail[0].op if trail else None
        # In a graph, only what has a row for each of the batch's has no fixed length.
        by_row = [t for t in trail if not t.shape.rank or t.shape[0] is None] if trail else [end.tensor]
        arrays = (self.array(tensor) for tensor in by_row if trail or end.kind != "gradient")
        rows = next((bad_rows(array) for array in arrays if array.shape[:1] == (self.batch_size,)), None)
        hidden = self._hidden(origin) if origin is not None and end.kind == "gradient" else None
        return BadValue(end.kind, end.name, self.array(end.tensor), rows, origin, hidden)

    def _bad(self, tensor: tf.Tensor) -> bool:
        if id(tensor) not in self._is_bad:
            self._is_bad[id(tensor)] = id(tensor) in self.values and not np.isfinite(self.array(tensor)).all()
        return self._is_bad[id(tensor)]

    def _trail(self, tensor: tf.Tensor) -> list[tf.Tensor]:
        """The tensors that are not finite and lead to this one, oldest first. Empty for a model that runs eagerly."""
        return _ancestors([tensor], self._bad) if tf.is_symbolic_tensor(tensor) else []

    def _hidden(self, origin: tf.Operation) -> tf.Operation | None:
        if not _is_backward(origin):
            return origin
        # The slope of log(0) or 1/0 is computed from the argument, so its trail does not pass the forward result.
        for operation in origin.graph.get_operations() if origin.type != "SqrtGrad" else ():
            if operation.type.startswith("Select") and not _is_backward(operation):
                starts = (self._trail(branch)[0].op for branch in operation.inputs if self._bad(branch))
                if found := [start for start in starts if start.type != "Const"]:
                    return found[0]
        return None


class Probe:
    """The step is traced as in training, so `train_step`, random-number state and XLA behave as they did there."""

    def __init__(self, network: Network, trainer: BlockTrainer, xla: bool = False) -> None:
        self._network, self._trainer, self._feeder = network, trainer, Feeder(network.encoding)
        self._watched: list[Watched] = []
        self._kept: list[tf.Tensor] = []
        signature = [*trainer.point_specs, self._feeder.specs, tf.TensorSpec([], tf.int32)]
        traced = tf.function(self._step, signature, autograph=False, jit_compile=xla)
        self._run = self._step if network.model.run_eagerly else traced

    def __call__(self, point: Point, block: Sequence[tf.Tensor], step: int) -> Step:
        weights, state, kept = self._run(point.weights, point.state, list(block), step)
        values = dict(zip(map(id, self._kept), kept, strict=True))
        return Step(Point(weights, state), self._watched, values, block[0].shape[1])

    def _step(self, weights: Weights, state: ShardState, block: list[tf.Tensor], step: Any) -> Any:
        model, trainer, watched = self._network.model, self._trainer, list[Watched]()
        graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
        names = {id(held): variable.path for variable in trainer.shared for held in (variable, variable.value)}

        def watch(kind: Kind, name: str, values: Any, has_weights: bool = False) -> None:
            for tensor in watching.float_tensors(values):
                # What is made inside a loop or a branch, as by a recurrent layer's cell, cannot leave it.
                if (tensor.graph if tf.is_symbolic_tensor(tensor) else None) is graph:
                    watched.append(Watched(kind, name, tensor, has_weights))

        def see_layer(layer: Any, path: str, outputs: Any) -> None:
            watch("layer_output", path, outputs, bool(getattr(layer, "trainable_weights", None)))

        def see_gradients(target: Any, sources: list[Any], gradients: list[Any]) -> None:
            if any(id(source) in names for source in sources):
                watch("loss", "loss", target)
                for source, gradient in zip(sources, gradients, strict=True):
                    watch("gradient", names.get(id(source), "an input"), gradient)

        trainer.load(weights, state)
        model.reset_metrics()
        data = self._feeder.batch(self._network, block, step, training=True)
        with watching.layer_outputs(see_layer), watching.gradients(see_gradients):
            logs = model.train_step(data)
        watch("loss", "loss", logs.get("loss"))
        tensors = [item.tensor for item in watched]
        if graph is not None:
            tensors = [tensor for tensor in _ancestors(tensors, lambda _: True) if tensor.dtype.is_floating]
        self._watched, self._kept = watched, tensors
        return trainer.layout.read(), trainer.state(), tensors


def as_array(tensor: Any) -> Array:
    """NumPy has no arithmetic of its own for bfloat16, and overflows early in float16."""
    values = np.asarray(tensor)
    return values if values.dtype in (np.float32, np.float64) else values.astype(np.float32)


def bad_rows(values: Array) -> Array:
    return np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1))


def _is_backward(operation: tf.Operation) -> bool:
    return "gradient_tape/" in operation.name


def _ancestors(tensors: Sequence[tf.Tensor], follows: Any) -> list[tf.Tensor]:
    """With `tensors` themselves, in the order of their making."""
    found, waiting = {id(tensor): tensor for tensor in tensors}, list(tensors)
    while waiting:
        for source in waiting.pop().op.inputs:
            if id(source) not in found and follows(source):
                found[id(source)] = source
                waiting.append(source)
    order = {operation.name: index for index, operation in enumerate(tensors[0].graph.get_operations())}
    return sorted(found.values(), key=lambda tensor: order[tensor.op.name])
