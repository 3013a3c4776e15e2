"""Sees what layers give and what gradients are taken while a model runs, whatever its `call` and `train_step` are.

It watches Keras's calls and the gradient tapes, so that a bad value can be traced to its operation.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf


@contextmanager
def layer_outputs(see: Callable[[Any, str, Any], None]) -> Iterator[None]:
    """`see` gets each layer or operation as it returns, its path below the outermost model, and its outputs."""
    call, path = keras.Operation.__call__, list[str]()

    def watched(operation: Any, *arguments: Any, **options: Any) -> Any:
        path.append(operation.name)
        try:
            outputs = call(operation, *arguments, **options)
            see(operation, "/".join(path[1:] or path), outputs)
        finally:
            path.pop()
        return outputs

    with _replaced(keras.Operation, "__call__", watched):
        yield


@contextmanager
def gradients(see: Callable[[Any, list[Any], list[Any]], None]) -> Iterator[None]:
    """`see` gets the target, the sources and their gradients, of every gradient tape."""
    gradient = tf.GradientTape.gradient

    def watched(tape: Any, target: Any, sources: Any, *arguments: Any, **options: Any) -> Any:
        found = gradient(tape, target, sources, *arguments, **options)
        see(target, tf.nest.flatten(sources), tf.nest.flatten(found))
        return found

    with _replaced(tf.GradientTape, "gradient", watched):
        yield


def float_tensors(values: Any) -> list[tf.Tensor]:
    """The float tensors in any nesting. A sparse tensor, and an embedding's gradient, stand for their entries."""
    parts = (v.values if isinstance(v, tf.SparseTensor | tf.IndexedSlices) else v for v in tf.nest.flatten(values))
    return [part for part in parts if isinstance(part, tf.Tensor) and part.dtype.is_floating]


@contextmanager
def _replaced(owner: type, name: str, method: Any) -> Iterator[None]:
    before = vars(owner)[name]
    setattr(owner, name, method)
    try:
        yield
    finally:
        setattr(owner, name, before)
