"""The built-in builders. Keras is imported on use, so their arguments can be checked without it.

They are in `serving` because a model that cannot be traced runs its builder when it loads.
"""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .builtin_heads import Info, compiled, output_size, prior_logits
from .builtin_inputs import (
    STEP_UNITS,
    STEP_WINDOW,
    Inputs,
    along_the_label,
    as_steps,
    flat,
    input_vectors,
    joined,
    masked,
    side_by_side,
)
from .builtin_text import linear_text, text_vector
from .kinds.column import KINDS

_MOST_RAMPS, _LEAST_RAMPS, _RAMPS_IN_ALL = 32, 4, 2048
_SOFT_LIMIT, _RAMPS_END = 3.0, 2.6
_NUMBER_WIDTH, _CATEGORY_WIDTH, _EMBEDDED_WIDTH = 4, 8, 1024
_PLAIN_WIDTH, _WIDE, _WIDTH_FOR_EACH_L1 = 128, 256, 64
_EMBEDDING_L1, _FIRST_LAYER_L1, _JITTER = 1.5, 0.15, 100
"""Each is divided by the training rows."""
_MOST_JITTER = 0.3


def linear(inputs: Inputs, outputs: int, info: Info, learning_rate: float = 0.003) -> Any:
    """Logistic or linear regression. A category has a weight for each of its values."""
    from keras import layers, ops

    along = along_the_label(inputs, info)
    size, sizes = outputs if along else output_size(outputs, info), info["vocabulary_sizes"]
    terms, dense, step_terms = [], [], []
    for name, kind in info["kinds"].items():
        x = inputs[name]
        if name in info["text_rows"]:
            terms.append(linear_text(inputs, name, info, size))
            continue
        if name in sizes:
            x = layers.Embedding(sizes[name], size, embeddings_initializer="zeros")(x)
        if name in along:
            window = layers.Conv1D(size, STEP_WINDOW, padding="same", kernel_initializer="zeros")
            step_terms.append(masked(x if name in sizes else window(as_steps(x)), inputs[f"{name}_mask"]))
        elif kind == "sequence" and name in sizes:
            terms.append(ops.sum(masked(x, inputs[f"{name}_mask"]), axis=1))
        elif kind == "sequence":
            dense += [flat(x), ops.cast(inputs[f"{name}_mask"], "float32")]
        elif kind == "sparse":
            terms.append(layers.Dense(size, kernel_initializer="zeros")(x))
        else:
            (terms if name in sizes else dense).append(flat(x))
    if dense:
        terms.append(layers.Dense(size, kernel_initializer="zeros")(joined(dense)))
    if along:
        terms = step_terms + [layers.RepeatVector(info["label_shape"][0])(term) for term in terms]
    return compiled(inputs, layers.Add()(terms) if len(terms) > 1 else terms[0], info, learning_rate)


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
    first = next(iter(_sizes(units)), output_size(outputs, info))
    vectors = input_vectors(inputs, list(info["kinds"]), info, first, sparse_units)
    return compiled(inputs, _head(vectors, units, activation, dropout, outputs, info), info, learning_rate)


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
    vectors = input_vectors(inputs, [name for name in kinds if name not in images], info, STEP_UNITS, None)
    for name in images:
        x = inputs[name]
        x = x if len(x.shape) == 4 else layers.Reshape((*x.shape[1:], 1))(x)
        for count in _sizes(filters):
            x = layers.Conv2D(count, kernel_size, padding="same", activation="relu")(x)
            x = layers.MaxPooling2D(padding="same")(x)
        vectors.append(flat(x))
    return compiled(inputs, _head(vectors, units, "relu", dropout, outputs, info), info, learning_rate)


def tabular(
    inputs: Inputs,
    outputs: int,
    info: Info,
    units: int | Sequence[int] = (64, 48),
    members: int = 4,
    learning_rate: float = 0.02,
    weight_decay: float = 0.1,
    rows: int = 10_000,
) -> Any:
    """The mean of several small networks, over embeddings of a table's numbers and categories that they share.

    The fewer the training `rows`, the more it is regularised. They decide no weight's shape, so a warm start fits.

    It takes its ideas from RealMLP and TabM, at a size that trains in seconds on one core. Numbers get piecewise linear
    embeddings, because a plain network is slow to learn a step or a narrow peak, which trees find at once. The
    penalties fall as 1 / `rows`, since a small table is overfitted within a few epochs, and a large one needs its
    detail.
    """
    import keras
    from keras import layers, ops

    kinds, sizes = info["kinds"], info["vocabulary_sizes"]
    table = [name for name in kinds if KINDS[kinds[name]].is_scalar]
    if not table or along_the_label(inputs, info):
        raise ValueError(
            "tabular needs a number, a category, a time or a text, and one prediction for each row. Use mlp"
        )
    if members < 1 or rows < 1:
        raise ValueError(f"members is {members} and rows is {rows}, but each must be at least 1")
    penalty = keras.regularizers.L1(_EMBEDDING_L1 / rows)
    shared = set(itertools.chain(*info["vocabularies"].values()))
    table = [name for name in table if name not in shared and name not in info["text_rows"]]
    texts = [text_vector(inputs, name, info) for name in info["text_rows"]]
    taken = {*table, *info["text_rows"]}
    others = [name for name in kinds if name not in taken]
    vectors = [*texts, *input_vectors(inputs, others, info, STEP_UNITS, None)]
    if numbers := [name for name in table if name not in sizes]:
        vectors += _embedded_numbers(side_by_side(inputs, numbers), penalty)
    if categories := [name for name in table if name in sizes]:
        ids = side_by_side(inputs, categories)
        vectors.append(_embedded_categories(ids, [sizes[name] for name in categories], penalty))
    each = _members(joined(vectors), members, [*_sizes(units), output_size(outputs, info)], _FIRST_LAYER_L1 / rows)
    output = ops.mean(each, axis=1)
    if members > 1:
        # The deviations sum to 0 but for the noise of training, which makes each member answer for its own error.
        jitter = layers.GaussianDropout(min(_MOST_JITTER, _JITTER / rows), seed=random.randrange(2**30))
        output = output + ops.sum(jitter(each - ops.expand_dims(output, 1)), axis=1)
    if texts:  # Words mostly add up, and a straight path keeps that where the classes are many.
        output = output + layers.Dense(output.shape[-1], use_bias=False)(joined(texts))
    if info["class_counts"] or "labels" in info:
        # It starts from the classes' shares, so a rare class costs no steps to find rare.
        output = output + prior_logits(info, rows)
    schedule = _rise_and_fall(learning_rate, info["steps_per_epoch"] * info["epochs"])
    return compiled(inputs, output, info, keras.optimizers.AdamW(schedule, weight_decay, beta_2=0.99))


