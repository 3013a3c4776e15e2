"""Inputs for a model that Trimtab did not make: made up, or taken from the user's columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf

from trimtab.dataset.format.layout import ROW_ID
from trimtab.errors import InputError
from trimtab.serving import Array

_MOST_BYTES, _FEWEST_ROWS = 64 << 20, 8


@dataclass(frozen=True)
class Slot:
    """One input of a model."""

    name: str
    batch_size: int | None
    shape: tuple[int | None, ...]
    """Of one row."""
    dtype: str
    id_count: int
    """0 unless it takes ids."""
    is_sparse: bool = False

    @classmethod
    def of(cls, name: str, shape: Sequence[int | None], dtype: str, id_count: int, is_sparse: bool = False) -> Self:
        return cls(name, shape[0], tuple(shape[1:]), dtype, id_count, is_sparse)

    @property
    def takes_numbers(self) -> bool:
        return "float" in self.dtype and not self.id_count

    def tensor(self, values: Array) -> Any:
        dense = tf.constant(values, tf.string) if self.dtype == "string" else tf.cast(values, self.dtype)
        return tf.sparse.from_dense(dense) if self.is_sparse else dense


def made_up(slots: Sequence[Slot], rows: int, open_size: int, is_signed: bool) -> list[Array]:
    """`open_size` is for axes of any length. Large rows come in smaller numbers, unless the batch size is fixed."""
    random, inputs = np.random.default_rng(0), list[Array]()
    shapes = [[size or open_size for size in slot.shape] for slot in slots]
    if not any(slot.batch_size for slot in slots):
        rows = min(rows, max(_FEWEST_ROWS, _MOST_BYTES // (8 * sum(map(math.prod, shapes)))))
    for slot, shape in zip(slots, shapes, strict=True):
        size = (rows, *shape)
        if slot.takes_numbers:
            values = random.normal(size=size) if is_signed else random.uniform(0.05, 1, size)
            # Or the rows of a large input would all have the same mean, and a layer that mixes them would not show.
            inputs.append(values * random.uniform(0.2, 1, (rows, *[1] * len(shape))))
        elif slot.dtype == "string":
            inputs.append(random.choice(np.array(["a", "the", "one two", "1"], object), size))
        else:
            inputs.append(random.integers(256 if slot.dtype == "uint8" else slot.id_count or 2, size=size))
    return inputs


def from_columns(slots: Sequence[Slot], batch: Mapping[str, Array]) -> list[tuple[list[str], Array]]:
    """For each input, the columns that it was made of, and its values.

    An input takes the column of its name. A model's only input also takes the one column of its shape, or else all
    the columns of single numbers, side by side.
    """
    batch = {name: _stacked(values) for name, values in batch.items() if name != ROW_ID}
    fixed = next((slot.batch_size for slot in slots if slot.batch_size), None)
    if fixed and len(next(iter(batch.values()))) < fixed:
        raise InputError(f"--data has fewer rows than the model's fixed batch size, {fixed}.")
    found = []
    for slot in slots:
        names = [slot.name] if slot.name in batch else _unnamed(slot, batch) if len(slots) == 1 else []
        parts = [batch[name] for name in names]
        values = _shaped(np.column_stack(parts) if len(parts) > 1 else parts[0], slot) if parts else None
        if values is None:
            has = ", ".join(f"{name} {list(values.shape[1:])}" for name, values in list(batch.items())[:30])
            raise InputError(
                f"--data has nothing for the model's input '{slot.name}', which takes {slot.dtype} of shape "
                f"{list(slot.shape)}. Its columns are: {has}. Name a column after the input, or, for a model with "
                "one input, choose the columns in order with --column."
            )
        found.append((names, values[:fixed]))
    return found


def _unnamed(slot: Slot, batch: Mapping[str, Array]) -> list[str]:
    fitting = [name for name, values in batch.items() if _shaped(values, slot) is not None]
    numbers = [name for name, values in batch.items() if values.ndim == 1 and values.dtype != object]
    return fitting if len(fitting) == 1 else numbers


def _shaped(values: Array, slot: Slot) -> Array | None:
    if (values.dtype == object) != (slot.dtype == "string"):
        return None
    if slot.dtype == "string" and not all(isinstance(value, str | bytes) for value in values.flat):
        return None
    if None not in slot.shape:
        shape = [size or 0 for size in slot.shape]
        return values.reshape(len(values), *shape) if math.prod(values.shape[1:]) == math.prod(shape) else None
    values = values[..., None] if values.ndim == len(slot.shape) else values
    fits = values.ndim == len(slot.shape) + 1 and all(
        b in (None, a) for a, b in zip(values.shape[1:], slot.shape, strict=True)
    )
    return values if fits else None


def _stacked(values: Array) -> Array:
    """Numbers with nulls, and lists of one shape, come as objects. A null becomes NaN, as it would in training."""
    if values.dtype.kind in "fiub":
        return values
    if values.dtype == object and not any(isinstance(value, str | bytes) for value in values):
        try:
            return np.array(
                [value.tolist() if isinstance(value, np.ndarray) else value for value in values], np.float64
            )
        except (TypeError, ValueError):
            pass
    return values.astype(object)
