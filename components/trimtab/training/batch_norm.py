"""Estimates BatchNorm's statistics again. An average of weights has activations that none of its members had."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice

import keras
import numpy as np
import tensorflow as tf

from trimtab.dataset.reader import Dataset
from trimtab.serving import Array
from trimtab.serving.keras_internals import all_layers, calls_of
from trimtab.serving.network import Network
from trimtab.training.feeding import Feeder
from trimtab.training.group import Group


class BatchNormEstimator:
    def __init__(self, network: Network, train: Dataset, batch_size: int, rows: int, seed: int) -> None:
        self._network, self._train, self._seed, self._feeder = network, train, seed, Feeder(network.encoding)
        self._batch_size = min(batch_size, train.num_rows)
        self._batches = max(1, min(rows, train.num_rows) // self._batch_size)
        layers = all_layers(network.model)
        self._layers = [one for one in layers if isinstance(one, keras.layers.BatchNormalization) and one.trainable]
        # One that is shared, as between two towers, would be left with the statistics of its last use alone.
        self._layers = [layer for layer in self._layers if len(calls_of(layer)) <= 1]
        self._statistics = [weight for layer in self._layers for weight in (layer.moving_mean, layer.moving_variance)]
        is_eager = network.model.run_eagerly
        self._step = self._batch if is_eager else tf.function(self._batch, self._feeder.specs, autograph=False)

    def __call__(self, group: Group | None = None) -> None:
        """Sets each statistic to its mean over some training batches, the same ones each time. Frozen ones stay.

        In a group, worker 0 measures for all, since dropout would give each worker other figures.
        """
        if not self._layers:
            return
        group, sizes = group or Group(), [math.prod(weight.shape) for weight in self._statistics]
        means = group.sum(self._measured() if group.index == 0 else np.zeros(sum(sizes)))
        for weight, mean in zip(self._statistics, np.split(means, np.cumsum(sizes)[:-1]), strict=True):
            weight.assign(mean.reshape(weight.shape).astype(weight.dtype))

    def _measured(self) -> Array:
        variables = self._network.model.variables
        before = [variable.value.read_value() for variable in variables]
        batches = self._train.batches(self._batch_size, self._feeder.names, seed=self._seed)
        with closing(batches), self._no_memory():
            found = [self._step(*self._feeder.block(batch, 1)).numpy() for batch in islice(batches, self._batches)]
        # A pass in training mode also moves random-number state, and whatever else a layer keeps.
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)
        return np.asarray(np.mean(found, axis=0, dtype=np.float64))

    def _batch(self, *block: tf.Tensor) -> tf.Tensor:
        self._network.model(self._feeder.batch(self._network, block, 0, training=True)[0], training=True)
        return tf.concat([tf.reshape(tf.cast(weight.value, tf.float32), [-1]) for weight in self._statistics], 0)

    @contextmanager
    def _no_memory(self) -> Iterator[None]:
        """At momentum 0, a layer's statistics are those of its last batch."""
        momenta = [layer.momentum for layer in self._layers]
        for layer in self._layers:
            layer.momentum = 0.0
        try:
            yield
        finally:
            for layer, momentum in zip(self._layers, momenta, strict=True):
                layer.momentum = momentum
