"""Encoded values as TensorFlow takes them, in a graph or outside one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from .packs import Pack
from .sparse import SparseRows


def sparse_tensor(row_numbers: Any, indices: Any, values: Any, rows: Any, width: int) -> tf.SparseTensor:
    places = tf.stack([tf.cast(row_numbers, tf.int64), tf.cast(indices, tf.int64)], axis=1)
    tensor = tf.SparseTensor(places, values, tf.stack([tf.cast(rows, tf.int64), tf.constant(width, tf.int64)]))
    tensor.set_shape([None, width])
    return tensor


def under(key: str | Pack, features: Mapping[Any, Any]) -> Any:
    """One feature, as `fed` gives it; or those of a pack, as (rows, the sum of their widths)."""
    if isinstance(key, str) or key in features:
        return fed(features[key])
    parts = [features[name] for name in key.names]
    return np.concatenate(parts, 1) if all(isinstance(part, np.ndarray) for part in parts) else tf.concat(parts, 1)


def fed(values: Any) -> Any:
    """`SparseRows` as a sparse tensor; anything else as it is."""
    if not isinstance(values, SparseRows):
        return values
    places = np.stack([values.row_numbers(), values.indices], axis=1).astype(np.int64)
    return tf.SparseTensor(places, values.values.astype(np.float32), (len(values), values.width))
