"""Stored rows as a model's batches: first as a block of tensors, then one batch of it inside a graph."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from trimtab.dataset.layout import Batch
from trimtab.serving.encoder import Encoding
from trimtab.serving.network import Network


class Feeder:
    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self.names = [column.name for column in encoding.columns]
        """The dataset's columns to read."""
        self.specs = [tf.TensorSpec([None, None, *column.shape], column.stored_as) for column in encoding.columns]
        """Of a block's tensors."""
        self.row_bytes = sum(math.prod(c.shape) * np.dtype(c.stored_as).itemsize for c in encoding.columns)
        """What a row takes in a block."""
        self.suits_xla = True

    def block(self, rows: Batch, steps: int, padded_steps: int = 0) -> list[tf.Tensor]:
        """`rows` are `steps` batches of one size. May run in a thread, beside training.

        XLA compiles once for each shape, so a short block grows to `padded_steps`. The added steps are never run.
        """
        tensors = []
        for name in self.names:
            values = rows[name].reshape(steps, -1, *rows[name].shape[1:])
            if steps < padded_steps:
                values = np.pad(values, [(0, padded_steps - steps)] + [(0, 0)] * (values.ndim - 1))
            tensors.append(tf.constant(values))
        return tensors

    def sample(self) -> list[tf.Tensor]:
        """A block of one batch of made-up rows, to build a model's metrics on."""
        return [tf.zeros([1, 2, *spec.shape[2:]], spec.dtype) for spec in self.specs]

    def batch(self, network: Network, block: Sequence[tf.Tensor], step: Any, training: bool) -> tuple[Any, ...]:
        """What `train_step` or `test_step` takes, `(x, y)` or `(x, y, weights)`. The graph's twin of `Column.fed`."""
        values = {}
        for column, stored in zip(self._encoding.columns, block, strict=True):
            tensor = tf.reshape(tf.cast(tf.gather(stored, step), column.fed_dtype), (-1, *column.fed_shape))
            values[column.name] = tensor if column.divisor == 1 else tensor / column.divisor
        return network.arrange(values), values[self._encoding.label.name]
