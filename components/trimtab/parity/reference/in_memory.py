"""Plain in-memory training. It reads the files itself: sharing the stream's code would hide the stream's faults."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trimtab.metrics.scores import Labels, Rank, rank
from trimtab.serving import Array, Column, Encoding, Fed, ImageColumn, SparseRows
from trimtab.serving.encoder import SLATE, LabelView
from trimtab.serving.freezing import Retracing, allow_unfreezing
from trimtab.serving.labels import side_by_side
from trimtab.serving.network import Network
from trimtab.store.location import Location

_LEAST_GROUPS = 100
_ID = "_row_id"


@dataclass(frozen=True)
class Rows:
    features: Fed
    labels: Array
    available: int
    """In the split, of which these are all or a uniform sample."""
    mask: Array | None = None
    """Of a sequence label's real steps."""
    weights: Array | None = None
    ids: Array | None = None
    slates: Array | None = None

    @classmethod
    def of(cls, fed: Fed, encoding: Encoding, available: int = 0) -> "Rows":
        """`fed` has the features and the label by name, and may have the weights and the row ids."""
        fed, label = dict(fed), encoding.label
        mask = fed.pop(label.mask_name) if label.mask_name else None
        parts = [fed.pop(one.name) for one in encoding.labels]
        labels = side_by_side(parts, np.float32) if encoding.heads else parts[0]
        weights = fed.pop(encoding.weight.name, None) if encoding.weight else None
        ids, slates = fed.pop(_ID, None), fed.pop(SLATE, None)
        return cls(fed, labels, available, mask, weights, ids, slates)

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        first = parts[0]
        features = {name: _joined([part.features[name] for part in parts]) for name in first.features}
        others = (_joined([getattr(part, name) for part in parts]) for name in ("mask", "weights", "ids", "slates"))
        return cls(features, _joined([part.labels for part in parts]), first.available, *others)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def truth(self) -> Labels:
        return Labels(self.labels, self.mask, self.weights, self.slates)

    def take(self, rows: Array) -> "Rows":
        """A copy of the rows at these positions."""
        features = {name: _taken(values, rows) for name, values in self.features.items()}
        others = (_taken(part, rows) for part in (self.mask, self.weights, self.ids, self.slates))
        return Rows(features, self.labels[rows], self.available, *others)

    def with_shuffled_labels(self, seed: int) -> "Rows":
        order = np.random.default_rng(seed).permutation(len(self))
        mask, weights = (None if part is None else part[order] for part in (self.mask, self.weights))
        return replace(self, labels=self.labels[order], mask=mask, weights=weights)

    def for_keras(self, network: Network, rows: slice, training: bool) -> tuple[Any, Any, Any]:
        """`x`, `y` and `sample_weight`."""
        mask, weights = (None if part is None else part[rows] for part in (self.mask, self.weights))
        weights = network.loss_weights(self.labels[rows], mask, weights, training)
        x = network.arrange({name: values[rows] for name, values in self.features.items()})
        y = keras.tree.map_structure(np.asarray, network.targets(self.labels[rows]))
        return x, y, None if weights is None else keras.tree.map_structure(np.asarray, weights)


