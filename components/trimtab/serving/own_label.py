"""Between the label as it is fed, and as an existing model knows it: in its own units or order of classes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from . import columns
from .kinds.category import ClassColumn
from .kinds.column import Column
from .kinds.tags import TagsColumn


@dataclass(frozen=True)
class OwnLabel:
    column: Column
    places: Sequence[int] = ()
    """For each of the label's classes, the model's id of it."""
    count: int = 0
    """Of the model's classes, which may be more than the rows have."""
    is_one_hot: bool = False

    @classmethod
    def of(cls, column: Column, output: Any, loss: Any, classes: Sequence[str] | None) -> Self:
        """`output` is the model's for a few rows, and `classes` are those of its units, where the user gave them."""
        if not isinstance(column, ClassColumn | TagsColumn):
            if classes:
                raise ValueError(f"it has classes, but '{column.name}' is no class label. Remove classes")
            return cls(column)
        if keras.tree.is_nested(output) or len(output.shape) > 2:
            raise ValueError(f"it must have one output, with a value for each class of '{column.name}'")
        units = output.shape[1] if len(output.shape) == 2 else 1
        if isinstance(column, TagsColumn):
            return cls(column, _places(column, units, classes), units)
        places = _places(column, max(2, units), classes)
        return cls(column, places, max(2, units), units > 1 and _takes_one_hot(loss, units))

    def target(self, fed: Any) -> Any:
        """What the model's loss takes."""
        if isinstance(self.column, TagsColumn):
            return tf.matmul(tf.cast(fed, tf.float32), tf.one_hot(self.places, self.count))
        if self.places:
            ids = tf.gather(tf.constant(self.places), fed)
            return tf.one_hot(ids, self.count) if self.is_one_hot else ids
        means, spreads = self._scale
        return tf.cast(tf.cast(fed, tf.float64) * spreads + means, tf.float32)

    def as_fed(self, output: Any, are_logits: bool) -> Any:
        """The model's output as that of a model which was trained on the fed label."""
        output = tf.convert_to_tensor(output)
        if not self.places:
            means, spreads = self._scale
            return tf.cast((tf.cast(output, tf.float64) - means) / spreads, tf.float32)
        if list(self.places) == list(range(self.count)):
            return output
        if len(output.shape) == 1 or output.shape[1] == 1:
            return -output if are_logits else 1 - output
        return tf.gather(output, self.places, axis=1)

    @property
    def _scale(self) -> tuple[Any, Any]:
        scalings = self.column.scalings
        return np.array([float(one.mean) for one in scalings]), np.array([float(one.spread) for one in scalings])


def _places(column: Column, count: int, classes: Sequence[str] | None) -> list[int]:
    """Without `classes`, whole numbers that fit are ids, and others are in sorted order, which training then tests."""
    keys = column.values
    if classes:
        if len(classes) != count:
            raise ValueError(f"it tells {count:,} classes apart, but classes names {len(classes):,}. Name each once")
        named = [_key(column, name) for name in classes]
        if lacking := [key for key in keys if key not in named]:
            raise ValueError(f"the label has the class '{lacking[0]}', which is not in classes. Add it, or filter it")
        return [named.index(key) for key in keys]
    if all(key.isdecimal() and int(key) < count for key in keys) and len(set(map(int, keys))) == len(keys):
        return [int(key) for key in keys]
    if len(keys) < count:
        raise ValueError(
            f"it tells {count:,} classes apart, and '{column.name}' has {len(keys):,}. Name them all in the order of "
            "its outputs, as in classes: [first, second, third]"
        )
    if len(keys) > count:
        raise ValueError(
            f"it tells {count:,} classes apart, but '{column.name}' has {len(keys):,}. Filter the rows in source.sql, "
            "or give it a new last layer in a builder"
        )
    return list(range(count))


def _key(column: Column, name: str) -> str:
    """YAML reads `yes` as true, and has 1.0 where the source has 1."""
    if name in column.values:
        return name
    if name in ("true", "false") and column.value_type == "text":
        words = {"true": ("true", "yes", "on"), "false": ("false", "no", "off")}[name]
        return next((key for key in column.values if key.lower() in words), name)
    with suppress(columns.ColumnError):
        return str(columns.keys(pa.array([name.removesuffix(".0")]), column.name, column.value_type)[0].as_py())
    return name


def _takes_one_hot(loss: Any, units: int) -> bool:
    """A loss of the user's own is tried on both forms. Ids it is, unless only the other works."""
    if not (callable(loss) or isinstance(loss, str)):
        return False
    loss = keras.losses.get(loss)
    function = getattr(loss, "fn", loss)
    if getattr(function, "__module__", "").startswith("keras."):
        return "sparse" not in getattr(function, "__name__", type(function).__name__).lower()
    rows = 3 if units == 2 else 2  # Not as many as the units, or the wrong form could broadcast.
    try:
        loss(tf.zeros(rows), tf.fill((rows, units), 1 / units))
    except (ValueError, TypeError, tf.errors.InvalidArgumentError):
        return True
    return False
