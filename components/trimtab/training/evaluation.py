"""Scores a model on a split, a batch at a time."""

import math
from typing import Any

import tensorflow as tf

from trimtab.dataset.reader import Dataset
from trimtab.serving.network import Network
from trimtab.serving.scores import Scores
from trimtab.training.feeding import Feeder

Metrics = dict[str, float | None]
"""None stands for a value that is not finite, which JSON and MLflow cannot hold."""

_BATCHES_AT_ONCE = 4  # With no gradients to keep, a larger batch fits where a training batch does.


class Evaluator:
    def __init__(self, network: Network, batch_size: int) -> None:
        self._network, self._batch_size = network, batch_size * _BATCHES_AT_ONCE
        self._feeder = Feeder(network.encoding)
        signature = self._feeder.specs
        self._step = self._batch if network.model.run_eagerly else tf.function(self._batch, signature, autograph=False)

    def __call__(self, dataset: Dataset) -> Metrics:
        """The model's own loss and metrics, as `evaluate` gives them, and the scores that every model has."""
        if not dataset.num_rows:
            return {}
        network, encoding = self._network, self._network.encoding
        network.model.reset_metrics()
        scores, logs = Scores(encoding), {}
        for batch in dataset.batches(self._batch_size, self._feeder.names, shuffle=False):
            logs, outputs = self._step(*self._feeder.block(batch, 1))
            scores.add(network.read(outputs.numpy()), batch)
        own = {name: float(value) for name, value in logs.items() if tf.is_tensor(value) and not value.shape.rank}
        common = scores.result()
        stand_in = common["log_loss"] if encoding.is_classification else (common["rmse"] / encoding.label.spread) ** 2
        metrics = {"loss": stand_in} | own | common
        return {name: value if math.isfinite(value) else None for name, value in metrics.items()}

    def _batch(self, *stored: tf.Tensor) -> Any:
        data = self._feeder.batch(self._network, stored, 0, training=False)
        logs = self._network.model.test_step(data) if self._network.has_loss else {}
        return logs, tf.cast(self._network.model(data[0], training=False), tf.float32)
