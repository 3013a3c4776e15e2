"""How a built-in model reads text: as a weighted sum over its terms or tokens, whatever their order.

A text has far more weights than there are rows. Left free, they would learn the rows by heart in one epoch, before the
other features had been learnt. So they are penalised, and noise keeps later layers from making up for their smallness.
"""

import math
import random
from collections.abc import Mapping
from typing import Any

from .builtin_heads import Info, output_size

SLOW_TEXT_GAIN = 10.0
"""For a model with few epochs at a low learning rate. A term comes in few batches, so each must move it further."""
_LEAST_WIDTH, _MOST_WIDTH, _MOST_WEIGHTS = 8, 32, 4_000_000
_NOISE, _L2, _LINEAR_L2 = 0.5, 0.8, 0.05


def text_vector(inputs: Mapping[str, Any], name: str, info: Info, gain: float = 1.0) -> Any:
    """(batch, width). `gain` multiplies the learning rate of its weights, and leaves the penalty as it is."""
    from keras import initializers, layers

    outputs = _free_outputs(info)
    terms = sum(info["vocabulary_sizes"].get(text) or inputs[text].shape[1] for text in info["text_rows"])
    width = max(2, min(max(_LEAST_WIDTH, outputs + 1), _MOST_WIDTH, _MOST_WEIGHTS // terms))
    # Each of many classes has fewer rows to outweigh the penalty with.
    x = _summed(inputs, name, info, width, initializers.RandomNormal(0, 0.01 / gain), _L2 / outputs, gain)
    return layers.GaussianNoise(_NOISE, seed=random.randrange(2**30))(x)


def linear_text(inputs: Mapping[str, Any], name: str, info: Info, size: int) -> Any:
    """(batch, size): a text's part of a linear model's outputs."""
    return _summed(inputs, name, info, size, "zeros", _LINEAR_L2 / math.sqrt(_free_outputs(info)), SLOW_TEXT_GAIN)


def _summed(inputs: Mapping[str, Any], name: str, info: Info, width: int, start: Any, l2: float, gain: float) -> Any:
    from keras import layers, ops, regularizers

    penalty = regularizers.L2(l2 * gain**2 / max(1, info["text_rows"][name]))
    if not (tokens := info["vocabulary_sizes"].get(name)):
        return (
            layers.Dense(width, use_bias=False, kernel_initializer=start, kernel_regularizer=penalty)(inputs[name])
            * gain
        )
    real = ops.expand_dims(ops.cast(inputs[f"{name}_mask"], "float32"), -1)
    total = ops.sum(layers.Embedding(tokens, width, start, penalty)(inputs[name]) * real, axis=1)
    # By the root of their number, as a vector of terms has length 1.
    return total * ops.rsqrt(ops.maximum(ops.sum(real, axis=1), 1.0)) * gain


def _free_outputs(info: Info) -> int:
    """Of all labels. The probabilities of classes sum to 1, so they have one less."""
    labels = info.get("labels", {"": info}).values()
    sizes = (output_size(len(label["class_counts"]), label) - (label["task"] == "classification") for label in labels)
    return max(1, sum(sizes))
