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
        marks = {id(table.value): one.value for table, one in zip(tables, self.marks, strict=True)}
        update = optimizer.update_step

        def marking(gradient: Any, variable: Any, rate: Any) -> Any:
            if not isinstance(gradient, tf.IndexedSlices):
                self._dense.add(id(variable))
            elif (own := marks.get(id(variable))) is not None:
                own.scatter_update(tf.IndexedSlices(tf.ones_like(gradient.indices, "float32"), gradient.indices))
            return update(gradient, variable, rate)

        if tables:
            optimizer.update_step = marking

    @property
    def tables(self) -> list[Any]:
        """Without those whose every row has been seen to get a gradient, as under a regularizer."""
        return [table for table in self._tables if id(table.value) not in self._dense]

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
