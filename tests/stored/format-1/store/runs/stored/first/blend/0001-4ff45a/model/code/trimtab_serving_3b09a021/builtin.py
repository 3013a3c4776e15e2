"""The built-in builders. Keras is imported on use, so their arguments can be checked without it."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Inputs = Mapping[str, Any]
Info = Mapping[str, Any]


def linear(inputs: Inputs, outputs: int, info: Info, learning_rate: float = 0.003) -> Any:
    """Logistic or linear regression. A category has a weight for each of its values."""
    from keras import layers

    size = _output_size(outputs, info)
    terms = [
        layers.Flatten()(layers.Embedding(vocabulary, size, embeddings_initializer="zeros")(inputs[name]))
        for name, vocabulary in info["vocabulary_sizes"].items()
    ]
    if dense := [_flat(tensor) for name, tensor in inputs.items() if name not in info["vocabulary_sizes"]]:
        terms.append(layers.Dense(size, kernel_initializer="zeros")(_joined(dense)))
    return _compiled(inputs, layers.Add()(terms) if len(terms) > 1 else terms[0], info, learning_rate)


def mlp(
    inputs: Inputs,
    outputs: int,
    info: Info,
    units: int | Sequence[int] = (128,),
    activation: str = "relu",
    dropout: float = 0.0,
    learning_rate: float = 0.001,
) -> Any:
    """Dense layers over all inputs, with an embedding for each category."""
    vectors = [_vector(name, tensor, info) for name, tensor in inputs.items()]
    return _compiled(inputs, _head(vectors, units, activation, dropout, outputs, info), info, learning_rate)


def cnn(
    inputs: Inputs,
    outputs: int,
    info: Info,
    filters: int | Sequence[int] = (16, 32),
    kernel_size: int = 3,
    units: int | Sequence[int] = (64,),
    dropout: float = 0.0,
    learning_rate: float = 0.001,
) -> Any:
    """Convolution and pooling over each (height, width[, channels]) tensor, then dense layers over all inputs."""
    from keras import layers

    images = [name for name, tensor in inputs.items() if len(tensor.shape) in (3, 4)]
    if not images:
        raise ValueError("cnn needs a tensor feature of shape [height, width] or [height, width, channels]")
    vectors = [_vector(name, tensor, info) for name, tensor in inputs.items() if name not in images]
    for name in images:
        x = inputs[name]
        x = x if len(x.shape) == 4 else layers.Reshape((*x.shape[1:], 1))(x)
        for count in _sizes(filters):
            x = layers.Conv2D(count, kernel_size, padding="same", activation="relu")(x)
            x = layers.MaxPooling2D(padding="same")(x)
        vectors.append(_flat(x))
    return _compiled(inputs, _head(vectors, units, "relu", dropout, outputs, info), info, learning_rate)


BUILT_IN: dict[str, Callable[..., Any]] = {"linear": linear, "mlp": mlp, "cnn": cnn}


def _sizes(sizes: int | Sequence[int]) -> Sequence[int]:
    return [sizes] if isinstance(sizes, int) else sizes


def _output_size(outputs: int, info: Info) -> int:
    return outputs if info["task"] == "classification" else math.prod(info["label_shape"])


def _flat(tensor: Any) -> Any:
    from keras import layers

    return tensor if len(tensor.shape) == 2 else layers.Flatten()(tensor)


def _joined(vectors: list[Any]) -> Any:
    from keras import layers

    return layers.Concatenate()(vectors) if len(vectors) > 1 else vectors[0]


def _vector(name: str, tensor: Any, info: Info) -> Any:
    from keras import layers

    if vocabulary := info["vocabulary_sizes"].get(name):
        tensor = layers.Embedding(vocabulary, min(32, 1 + math.ceil(math.sqrt(vocabulary))))(tensor)
    return _flat(tensor)


def _head(
    vectors: list[Any], units: int | Sequence[int], activation: str, dropout: float, outputs: int, info: Info
) -> Any:
    from keras import layers

    x = _joined(vectors)
    for size in _sizes(units):
        x = layers.Dense(size, activation=activation)(x)
        # Drawn with or without dropout, so that a grid over it starts from the same weights and can be blended.
        seed = random.randrange(2**30)
        if dropout:
            x = layers.Dropout(dropout, seed=seed)(x)
    return layers.Dense(_output_size(outputs, info))(x)


def _compiled(inputs: Inputs, output: Any, info: Info, learning_rate: float) -> Any:
    import keras

    if info["task"] == "classification":
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    else:
        loss = keras.losses.MeanSquaredError()
        if len(info["label_shape"]) > 1:
            output = keras.layers.Reshape(tuple(info["label_shape"]))(output)
    model = keras.Model(list(inputs.values()), output)
    model.compile(keras.optimizers.Adam(learning_rate), loss)
    return model
