"""Stored columns as a model's inputs, inside a graph."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from trimtab.serving.encoder import Encoding
from trimtab.serving.network import Network


def stored_specs(encoding: Encoding, leading_axes: int) -> list[tf.TensorSpec]:
    """One for each of `encoding.columns`."""
    return [tf.TensorSpec([None] * leading_axes + column.shape, column.stored_as) for column in encoding.columns]


def fed_batch(network: Network, stored: Sequence[tf.Tensor]) -> tuple[Any, tf.Tensor]:
    """`(x, y)` from one batch of each column. The graph's twin of `Column.fed`."""
    values = {}
    for column, tensor in zip(network.encoding.columns, stored, strict=True):
        tensor = tf.reshape(tf.cast(tensor, column.fed_dtype), (-1, *column.fed_shape))
        values[column.name] = tensor if column.divisor == 1 else tensor / column.divisor
    return network.arrange(values), values[network.encoding.label.name]
