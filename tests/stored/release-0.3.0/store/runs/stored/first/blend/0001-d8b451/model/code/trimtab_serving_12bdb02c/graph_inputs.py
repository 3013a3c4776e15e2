"""Encoded values as TensorFlow takes them, in a graph or outside one."""

from typing import Any

import numpy as np
import tensorflow as tf

from .sparse import SparseRows


def sparse_tensor(row_numbers: Any, indices: Any, values: Any, rows: Any, width: int) -> tf.SparseTensor:
    places = tf.stack([tf.cast(row_numbers, tf.int64), tf.cast(indices, tf.int64)], axis=1)
    tensor = tf.SparseTensor(places, values, tf.stack([tf.cast(rows, tf.int64), tf.constant(width, tf.int64)]))
    tensor.set_shape([None, width])
    return tensor


def fed(values: Any) -> Any:
    """`SparseRows` as a sparse tensor; anything else as it is."""
    if not isinstance(values, SparseRows):
        return values
    places = np.stack([values.row_numbers(), values.indices], axis=1).astype(np.int64)
    return tf.SparseTensor(places, values.values.astype(np.float32), (len(values), values.width))
