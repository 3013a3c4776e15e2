"""Notes which rows of each embedding a replica has had a gradient for."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from trimtab.training.weights import Bucket, Layout


class TouchedRows:
    def __init__(self, optimizer: keras.Optimizer, tables: Sequence[Any]) -> None:
        self._tables, self._dense = tables, set[int]()
        self.marks = [keras.Variable(tf.zeros(one.shape[0]), trainable=False, name="touched") for one in tables]
        """1 for each such row, since the round began."""
        pairs = zip(tables, self.marks, strict=True)
        by_id = {id(one): (table, marks) for table, marks in pairs for one in (table, table.value)}
        apply = optimizer.apply

        # Here, and not in the update: clipping and accumulating make a gradient dense.
        def marking(grads: Sequence[Any], trainable_variables: Any = None) -> Any:
            variables = None if trainable_variables is None else list(trainable_variables)
            for gradient, variable in zip(grads, variables or (), strict=False):
                if gradient is not None and id(variable) in by_id:
                    self._note(*by_id[id(variable)], gradient)
            return apply(grads, variables)

        if tables:
            optimizer.apply = marking

    def _note(self, table: Any, marks: Any, gradient: Any) -> None:
        if isinstance(gradient, tf.IndexedSlices):
            marks.value.scatter_update(tf.IndexedSlices(tf.ones_like(gradient.indices, "float32"), gradient.indices))
        else:
            self._dense.add(id(table))

    @property
    def tables(self) -> list[Any]:
        """Without those whose every row has been seen to get a gradient, as under a regularizer."""
        return [table for table in self._tables if id(table) not in self._dense]

    def by_bucket(self, marks: Sequence[tf.Tensor], layout: Layout) -> list[tf.Tensor | None]:
        """A column for each bucket of an embedding, from the values of `marks`."""
        of_table = {id(table): values for table, values in zip(self._tables, marks, strict=True)}

        def column(bucket: Bucket) -> tf.Tensor:
            parts = []
            for index, start, size in bucket.pieces:
                values = of_table[id(layout.variables[index])]
                is_whole = size == values.shape[0] * bucket.width
                parts.append(values if is_whole else values[start // bucket.width : (start + size) // bucket.width])
            return tf.reshape(tf.concat(parts, 0), [-1, 1])

        return [column(bucket) if bucket.has_rows else None for bucket in layout.buckets]
