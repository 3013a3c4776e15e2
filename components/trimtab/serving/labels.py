"""A class for each kind of label: what a model's outputs mean, how they are scored, and how they are returned."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from . import columns
from .columns import Array
from .kinds.category import ClassColumn
from .kinds.column import NOT_FILLED, Column
from .kinds.sequence import SequenceColumn
from .kinds.tags import TagsColumn

PROBABILITY = "probability_"
LABELS_LOSS = "labels_loss"
"""The score that ranks models of several labels."""
_SMALLEST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Label:
    """A number, or an array of numbers. `predicted` is always what `meaning` gives, and `labels` are as fed."""

    task: ClassVar[str] = "regression"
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

    @property
    def predicted_shape(self) -> tuple[int, ...]:
        """That of a row of what `meaning` gives."""
        return self.column.fed_shape

    def is_known(self, labels: Array) -> Array:
        """(rows,): False for a row that lacks the label, which only one of several labels may."""
        return np.asarray(~np.isnan(labels).all(axis=tuple(range(1, labels.ndim))))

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
    task, default_metric = "classification", "log_loss"

    @property
    def outputs(self) -> int:
        return len(self.column.values)

    @property
    def output_shapes(self) -> list[tuple[int, ...]]:
        return [(2,), (1,), ()] if self.outputs == 2 else [(self.outputs,)]

    @property
    def predicted_shape(self) -> tuple[int, ...]:
        return (self.outputs,)

    def is_known(self, labels: Array) -> Array:
        return np.asarray(labels != NOT_FILLED)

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
        return {"prediction": _typed_values(self.column)[choose(predicted)], **_probabilities(self.column, predicted)}


class Tags(Label):
    """Any number of tags. Each is a yes or no of its own, and a row's error is the mean over all tags."""

    task, default_metric = "multilabel", "log_loss"

    def is_known(self, labels: Array) -> Array:
        return np.asarray(labels[:, 0] != NOT_FILLED)

    def meaning(self, outputs: Array, are_logits: bool) -> Array:
        """Probabilities, (rows, tags)."""
        outputs = outputs.reshape(len(outputs), self.outputs)
        with np.errstate(invalid="ignore"):
            return np.exp(-np.logaddexp(0, -outputs)) if are_logits else outputs

    def row_losses(self, predicted: Array, labels: Array, mask: Array | None = None) -> Array:
        """The log loss."""
        of_truth = np.where(labels > 0, predicted, 1 - predicted)
        return np.asarray(-np.log(np.maximum(of_truth, _SMALLEST_PROBABILITY)).mean(axis=1))

    def hits_or_errors(self, predicted: Array, labels: Array, mask: Array | None = None) -> Array:
        """The share of the tags whose likelier answer is the right one."""
        return np.asarray(np.mean((predicted >= 0.5) == (labels > 0), axis=1))

    def result(self, predicted: Array, raw: Mapping[str, pa.Array], choose: Callable[[Array], Array]) -> dict[str, Any]:
        tags = _typed_values(self.column)
        tags = tags.astype(str) if self.column.value_type == "text" else tags  # So that an empty row has a type too.
        rows = np.fromiter((tags[is_chosen] for is_chosen in choose(predicted)), object, len(predicted))
        return {"prediction": rows, **_probabilities(self.column, predicted)}


@dataclass(frozen=True)
class Head:
    """One of several labels, with its settings. The class counts and weights are as in an `Encoding`."""

    label: Column
    class_counts: list[int] = field(default_factory=list)
    class_weights: list[float] = field(default_factory=list)
    known_share: float = 1.0
    """Of the training rows, those that have this label."""
    loss_weight: float = 1.0
    metric: str | None = None
    aim: dict[str, float | None] | None = None
    """The keys of its `threshold`."""


@dataclass(frozen=True)
class Several(Label):
    """Labels side by side in one array, as are their predictions. Each is read and scored through its `LabelView`."""

    task: ClassVar[str] = "multitask"
    default_metric: ClassVar[str] = LABELS_LOSS

    members: list[Label]

    @property
    def outputs(self) -> int:
        return sum(math.prod(member.predicted_shape) for member in self.members)


def side_by_side(parts: list[Array], dtype: Any) -> Array:
    return np.hstack([part.reshape(len(part), math.prod(part.shape[1:])).astype(dtype) for part in parts])


def _typed_values(column: Column) -> Array:
    typed = pa.array(column.values, pa.string()).cast(columns.VALUE_TYPES[column.value_type])
    return np.asarray(typed.to_numpy(zero_copy_only=False))


def _probabilities(column: Column, predicted: Array) -> dict[str, Array]:
    return {PROBABILITY + key: values for key, values in zip(column.values, predicted.T, strict=True)}


def label_for(column: Column) -> Label:
    kinds = {ClassColumn: Classes, SequenceColumn: Steps, TagsColumn: Tags}
    return next((label for kind, label in kinds.items() if isinstance(column, kind)), Label)(column)