def row_limit(encoding: Encoding, max_rows: int, max_bytes: int) -> int:
    row_bytes = sum(column.fed_bytes for column in encoding.columns)
    return max(1, min(max_rows, max_bytes // row_bytes))


def file_rows(folder: Location) -> dict[str, int]:
    sizes = {}
    for name in (name for name in folder.children() if name.endswith(".parquet")):
        with (folder / name).open_read() as file:
            sizes[name] = pq.read_metadata(file).num_rows
    return sizes


def load_rows(folder: Location, encoding: Encoding, limit: int, seed: int) -> Rows:
    """All rows, or a uniform sample of `limit`, in their stored order. The split must have a row."""
    if isinstance(encoding, LabelView):
        return _rows_with_label(folder, encoding, limit, seed)
    sizes = file_rows(folder)
    available = sum(sizes.values())
    chosen = np.sort(np.random.default_rng(seed).choice(available, min(limit, available), replace=False))
    if encoding.ranked_top and available > limit and len(slates := _slates(folder, sizes)):
        chosen = np.sort(np.argsort(slates, kind="stable")[:limit])  # They are hashes, so these are a uniform sample.
    fed: Fed = {}
    start = 0
    for name, size in sizes.items():
        first, last = np.searchsorted(chosen, [start, start + size])
        if last > first:
            with (folder / name).open_read() as file:
                table = pq.read_table(file).take(chosen[first:last] - start)
            for key, values in _fed(table, encoding):
                if isinstance(values, SparseRows):
                    fed.setdefault(key, []).append(values)
                    continue
                if key not in fed:
                    fed[key] = np.empty((len(chosen), *values.shape[1:]), values.dtype)
                fed[key][first:last] = values
        start += size
    fed = {key: SparseRows.joined(values) if isinstance(values, list) else values for key, values in fed.items()}
    return Rows.of(fed, encoding, available)


def _rows_with_label(folder: Location, view: LabelView, limit: int, seed: int) -> Rows:
    """About `limit` of the rows that have one of several labels, with that label alone."""
    random, parts = np.random.default_rng(seed), []
    for rows in scan_rows(folder, view.whole, limit):
        known = view.known_rows(labels := view.own_labels(rows.labels))
        is_drawn = random.random(len(known)) * rows.available * view.head.known_share < limit
        parts.append(replace(rows, labels=labels).take(known[is_drawn]))
    return Rows.joined(parts)


def _slates(folder: Location, names: Iterable[str]) -> Array:
    """Empty for the training split, which has none."""
    parts = []
    for name in names:
        with (folder / name).open_read() as file:
            parts += [column.to_numpy() for column in pq.ParquetFile(file).read([SLATE]).columns]
    return np.concatenate([np.empty(0, np.int64), *parts])


def scan_rows(folder: Location, encoding: Encoding, at_once: int) -> Iterator[Rows]:
    """Every row, in stored order."""
    sizes = file_rows(folder)
    for name in sizes:
        with (folder / name).open_read() as file:
            for batch in pq.ParquetFile(file).iter_batches(at_once):
                yield Rows.of(dict(_fed(pa.Table.from_batches([batch]), encoding)), encoding, sum(sizes.values()))


class Schedule(NamedTuple):
    epochs: int
    batch_size: int
    xla: bool
    on_epoch: Callable[[int], None]
    validation: Rows | None = None
    validate_every: int = 1
    steps_per_call: int = 64
    watchers: Sequence[keras.callbacks.Callback] = ()
    """They see every call."""


def fit(network: Network, rows: Rows, schedule: Schedule) -> list[float]:
    """Returns each epoch's training loss."""
    epochs, batch_size, xla, on_epoch, validation, validate_every, steps_per_call, watchers = schedule
    own = _prepare(network, xla, steps_per_call)
    progress = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: on_epoch(epoch + 1))
    x, y, weights = rows.for_keras(network, slice(None), training=True)
    history = network.model.fit(
        x,
        y,
        batch_size,
        epochs,
        verbose=0,
        callbacks=[*own, progress, *watchers],
        sample_weight=weights,
        # Only callbacks, such as ReduceLROnPlateau, have a use for validation.
        validation_data=validation.for_keras(network, slice(None), training=False) if own and validation else None,
        validation_freq=validate_every,
    )
    return [float(loss) for loss in history.history.get("loss", [math.nan] * len(history.epoch))]


def fit_in_parts(network: Network, parts_of: Callable[[int], Iterable[Rows]], schedule: Schedule) -> list[float]:
    """As `fit`, on the rows that `parts_of` gives for each epoch from 0, in the order that they have."""
    epochs, batch_size, xla, on_epoch, validation, validate_every, steps_per_call, watchers = schedule
    model, own, losses = network.model, _prepare(network, xla, steps_per_call), []
    callbacks = keras.callbacks.CallbackList(own, model=model, epochs=epochs, verbose=0)
    callbacks.on_train_begin()
    for epoch in range(epochs):
        callbacks.on_epoch_begin(epoch)
        total, count = 0.0, 0
        for rows in parts_of(epoch):
            x, y, weights = rows.for_keras(network, slice(None), training=True)
            history = model.fit(x, y, batch_size, 1, 0, [*watchers], sample_weight=weights, shuffle=False).history
            total, count = total + len(rows) * float(history.get("loss", [math.nan])[0]), count + len(rows)
        losses.append(total / max(1, count))
        logs = {"loss": losses[-1]}
        if own and validation and (epoch + 1) % validate_every == 0:
            x, y, weights = validation.for_keras(network, slice(None), training=False)
            scores = model.evaluate(x, y, batch_size, verbose=0, sample_weight=weights, return_dict=True)
            logs |= {f"val_{name}": value for name, value in scores.items()}
        callbacks.on_epoch_end(epoch, logs)
        on_epoch(epoch + 1)
        if model.stop_training:
            break
    return losses


def own_losses(network: Network, rows: Rows, batch_size: int) -> Array:
    """The model's own loss on each of many groups of rows, since Keras gives no loss for a single row."""
    size = min(batch_size, math.ceil(len(rows) / _LEAST_GROUPS))
    losses = []
    for start in range(0, len(rows) - size + 1, size):
        batch = rows.for_keras(network, slice(start, start + size), training=True)
        network.model.reset_metrics()
        losses.append(network.model.test_on_batch(*batch, return_dict=True)["loss"])
    return np.array(losses, np.float64)


def _prepare(network: Network, xla: bool, steps_per_call: int) -> list[Any]:
    """Returns the builder's callbacks. A fit gets the epochs that the streamed model had, and no `EarlyStopping`."""
    model = network.model
    if not model.run_eagerly:
        # These change how fast `fit` runs, and not what it computes.
        model.steps_per_execution, model.jit_compile = steps_per_call, xla
    allow_unfreezing(model, network.callbacks)
    own = [callback for callback in network.callbacks if not isinstance(callback, keras.callbacks.EarlyStopping)]
    return own and [*own, Retracing(model)]


def _fed(table: pa.Table, encoding: Encoding) -> Iterator[tuple[str, Any]]:
    if SLATE in table.column_names:
        yield SLATE, table.column(SLATE).to_numpy()
        table = table.drop_columns(SLATE)
    # After the row id, a file has the encoding's columns in their order.
    stored = dict(zip(encoding.stored_names, (part.to_numpy() for part in table.columns[1:]), strict=True))
    yield _ID, table.column(0).to_numpy()
    for column in encoding.columns:
        yield from column.feed(_decoded(stored, column)).items()


def _joined(parts: list[Any]) -> Any:
    if parts[0] is None:
        return None
    return SparseRows.joined(parts) if isinstance(parts[0], SparseRows) else np.concatenate(parts)


def _taken(values: Any, rows: Array) -> Any:
    if not isinstance(values, SparseRows):
        return None if values is None else values[rows]
    counts = np.diff(values.offsets)[rows]
    entries = np.repeat(values.offsets[rows] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    return SparseRows.of_counts(counts, values.indices[entries], values.values[entries], values.width)


def _decoded(stored: dict[str, Array], column: Column) -> dict[str, Array]:
    if isinstance(column, ImageColumn):
        return stored
    decoded = {name: stored[name] for name in column.stored_names}
    for name, (shape, dtype) in (item for item in column.parts.items() if item[1][0]):
        # A `.npy` file has ten bytes that end with the length of its header, then that header, then its data.
        rows = [np.frombuffer(blob, dtype, offset=10 + int.from_bytes(blob[8:10], "little")) for blob in stored[name]]
        decoded[name] = np.fromiter(rows, object) if -1 in shape else np.stack(rows)
    return decoded


class BestEpoch:
    """Leaves a model that plain `fit` trains with the weights of its best epoch."""

    def __init__(self, network: Network, score: Callable[[], dict[str, float]], metric: str | None) -> None:
        """`score` gives the validation scores of what the model holds. Make this before the fit."""
        self._model, self._score, self._metric = network.model, score, metric
        self._best: tuple[Rank, list[Array]] | None = None
        # `fit` ends by putting the optimizer's EMA in the model, which must not happen between the parts of an epoch.
        self._finalize = self._model.optimizer.finalize_variable_values
        self._model.optimizer.finalize_variable_values = lambda variables: None

    def validate(self) -> dict[str, float]:
        """Scores the weights that `fit` would end with now, and keeps them if they are the best so far."""
        model = self._model
        weights = model.get_weights()
        self._finalize(model.trainable_weights)
        scores = self._score()
        if self._best is None or rank(scores, self._metric) < self._best[0]:
            self._best = rank(scores, self._metric), model.get_weights()
        model.set_weights(weights)
        return scores

    def restore(self) -> None:
        if self._best is None:  # A callback stopped the fit before its first validation.
            self.validate()
        assert self._best
        self._model.set_weights(self._best[1])
