"""Plain in-memory training. It reads the files itself: sharing the stream's code would hide the stream's faults."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import pyarrow.parquet as pq

from trimtab.serving.columns import Array
from trimtab.serving.encoder import Column, Encoding
from trimtab.serving.network import Network
from trimtab.store.location import Location

_STEPS_PER_CALL = 64
_LEAST_GROUPS = 100


@dataclass(frozen=True)
class Rows:
    features: dict[str, Array]
    labels: Array
    available: int
    """In the split, of which these are all or a uniform sample."""

    def __len__(self) -> int:
        return len(self.labels)


def row_limit(encoding: Encoding, max_rows: int, max_bytes: int) -> int:
    row_bytes = 4 * sum(math.prod(column.fed_shape) for column in encoding.columns)
    return max(1, min(max_rows, max_bytes // row_bytes))


def load_rows(folder: Location, encoding: Encoding, limit: int, seed: int) -> Rows:
    sizes = {}
    for name in (name for name in folder.children() if name.endswith(".parquet")):
        with (folder / name).open_read() as file:
            sizes[name] = pq.read_metadata(file).num_rows
    available = sum(sizes.values())
    chosen = np.sort(np.random.default_rng(seed).choice(available, min(limit, available), replace=False))
    arrays = [np.empty((len(chosen), *column.fed_shape), column.fed_dtype) for column in encoding.columns]
    start = 0
    for name, size in sizes.items():
        first, last = np.searchsorted(chosen, [start, start + size])
        if last > first:
            with (folder / name).open_read() as file:
                table = pq.read_table(file).take(chosen[first:last] - start)
            # After the row id, a file has the encoding's columns in their order.
            for array, column, stored in zip(arrays, encoding.columns, table.columns[1:], strict=True):
                array[first:last] = column.fed(_decoded(stored.to_numpy(), column))
        start += size
    *features, labels = arrays
    return Rows(
        {column.name: array for column, array in zip(encoding.features, features, strict=True)}, labels, available
    )


def fit(network: Network, rows: Rows, epochs: int, batch_size: int, xla: bool, on_epoch: Callable[[int], None]) -> None:
    model = network.model
    if not model.run_eagerly:
        # These change how fast `fit` runs, and not what it computes.
        model.steps_per_execution, model.jit_compile = _STEPS_PER_CALL, xla
    progress = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: on_epoch(epoch + 1))
    callbacks = [*network.callbacks, progress]
    model.fit(network.arrange(rows.features), rows.labels, batch_size, epochs, verbose=0, callbacks=callbacks)


def own_losses(network: Network, rows: Rows, batch_size: int) -> Array:
    """The model's own loss on each of many groups of rows, since Keras gives no loss for a single row."""
    size = min(batch_size, math.ceil(len(rows) / _LEAST_GROUPS))
    losses = []
    for start in range(0, len(rows) - size + 1, size):
        x = network.arrange({name: values[start : start + size] for name, values in rows.features.items()})
        network.model.reset_metrics()
        losses.append(network.model.test_on_batch(x, rows.labels[start : start + size], return_dict=True)["loss"])
    return np.array(losses, np.float64)


def _decoded(values: Array, column: Column) -> Array:
    if column.kind != "tensor":
        return values
    size = math.prod(column.shape) * np.dtype(column.stored_as).itemsize
    # A `.npy` file ends with its data.
    return np.stack([np.frombuffer(blob[-size:], column.stored_as) for blob in values])
