"""Estimates BatchNorm's statistics again. An average of weights has activations that none of its members had."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice

import keras
import numpy as np
import tensorflow as tf

from trimtab.dataset.reader import Dataset
from trimtab.serving.network import Network
from trimtab.training.feeding import Feeder


class BatchNormEstimator:
    def __init__(self, network: Network, train: Dataset, batch_size: int, rows: int, seed: int) -> None:
        self._network, self._train, self._seed, self._feeder = network, train, seed, Feeder(network.encoding)
        self._batch_size = min(batch_size, train.num_rows)
        self._batches = max(1, min(rows, train.num_rows) // self._batch_size)
        layers = network.model._flatten_layers()
        self._layers = [one for one in layers if isinstance(one, keras.layers.BatchNormalization) and one.trainable]
        self._statistics = [weight for layer in self._layers for weight in (layer.moving_mean, layer.moving_variance)]
        is_eager = network.model.run_eagerly
        self._step = self._batch if is_eager else tf.function(self._batch, self._feeder.specs, autograph=False)

    def __call__(self) -> None:
        """Sets each statistic to its mean over some training batches, the same ones each time. Frozen layers stay."""
        if not self._layers:
            return
        model = self._network.model
        before = [variable.numpy() for variable in model.variables]
        sums = [np.zeros(weight.shape) for weight in self._statistics]
        batches = self._train.batches(self._batch_size, self._feeder.names, seed=self._seed)
        with closing(batches), self._no_memory():
            for batch in islice(batches, self._batches):
                for total, value in zip(sums, self._step(*self._feeder.block(batch, 1)), strict=True):
                    total += value.numpy()
        # A pass in training mode also moves random-number state, and whatever else a layer keeps.
        for variable, value in zip(model.variables, before, strict=True):
            variable.assign(value)
        for weight, total in zip(self._statistics, sums, strict=True):
            weight.assign((total / self._batches).astype(weight.dtype))

    def _batch(self, *block: tf.Tensor) -> list[tf.Tensor]:
        self._network.model(self._feeder.batch(self._network, block, 0, training=True)[0], training=True)
        return [tf.identity(weight.value) for weight in self._statistics]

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
