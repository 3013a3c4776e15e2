"""Scores a model on a split, a batch at a time, alone or with the other workers."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trimtab.dataset.reader import Dataset
from trimtab.metrics.scores import Labels, Scores, Scoring
from trimtab.serving import Array
from trimtab.serving.encoder import Thresholds
from trimtab.serving.keras_internals import overridden
from trimtab.serving.network import Network
from trimtab.training.feeding import Feeder
from trimtab.training.graphs import Graph
from trimtab.training.group import Group
from trimtab.training.progress import Metrics

_BATCHES_AT_ONCE = 4  # With no gradients to keep, a larger batch fits where a training batch does.

Watch = Callable[[Array, dict[str, Array]], None]
"""Is given what `Network.read` gives for each batch, and the batch as the dataset holds it."""


class Evaluator:
    def __init__(self, network: Network, batch_size: int, scoring: Scoring | None = None, shares: bool = False) -> None:
        """One that `shares` its function with equal models holds their variables until `graphs.forget`."""
        self._scoring = scoring or Scoring(network.encoding)
        self._network, self._batch_size = network, batch_size * _BATCHES_AT_ONCE
        self._feeder = Feeder(network.encoding)
        self._shares, self._function = shares, self._batch if network.model.run_eagerly else None
        self._adds_up: bool | None = None

    def __call__(self, dataset: Dataset, watch: Watch | None = None, threshold: Thresholds = None) -> Metrics:
        """The model's own loss and metrics, as `evaluate` gives them, and the scores that every model has."""
        return self.together(dataset, Group(), watch=watch, threshold=threshold) or {}

    def trace(self) -> None:
        """Ahead of the first batch, for a caller that times the two apart."""
        if not self._function and self._shares:
            self._function = Graph(self._batch, self._feeder.specs).plain
        elif not self._function:
            self._function = tf.function(self._batch, self._feeder.specs, autograph=False).get_concrete_function()

    def together(
        self,
        dataset: Dataset,
        group: Group,
        must_stop: Callable[[], bool] = bool,
        watch: Watch | None = None,
        threshold: Thresholds = None,
    ) -> Metrics | None:
        """Each worker takes a part of the rows, and their metrics' variables are added. All get the same result.

        Where one of the model's metrics is not a sum, every worker reads the whole split.
        None if `must_stop` cut any worker short.
        """
        if not dataset.num_rows:
            return {}
        if self._adds_up is None:
            self._adds_up = group.size > 1 and not group.any(not self._metrics_add_up(dataset))
        network, model = self._network, self._network.model
        shard, shards = (group.index, group.size) if self._adds_up else (0, 1)
        model.reset_metrics()
        scores, logs, is_cut = Scores(self._scoring, threshold), {}, False
        slates = [name for name in network.encoding.slate_names if name in dataset.columns]
        names = [*self._feeder.names, *slates]
        batches = dataset.batches(self._batch_size, names, False, shard=shard, num_shards=shards)
        with closing(batches):
            for batch in batches:
                if is_cut := must_stop():
                    break
                logs, outputs = self._step(*self._feeder.block(batch, 1))
                if network.fits_label:
                    scores.add(predicted := network.read(outputs), Labels.of(batch, network.encoding))
                    if watch:
                        watch(predicted, batch)
        if group.any(is_cut):
            return None
        if self._adds_up:
            sums = group.sum_sparse(np.concatenate([scores.sums, self._metric_values()]))
            scores.sums[:], values = np.split(sums, [len(scores.sums)])
            if slates and network.fits_label:
                scores.slate_rows = [group.gather_rows(np.concatenate([np.empty((0, 3)), *scores.slate_rows]))]
            for variable in model.metrics_variables:
                part, values = np.split(values, [math.prod(variable.shape)])
                variable.assign(part.reshape(variable.shape).astype(variable.dtype))
            logs = model.get_metrics_result() if network.has_loss else {}
        metrics = self._named(logs, scores)
        # Worker 0's figures count, in case devices round differently: all must take the same decisions from them.
        agreed = group.sum(np.array(list(metrics.values())) if group.index == 0 else np.zeros(len(metrics)))
        return {name: v if math.isfinite(v) else None for name, v in zip(metrics, agreed.tolist(), strict=True)}

    def _step(self, *block: tf.Tensor) -> Any:
        self.trace()
        assert self._function
        return self._function(*block)

    def _named(self, logs: dict[str, Any], scores: Scores) -> dict[str, float]:
        own = {
            name: float(value) for name, value in sorted(logs.items()) if tf.is_tensor(value) and not value.shape.rank
        }
        own |= {name: value for name, value in sorted(logs.items()) if isinstance(value, float)}
        if not self._network.fits_label:
            return {"loss": math.nan} | own
        encoding, common = self._network.encoding, scores.result()
        stand_in = common[name := encoding.target.default_metric]
        stand_in = (stand_in / encoding.label.spread) ** 2 if name == "rmse" else stand_in
        return {"loss": stand_in} | own | common

    def _metrics_add_up(self, dataset: Dataset) -> bool:
        """All of Keras's own metrics are sums. One that keeps a maximum, say, shows when it sees a batch twice."""
        model = self._network.model
        with closing(dataset.batches(self._batch_size, self._feeder.names, shuffle=False)) as batches:
            block = self._feeder.block(next(batches), 1)
        before = [variable.value.read_value() for variable in model.variables]
        logs, _ = self._step(*block)  # Builds any metric that is not built yet.
        model.reset_metrics()
        states = [self._metric_values()]
        for _ in range(2):
            self._step(*block)
            states.append(self._metric_values())
        for variable, value in zip(model.variables, before, strict=True):
            variable.assign(value)  # Or a model that draws random numbers would score otherwise after a restart.
        are_metrics = not logs or logs.keys() == model.get_metrics_result().keys()
        return bool(are_metrics and not states[0].any() and np.allclose(states[2], 2 * states[1], 1e-4, 0))

    def _metric_values(self) -> Array:
        parts = [np.ravel(variable.numpy()) for variable in self._network.model.metrics_variables]
        return np.concatenate([np.zeros(0), *parts])

    def _batch(self, *block: tf.Tensor) -> Any:
        network, model = self._network, self._network.model
        data = self._feeder.batch(network, block, 0, training=False)
        with _outputs_of_test_step(model) as seen:
            logs = model.test_step(data) if network.has_loss else {}
        outputs = () if not network.fits_label else seen[0] if seen else model(data[0], training=False)
        return logs, tf.nest.map_structure(lambda output: tf.cast(output, tf.float32), outputs)


@contextmanager
def _outputs_of_test_step(model: keras.Model) -> Iterator[list[Any]]:
    """Spares a second forward pass. It stays empty for a user's own `test_step`, which may feed anything."""
    seen: list[Any] = []
    if type(model).test_step is not keras.Model.test_step or vars(model).keys() & {"test_step", "compute_metrics"}:
        yield seen
        return
    compute_metrics = model.compute_metrics

    def noting(x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        seen.append(y_pred)
        return compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    with overridden(model, "compute_metrics", noting):
        yield seen