BUILT_IN: dict[str, Callable[..., Any]] = {"linear": linear, "mlp": mlp, "cnn": cnn, "tabular": tabular}


def _sizes(sizes: int | Sequence[int]) -> Sequence[int]:
    return [sizes] if isinstance(sizes, int) else sizes


def _head(
    vectors: list[Any], units: int | Sequence[int], activation: str, dropout: float, outputs: int, info: Info
) -> Any:
    from keras import layers

    by_step = any(len(vector.shape) == 3 for vector in vectors)
    if by_step:
        vectors = [v if len(v.shape) == 3 else layers.RepeatVector(info["label_shape"][0])(v) for v in vectors]
    x = joined(vectors)
    for size in _sizes(units):
        x = layers.Dense(size, activation=activation)(x)
        # Drawn with or without dropout, so that a grid over it starts from the same weights and can be blended.
        seed = random.randrange(2**30)
        if dropout:
            x = layers.Dropout(dropout, seed=seed)(x)
    return layers.Dense(outputs if by_step else output_size(outputs, info))(x)


def _embedded_numbers(numbers: Any, penalty: Any) -> list[Any]:
    """(batch, n) as it is, and a few piecewise linear functions of each number, unless there are too many numbers."""
    from keras import initializers, layers, ops

    count = numbers.shape[1]
    ramps = min(_MOST_RAMPS, _RAMPS_IN_ALL // count)
    if ramps < _LEAST_RAMPS:
        return [numbers]
    # Each ramp rises from -1 to 1 over its own part of the range, which the soft limit narrows towards the tails.
    bounded = numbers * ops.rsqrt(1 + ops.square(numbers / _SOFT_LIMIT))
    offsets = np.arange(1 - ramps, ramps, 2, dtype=np.float32)
    x = ops.clip(ops.expand_dims(bounded * (ramps / _RAMPS_END), -1) + offsets, -1, 1)
    width, start = min(_NUMBER_WIDTH, _EMBEDDED_WIDTH // count), initializers.RandomNormal(0, 0.05 / math.sqrt(ramps))
    x = layers.EinsumDense("bnr,nrw->bnw", (count, width), kernel_initializer=start, kernel_regularizer=penalty)(x)
    return [numbers, flat(x)]


def _embedded_categories(ids: Any, sizes: list[int], penalty: Any) -> Any:
    """All columns share one table, so that the graph does not grow with their number."""
    from keras import layers

    firsts = np.array([0, *itertools.accumulate(sizes[:-1])], np.int32)
    width = max(2, min(_CATEGORY_WIDTH, _EMBEDDED_WIDTH // len(sizes)))
    return flat(layers.Embedding(sum(sizes), width, "random_normal", penalty)(ids + firsts))


def _members(x: Any, members: int, sizes: Sequence[int], l1: float) -> Any:
    """(batch, members, last size), from networks that share no weight and run as one. They start at 0."""
    from keras import initializers, layers, regularizers

    # Adam moves every weight equally far, so a wider input would otherwise move a unit further.
    scale = math.sqrt(min(1, _PLAIN_WIDTH / x.shape[1]))
    # Among very many inputs, some fit the training rows by chance, so each must earn its weight more clearly.
    l1 *= 1 + max(0, x.shape[1] - _WIDE) / _WIDTH_FOR_EACH_L1
    first, *later = sizes
    start = initializers.VarianceScaling(scale**-2) if later else "zeros"
    x = layers.Dense(
        members * first,
        "relu" if later else None,
        kernel_initializer=start,
        kernel_regularizer=regularizers.L1(l1 * scale),
    )(x * scale)
    x = layers.Reshape((members, first))(x)
    for depth, size in enumerate(later, 1):
        activation = "relu" if depth < len(later) else None
        start = initializers.RandomNormal(0, math.sqrt(2 / x.shape[-1])) if activation else "zeros"
        x = layers.EinsumDense("bmi,mio->bmo", (members, size), activation, "mo", kernel_initializer=start)(x)
    return x


def _rise_and_fall(peak: float, steps: int) -> Any:
    """A learning rate that rises over the first tenth of the steps, and falls along a cosine to a hundredth."""
    from keras.optimizers.schedules import CosineDecay

    rising = max(1, steps // 10)
    return CosineDecay(peak / 20, max(1, steps - rising), 0.01, warmup_target=float(peak), warmup_steps=rising)
