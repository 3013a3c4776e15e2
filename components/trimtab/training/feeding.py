"""Stored rows as a model's batches: first as a block of tensors, then one batch of it inside a graph."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from trimtab.dataset.format.layout import Array, Batch
from trimtab.serving import Column, Encoding, SparseColumn
from trimtab.serving.graph_inputs import sparse_tensor
from trimtab.serving.network import Network
from trimtab.serving.packs import Pack, table_packs


class Feeder:
    """A block starts with a tensor for each `Pack` of a table's features. All other arrays follow one by one."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self.names = encoding.stored_names
        """The dataset's columns to read."""
        self.packs = list(table_packs(encoding.features).values())
        owned = [(column, place, spec) for column in encoding.columns for place, spec in enumerate(_specs(column))]
        firsts = {column.name: index for index, (column, place, _) in enumerate(owned) if not place}
        self._column_specs = [spec for *_, spec in owned]
        self._packed = [[firsts[name] for name in pack.names] for pack in self.packs]
        self._apart = sorted(set(range(len(owned))).difference(*self._packed))
        self.specs = [
            tf.TensorSpec([None, None, sum(pack.widths)], self._column_specs[places[0]].dtype)
            for pack, places in zip(self.packs, self._packed, strict=True)
        ] + [self._column_specs[index] for index in self._apart]
        """Of a block's tensors."""
        self.row_bytes = sum(column.block_bytes for column in encoding.columns)
        """What a row takes in a block."""
        self.suits_xla = all(not isinstance(column, SparseColumn) for column in encoding.columns)

    def block(self, rows: Batch, steps: int, padded_steps: int = 0) -> list[tf.Tensor]:
        """`rows` are `steps` batches of one size. May run in a thread, beside training.

        XLA compiles once for each shape, so a short block grows to `padded_steps`. The added steps are never run.
        """

        def by_step(values: Array) -> Array:
            return values.reshape(steps, len(values) // steps, *values.shape[1:])

        arrays = []
        for column in self._encoding.columns:
            if isinstance(column, SparseColumn):
                entries = column.feed(rows)[column.name]
                ends = np.stack([entries.offsets[:-1], entries.offsets[1:]], axis=1)
                arrays += [by_step(ends), entries.indices, entries.values]
            else:
                arrays.append(by_step(column.decoded(rows[column.name])))
            arrays += [by_step(rows[name]) for name in further_parts(column)]
        return self.of_columns(arrays, padded_steps)

    def of_columns(self, arrays: Sequence[Array], padded_steps: int = 0) -> list[tf.Tensor]:
        """A block, from what `by_column` gives."""

        def padded(values: Array) -> Array:
            if values.ndim == 1 or len(values) >= padded_steps:
                return values
            return np.pad(values, [(0, padded_steps - len(values))] + [(0, 0)] * (values.ndim - 1))

        parts = [np.concatenate([np.atleast_3d(arrays[index]) for index in places], 2) for places in self._packed]
        parts += [arrays[index] for index in self._apart]
        return [tf.constant(padded(values), spec.dtype) for values, spec in zip(parts, self.specs, strict=True)]

    def by_column(self, block: Sequence[tf.Tensor]) -> list[Array]:
        """The block's arrays with none packed, in the order of the encoding's columns."""
        arrays = dict(zip(self._apart, map(np.asarray, block[len(self.packs) :]), strict=True))
        for pack, places, tensor in zip(self.packs, self._packed, block, strict=False):
            for index, part in zip(places, np.split(tensor.numpy(), np.cumsum(pack.widths[:-1]), 2), strict=True):
                arrays[index] = part.reshape(*part.shape[:2], *self._column_specs[index].shape[2:])
        return [arrays[index] for index in sorted(arrays)]

    def sample(self) -> list[tf.Tensor]:
        """A block of one batch of made-up rows, to build a model's metrics on."""
        shapes = [[1, 2, *spec.shape[2:]] if spec.shape.rank > 1 else [0] for spec in self.specs]
        return [
            (tf.ones if spec.dtype == tf.bool else tf.zeros)(shape, spec.dtype)
            for spec, shape in zip(self.specs, shapes, strict=True)
        ]

    def batch(self, network: Network, block: Sequence[tf.Tensor], step: Any, training: bool) -> tuple[Any, ...]:
        """What `train_step` or `test_step` takes, `(x, y)` or `(x, y, weights)`. The graph's twin of `Column.feed`."""
        values = self._values(block, step)
        label, weight = self._encoding.label, self._encoding.weight
        labels = _side_by_side(self._encoding.labels, values) if self._encoding.heads else values[label.name]
        x, y = network.arrange(values), network.targets(labels)
        weights = network.loss_weights(labels, label.mask(values), values[weight.name] if weight else None, training)
        return (x, y) if weights is None else (x, y, weights)

    def loss_terms(self, block: Sequence[tf.Tensor], step: Any) -> tf.Tensor:
        """How many terms a batch's loss is the mean of: its rows, or the real steps of a sequence label."""
        mask = self._encoding.label.mask(self._values(block, step))
        return tf.shape(block[0])[1] if mask is None else tf.math.count_nonzero(mask)

    def _values(self, block: Sequence[tf.Tensor], step: Any) -> dict[Any, Any]:
        values, tensors = dict[Any, Any](), iter(block)
        for pack in self.packs:
            values[pack] = tf.cast(tf.gather(next(tensors), step), pack.dtype)
            values |= unpacked(pack, values[pack])
        packed = set(values)
        for column in self._encoding.columns:
            if isinstance(column, SparseColumn):
                ends = tf.gather(next(tensors), step)
                values[column.name] = _sparse_batch(ends, next(tensors), next(tensors), column.shape[0])
            elif column.name not in packed:
                stored = tf.cast(tf.gather(next(tensors), step), column.fed_dtype)
                tensor = tf.reshape(stored, (-1, *column.fed_shape))
                values[column.name] = tensor if column.divisor == 1 else tensor / column.divisor
            for name in further_parts(column):
                values[name] = tf.cast(tf.gather(next(tensors), step), column.parts[name][1])
        return values


def unpacked(pack: Pack, values: tf.Tensor) -> dict[str, tf.Tensor]:
    return dict(zip(pack.names, tf.split(values, list(pack.widths), axis=1), strict=True))


def further_parts(column: Column) -> list[str]:
    """Those beside its own values, such as a mask. They are fed as they are stored."""
    return column.stored_names[1 + isinstance(column, SparseColumn) :]


def _side_by_side(labels: Sequence[Column], fed: Mapping[str, tf.Tensor]) -> tf.Tensor:
    flat = (tf.reshape(fed[label.name], (-1, math.prod(label.fed_shape))) for label in labels)
    return tf.concat([tf.cast(values, tf.float32) for values in flat], axis=1)


def _specs(column: Column) -> list[tf.TensorSpec]:
    """(steps, rows, ...) each. A sparse column has each row's start and end, then all the block's entries, flat."""
    # TensorFlow keeps int32 in the host's memory, so that would not be copied to a GPU ahead of its step.
    parts = ((shape, tf.int64 if tf.as_dtype(dtype) == tf.int32 else dtype) for shape, dtype in column.parts.values())
    dense = [tf.TensorSpec([None, None, *shape], dtype) for shape, dtype in parts if -1 not in shape]
    sparse = [tf.TensorSpec([None, None, 2], "int64"), tf.TensorSpec([None], "int64"), tf.TensorSpec([None])]
    return sparse * isinstance(column, SparseColumn) + dense


def _sparse_batch(ends: tf.Tensor, indices: tf.Tensor, values: tf.Tensor, width: int) -> tf.SparseTensor:
    first, last, rows = ends[0, 0], ends[-1, 1], tf.shape(ends)[0]
    row_numbers = tf.searchsorted(ends[:, 1], tf.range(first, last), side="right")
    return sparse_tensor(row_numbers, indices[first:last], values[first:last], rows, width)
