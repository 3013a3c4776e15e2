"""Makes a model act on a GPU as it does on a CPU, where Keras and TensorFlow would not."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from .keras_internals import all_layers, overridden


def make_portable(model: keras.Model) -> None:
    # Beside a GPU, `predict_on_batch` would use XLA, which compiles for each batch size, and fails on sparse inputs.
    model.jit_compile = False
    for layer in all_layers(model):
        if hasattr(layer, "use_cudnn") and hasattr(layer, "inner_loop"):
            vars(layer)["inner_loop"] = partial(_inner_loop, layer)


def _inner_loop(layer: Any, sequences: Any, initial_state: Any, mask: Any, training: Any = False) -> Any:
    """cuDNN fails on a row whose every step is masked, or that has a gap. So it gets only sequences with no mask."""
    wish = layer.use_cudnn
    layer.use_cudnn = wish if mask is None else False
    try:
        return type(layer).inner_loop(layer, sequences, initial_state, mask, training)
    finally:
        layer.use_cudnn = wish


@contextmanager
def checked_lookups(model: keras.Model) -> Iterator[None]:
    """For a call outside a graph. For an id beyond an embedding's rows, a GPU gives zeros and raises nothing."""
    layers = [layer for layer in all_layers(model) if type(layer).call is keras.layers.Embedding.call]

    def call(layer: Any, inputs: Any) -> Any:
        if tf.executing_eagerly() and isinstance(inputs, tf.Tensor):
            highest = int(inputs.numpy().max(initial=0))
            if highest >= layer.input_dim:
                raise ValueError(
                    f"the embedding '{layer.name}' has {layer.input_dim:,} rows, and gets ids up to {highest:,}. "
                    'Take its size from info["vocabulary_sizes"]'
                )
        return type(layer).call(layer, inputs)

    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(overridden(layer, "call", partial(call, layer)))
        yield
