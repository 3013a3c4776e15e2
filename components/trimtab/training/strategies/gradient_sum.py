"""Makes a step on each worker's rows one step on the rows of all, inside the model's own `train_step`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from trimtab.serving.keras_internals import MOMENTS, all_layers, overridden
from trimtab.training.group import Group
from trimtab.training.weights import BUCKET_VALUES


class GradientSum:
    def __init__(self, group: Group) -> None:
        self._group = group
        self.has_rows = tf.Variable(1.0, trainable=False)
        """0 for an epoch's last step where this worker's shards have ended. Its batch then counts for nothing."""

    @contextmanager
    def during_step(self, model: keras.Model, optimizers: Sequence[Any], size: tf.Tensor) -> Iterator[None]:
        """`size` is the number of terms that this worker's loss is the mean of."""
        size = tf.cast(size, tf.float32) * self.has_rows
        wrapped = {id(one.inner_optimizer) for one in optimizers if hasattr(one, "inner_optimizer")}
        with ExitStack() as stack:
            for optimizer in {id(one): one for one in optimizers if id(one) not in wrapped}.values():
                stack.enter_context(overridden(optimizer, "apply", partial(self._apply, optimizer.apply, size)))
            for layer in all_layers(model):
                if isinstance(layer, keras.layers.BatchNormalization):
                    stack.enter_context(overridden(layer, MOMENTS, partial(self._moments, layer.axis, size)))
            self._has_summed = False
            yield
        if not self._has_summed:
            raise ValueError(
                "its train_step gives no optimizer any gradients to sum: use train.strategy: average or hop"
            )

    def _apply(self, apply: Any, size: tf.Tensor, grads: Sequence[Any], trainable_variables: Any = None) -> Any:
        self._has_summed = True
        gradients, buckets, filled = list(grads), [list[int]()], 0
        if sparse := {index: one for index, one in enumerate(gradients) if isinstance(one, tf.IndexedSlices)}:
            for index, joined in zip(sparse, self._joined([*sparse.values()], size), strict=True):
                gradients[index] = joined
        for index, gradient in enumerate(gradients):
            if gradient is not None and index not in sparse:
                count = gradient.shape.num_elements() or 0
                if buckets[-1] and filled + count > BUCKET_VALUES:
                    buckets, filled = [*buckets, []], 0
                buckets[-1].append(index)
                filled += count
        for bucket in filter(None, buckets):
            for index, mean in zip(bucket, self._means([gradients[index] for index in bucket], size), strict=True):
                gradients[index] = mean
        return apply(gradients, trainable_variables)

    def _means(self, tensors: Sequence[tf.Tensor], size: tf.Tensor) -> list[tf.Tensor]:
        """Over all workers, weighted by their sizes, in one sum."""
        flat = [tf.math.multiply_no_nan(tf.reshape(tf.cast(one, tf.float32), [-1]), size) for one in tensors]
        total = self._group.sum_tensor(tf.concat([*flat, [size]], 0))
        means = tf.split(tf.math.divide_no_nan(total[:-1], total[-1]), list(map(tf.size, flat)), num=len(flat))
        pairs = zip(means, tensors, strict=True)
        return [tf.ensure_shape(tf.cast(tf.reshape(mean, tf.shape(one)), one.dtype), one.shape) for mean, one in pairs]

    def _joined(self, gradients: Sequence[tf.IndexedSlices], size: tf.Tensor) -> Iterator[tf.IndexedSlices]:
        """Embeddings' gradients, with every worker's entries one after another.

        Entries of one row are not added up, since Keras's optimizers square and clip them apart.
        """
        group = self._group
        counts = [tf.size(one.indices, tf.int64) * tf.cast(self.has_rows, tf.int64) for one in gradients]
        table = group.sum_tensor(tf.one_hot(group.index, group.size, dtype=tf.int64)[:, None] * tf.stack(counts))
        before, totals = tf.reduce_sum(table[: group.index], 0), tf.reduce_sum(table, 0)

        def placed(values: tf.Tensor, index: int) -> tf.Tensor:
            margins = [before[index], totals[index] - before[index] - counts[index]]
            return tf.pad(values[: counts[index]], [margins, *[[0, 0]] * (values.shape.rank - 1)])

        places = [placed(tf.cast(one.indices, tf.int64), index) for index, one in enumerate(gradients)]
        places = tf.split(group.sum_tensor(tf.concat(places, 0)), totals, num=len(gradients))
        entries = [placed(tf.cast(one.values, tf.float32), index) for index, one in enumerate(gradients)]
        for like, rows, values in zip(gradients, places, self._means(entries, size), strict=True):
            yield tf.IndexedSlices(tf.cast(values, like.dtype), tf.cast(rows, like.indices.dtype), like.dense_shape)

    def _moments(self, axis: int, size: tf.Tensor, inputs: tf.Tensor, mask: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """BatchNorm's mean and variance, over the rows of all workers."""
        axes = [other for other in range(inputs.shape.rank) if other != axis % inputs.shape.rank]
        is_real = (self.has_rows > 0) & (True if mask is None else tf.cast(mask, tf.bool)[..., None])
        is_real = tf.broadcast_to(is_real, tf.shape(inputs))

        @tf.custom_gradient  # type: ignore[untyped-decorator]
        def over_workers(values: tf.Tensor) -> Any:
            # Each worker's loss depends on the sum, and its gradients are yet to be weighted by its size.
            def backward(slope: tf.Tensor) -> tf.Tensor:
                weight = tf.cast(size, slope.dtype)
                return tf.math.divide_no_nan(self._group.sum_tensor(tf.math.multiply_no_nan(slope, weight)), weight)

            return self._group.sum_tensor(values), backward

        def summed(values: Any) -> tf.Tensor:
            return tf.reduce_sum(tf.where(is_real, values, tf.zeros((), inputs.dtype)), axes, keepdims=True)

        total, count = tf.unstack(over_workers(tf.stack([summed(inputs), summed(tf.ones((), inputs.dtype))])), 2)
        mean = tf.math.divide_no_nan(total, count)
        variance = tf.math.divide_no_nan(over_workers(summed(tf.square(inputs - tf.stop_gradient(mean)))), count)
        return tf.reshape(mean, [inputs.shape[axis]]), tf.reshape(variance, [inputs.shape[axis]])
