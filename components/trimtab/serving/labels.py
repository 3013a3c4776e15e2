"""A class for each kind of label: what a model's outputs mean, how they are scored, and how they are returned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from . import columns
from .columns import Array
from .kinds.category import ClassColumn
from .kinds.column import Column
from .kinds.sequence import SequenceColumn

PROBABILITY = "probability_"
_SMALLEST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Label:
    """A number, or an array of numbers. `predicted` is always what `meaning` gives, and `labels` are as fed."""

    default_metric: ClassVar[str] = "rmse"

    column: Column

    @property
    def outputs(self) -> int:
        """The units of a model's last layer."""
        return self.column.fed_shape[-1]

    @property
    def output_shapes(self) -> list[tuple[int, ...]]:
        """Those that a row of a model's output may have, the usual one first."""
        return [(1,), ()] if self.column.fed_shape == (1,) else [self.column.fed_shape]

    def meaning(self, outputs: Array, are_logits: bool) -> Array:
        """A model's outputs as (rows, *fed shape) in the label's own units."""
        return self.column.own_units(outputs.reshape(len(outputs), *self.column.fed_shape))

    def row_losses(self, predicted: Array, labels: Array, mask: Array | None = None) -> Array:
        """The squared error, (rows,)."""
        return self._by_row(np.square(predicted - self.column.own_units(labels)), mask)

    def hits_or_errors(self, predicted: Array, labels: Array, mask: Array | None = None) -> Array:
        """The absolute error, (rows,)."""
        return self._by_row(np.abs(predicted - self.column.own_units(labels)), mask)

    def result(self, predicted: Array, raw: Mapping[str, pa.Array], choose: Callable[[Array], Array]) -> dict[str, Any]:
        """The served model's columns. `raw` has the features, and `choose` makes class ids of probabilities."""
        return {"prediction": list(predicted) if self.column.shape else predicted[:, 0]}

    def _by_row(self, errors: Array, mask: Array | None) -> Array:
        return np.asarray(np.mean(errors.reshape(len(errors), -1), axis=1))


class Steps(Label):
    """A sequence of numbers or arrays. A row's error is the sum over its real steps."""

    def result(self, predicted: Array, raw: Mapping[str, pa.Array], choose: Callable[[Array], Array]) -> dict[str, Any]:
        label = self.column
        ends = columns.lengths(raw[label.follows]) if label.follows and raw else np.full(len(predicted), label.shape[0])
        rows = (row[:end] for row, end in zip(predicted.reshape(-1, *label.shape), ends, strict=True))
        return {"prediction": np.fromiter(rows, object, len(predicted))}

    def _by_row(self, errors: Array, mask: Array | None) -> Array:
        if mask is None:
            return super()._by_row(errors, mask)
        return np.asarray(np.sum(errors.reshape(*mask.shape, -1).mean(axis=2), axis=1, where=mask))


class Classes(Label):
    default_metric = "log_loss"

    @property
    def outputs(self) -> int:
        return len(self.column.values)

    @property
    def output_shapes(self) -> list[tuple[int, ...]]:
        return [(2,), (1,), ()] if self.outputs == 2 else [(self.outputs,)]

    def meaning(self, outputs: Array, are_logits: bool) -> Array:
        """Probabilities, (rows, classes). A single unit stands for the second of two classes."""
        if outputs.ndim == 1 or outputs.shape[1] == 1:
            outputs = outputs.reshape(-1, 1)
            outputs = np.hstack([np.zeros_like(outputs) if are_logits else 1 - outputs, outputs])
        with np.errstate(invalid="ignore"):
            if are_logits:
                outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
            probabilities: Array = outputs / outputs.sum(axis=1, keepdims=True)
        return probabilities

    def row_losses(self, predicted: Array, labels: Array, mask: Array | None = None) -> Array:
        """The log loss."""
        return np.asarray(-np.log(np.maximum(predicted[np.arange(len(labels)), labels], _SMALLEST_PROBABILITY)))

    def hits_or_errors(self, predicted: Array, labels: Array, mask: Array | None = None) -> Array:
        """Whether the likeliest class is the right one."""
        return np.asarray(predicted.argmax(axis=1) == labels)

    def result(self, predicted: Array, raw: Mapping[str, pa.Array], choose: Callable[[Array], Array]) -> dict[str, Any]:
        keys = self.column.values
        typed = pa.array(keys, pa.string()).cast(columns.VALUE_TYPES[self.column.value_type])
        probabilities = {PROBABILITY + key: values for key, values in zip(keys, predicted.T, strict=True)}
        return {"prediction": typed.to_numpy(zero_copy_only=False)[choose(predicted)], **probabilities}


def label_for(column: Column) -> Label:
    kinds = {ClassColumn: Classes, SequenceColumn: Steps}
    return next((label for kind, label in kinds.items() if isinstance(column, kind)), Label)(column)
