"""The built-in builders. Keras is imported on use, so their arguments can be checked without it."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Inputs = Mapping[str, Any]
Info = Mapping[str, Any]

_MOST_SPARSE_WEIGHTS = 4_000_000
"""Training holds some twenty copies of a weight: Adam's slots, the replica, the round's sums and their temporaries."""
_STEP_UNITS, _STEP_WINDOW = 32, 5


def linear(inputs: Inputs, outputs: int, info: Info, learning_rate: float = 0.003) -> Any:
    """Logistic or linear regression. A category has a weight for each of its values."""
    from keras import layers, ops

    along = _along_the_label(inputs, info)
    size, sizes = outputs if along else _output_size(outputs, info), info["vocabulary_sizes"]
    terms, dense, step_terms = [], [], []
    for name, kind in info["kinds"].items():
        x = inputs[name]
        if name in sizes:
            x = layers.Embedding(sizes[name], size, embeddings_initializer="zeros")(x)
        if name in along:
            window = layers.Conv1D(size, _STEP_WINDOW, padding="same", kernel_initializer="zeros")
            step_terms.append(_masked(x if name in sizes else window(_steps(x)), inputs[f"{name}_mask"]))
        elif kind == "sequence" and name in sizes:
            terms.append(ops.sum(_masked(x, inputs[f"{name}_mask"]), axis=1))
        elif kind == "sequence":
            dense += [_flat(x), ops.cast(inputs[f"{name}_mask"], "float32")]
        elif kind == "sparse":
            terms.append(layers.Dense(size, kernel_initializer="zeros")(x))
        else:
            (terms if name in sizes else dense).append(_flat(x))
    if dense:
        terms.append(layers.Dense(size, kernel_initializer="zeros")(_joined(dense)))
    if along:
        terms = step_terms + [layers.RepeatVector(info["label_shape"][0])(term) for term in terms]
    return _compiled(inputs, layers.Add()(terms) if len(terms) > 1 else terms[0], info, learning_rate)


def mlp(
    inputs: Inputs,
    outputs: int,
    info: Info,
    units: int | Sequence[int] = (128,),
    activation: str = "relu",
    dropout: float = 0.0,
    learning_rate: float = 0.001,
    sparse_units: int | None = None,
) -> Any:
    """Dense layers over all inputs, with an embedding for each category and a convolution along each sequence.

    A sparse input is first projected to `sparse_units` numbers; by default as many as memory allows.
    """
    first = next(iter(_sizes(units)), _output_size(outputs, info))
    vectors = _vectors(inputs, list(info["kinds"]), info, first, sparse_units)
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

    kinds = info["kinds"]
    images = [name for name in kinds if kinds[name] != "sequence" and len(inputs[name].shape) in (3, 4)]
    if not images and "sequence" not in kinds.values():
        raise ValueError(
            "cnn needs an image, a sequence, or a tensor feature of shape [height, width] or [height, width, channels]"
        )
    vectors = _vectors(inputs, [name for name in kinds if name not in images], info, _STEP_UNITS, None)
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


def _along_the_label(inputs: Inputs, info: Info) -> list[str]:
    """Where the label has a value for each step of a sequence: the sequences of that length."""
    if not info["label_follows"] or len(info["label_shape"]) > 2:
        return []
    sequences = [name for name, kind in info["kinds"].items() if kind == "sequence"]
    return [name for name in sequences if inputs[name].shape[1] == info["label_shape"][0]]


def _steps(tensor: Any) -> Any:
    from keras import layers

    return tensor if len(tensor.shape) == 3 else layers.Reshape((tensor.shape[1], -1))(tensor)


def _masked(steps: Any, mask: Any) -> Any:
    from keras import ops

    return steps * ops.expand_dims(ops.cast(mask, "float32"), -1)


def _vectors(inputs: Inputs, names: list[str], info: Info, first_units: int, sparse_units: int | None) -> list[Any]:
    """(batch, n) for each input; or (batch, steps, n) for a sequence along the label."""
    from keras import layers

    kinds, along, vectors = info["kinds"], _along_the_label(inputs, info), []
    sparse_width = sum(inputs[name].shape[1] for name in kinds if kinds[name] == "sparse")
    projected = sparse_units or max(1, min(first_units, _MOST_SPARSE_WEIGHTS // max(1, sparse_width)))
    for name in names:
        x = inputs[name]
        if vocabulary := info["vocabulary_sizes"].get(name):
            x = layers.Embedding(vocabulary, min(32, 1 + math.ceil(math.sqrt(vocabulary))))(x)
        if kinds[name] == "sequence":
            mask = inputs[f"{name}_mask"]
            x = _masked(_steps(x), mask)
            x = _masked(layers.Conv1D(_STEP_UNITS, _STEP_WINDOW, padding="same", activation="relu")(x), mask)
            vectors.append(x if name in along else _pooled(x, mask))
        elif kinds[name] == "sparse" and (len(kinds) > 1 or projected != first_units):
            vectors.append(layers.Dense(projected, use_bias=False)(x))
        else:
            vectors.append(_flat(x))
    return vectors


def _pooled(steps: Any, mask: Any) -> Any:
    """The mean, the greatest, the first and the last of the real steps, and their share. `steps` is not negative."""
    from keras import ops

    real = ops.cast(mask, "float32")
    count = ops.sum(real, axis=1, keepdims=True)
    is_last = real - ops.pad(real, [(0, 0), (0, 1)])[:, 1:]
    mean, last = ops.sum(steps, axis=1) / ops.maximum(count, 1.0), ops.sum(_masked(steps, is_last), axis=1)
    return _joined([mean, ops.max(steps, axis=1), steps[:, 0], last, count / mask.shape[1]])


def _head(
    vectors: list[Any], units: int | Sequence[int], activation: str, dropout: float, outputs: int, info: Info
) -> Any:
    from keras import layers

    by_step = any(len(vector.shape) == 3 for vector in vectors)
    if by_step:
        vectors = [v if len(v.shape) == 3 else layers.RepeatVector(info["label_shape"][0])(v) for v in vectors]
    x = _joined(vectors)
    for size in _sizes(units):
        x = layers.Dense(size, activation=activation)(x)
        # Drawn with or without dropout, so that a grid over it starts from the same weights and can be blended.
        seed = random.randrange(2**30)
        if dropout:
            x = layers.Dropout(dropout, seed=seed)(x)
    return layers.Dense(outputs if by_step else _output_size(outputs, info))(x)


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
