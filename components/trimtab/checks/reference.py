"""Plain in-memory training. It reads the files itself: sharing the stream's code would hide the stream's faults."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import pyarrow.parquet as pq

from trimtab.serving.columns import Array
from trimtab.serving.encoder import Column, Encoding, Fed
from trimtab.serving.network import Network
from trimtab.serving.sparse import SparseRows
from trimtab.store.location import Location

_STEPS_PER_CALL = 64
_LEAST_GROUPS = 100


@dataclass(frozen=True)
class Rows:
    features: Fed
    labels: Array
    available: int
    """In the split, of which these are all or a uniform sample."""
    mask: Array | None = None
    """Of a sequence label's real steps."""
    weights: Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def with_shuffled_labels(self, seed: int) -> "Rows":
        order = np.random.default_rng(seed).permutation(len(self))
        mask, weights = (None if part is None else part[order] for part in (self.mask, self.weights))
        return replace(self, labels=self.labels[order], mask=mask, weights=weights)

    def for_keras(self, network: Network, rows: slice, training: bool) -> tuple[Any, Array, Any]:
        """`x`, `y` and `sample_weight`."""
        mask, weights = (None if part is None else part[rows] for part in (self.mask, self.weights))
        weights = network.loss_weights(self.labels[rows], mask, weights, training)
        x = network.arrange({name: values[rows] for name, values in self.features.items()})
        return x, self.labels[rows], None if weights is None else np.asarray(weights)


def row_limit(encoding: Encoding, max_rows: int, max_bytes: int) -> int:
    row_bytes = sum(column.fed_bytes for column in encoding.columns)
    return max(1, min(max_rows, max_bytes // row_bytes))


def load_rows(folder: Location, encoding: Encoding, limit: int, seed: int) -> Rows:
    sizes = {}
    for name in (name for name in folder.children() if name.endswith(".parquet")):
        with (folder / name).open_read() as file:
            sizes[name] = pq.read_metadata(file).num_rows
    available = sum(sizes.values())
    chosen = np.sort(np.random.default_rng(seed).choice(available, min(limit, available), replace=False))
    fed: Fed = {}
    start = 0
    for name, size in sizes.items():
        first, last = np.searchsorted(chosen, [start, start + size])
        if last > first:
            with (folder / name).open_read() as file:
                table = pq.read_table(file).take(chosen[first:last] - start)
            # After the row id, a file has the encoding's columns in their order.
            stored = dict(zip(encoding.stored_names, (part.to_numpy() for part in table.columns[1:]), strict=True))
            for column in encoding.columns:
                for key, values in column.feed(_decoded(stored, column)).items():
                    if isinstance(values, SparseRows):
                        fed.setdefault(key, []).append(values)
                        continue
                    if key not in fed:
                        fed[key] = np.empty((len(chosen), *values.shape[1:]), values.dtype)
                    fed[key][first:last] = values
        start += size
    fed = {key: SparseRows.joined(values) if isinstance(values, list) else values for key, values in fed.items()}
    label, weight = encoding.label, encoding.weight
    mask = fed.pop(label.mask_name) if label.kind == "sequence" else None
    labels, weights = fed.pop(label.name), fed.pop(weight.name) if weight else None
    return Rows(fed, labels, available, mask, weights)


def fit(
    network: Network,
    rows: Rows,
    epochs: int,
    batch_size: int,
    xla: bool,
    on_epoch: Callable[[int], None],
    validation: Rows | None = None,
    validate_every: int = 1,
) -> None:
    """`epochs` are those that the streamed model kept, so the builder's `EarlyStopping` is left out."""
    model = network.model
    if not model.run_eagerly:
        # These change how fast `fit` runs, and not what it computes.
        model.steps_per_execution, model.jit_compile = _STEPS_PER_CALL, xla
    progress = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: on_epoch(epoch + 1))
    own = [callback for callback in network.callbacks if not isinstance(callback, keras.callbacks.EarlyStopping)]
    x, y, weights = rows.for_keras(network, slice(None), training=True)
    model.fit(
        x,
        y,
        batch_size,
        epochs,
        verbose=0,
        callbacks=[*own, progress],
        sample_weight=weights,
        # Only callbacks, such as ReduceLROnPlateau, have a use for validation.
        validation_data=validation.for_keras(network, slice(None), training=False) if own and validation else None,
        validation_freq=validate_every,
    )


def own_losses(network: Network, rows: Rows, batch_size: int) -> Array:
    """The model's own loss on each of many groups of rows, since Keras gives no loss for a single row."""
    size = min(batch_size, math.ceil(len(rows) / _LEAST_GROUPS))
    losses = []
    for start in range(0, len(rows) - size + 1, size):
        batch = rows.for_keras(network, slice(start, start + size), training=True)
        network.model.reset_metrics()
        losses.append(network.model.test_on_batch(*batch, return_dict=True)["loss"])
    return np.array(losses, np.float64)


def _decoded(stored: dict[str, Array], column: Column) -> dict[str, Array]:
    if not column.shape or column.kind == "image":
        return stored
    types = {"sparse": ["int32", "float32"], "sequence": [column.stored_as, "bool"]}.get(
        column.kind, [column.stored_as]
    )
    decoded = {}
    for name, dtype in zip(column.stored_names, types, strict=True):
        # A `.npy` file has ten bytes that end with the length of its header, then that header, then its data.
        rows = [np.frombuffer(blob, dtype, offset=10 + int.from_bytes(blob[8:10], "little")) for blob in stored[name]]
        decoded[name] = np.fromiter(rows, object) if column.kind == "sparse" else np.stack(rows)
    return decoded
