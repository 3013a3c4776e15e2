"""Batches as a `tf.data.Dataset`. The one module here that needs TensorFlow."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import tensorflow as tf

from trimtab.dataset.format.layout import Array, Batch, Field
from trimtab.dataset.loaders.tensors import WAY_OUT, Items
from trimtab.errors import InputError


def to_tf(
    batches: Callable[..., Generator[Batch, None, None]], length: int, items: Items, first_epoch: int
) -> tf.data.Dataset:
    """`batches` takes `epoch` and `next_epoch`, and applies the transform."""
    epochs = itertools.count(first_epoch)
    if items.transform is None:
        specs = {field.name: _declared_spec(field) for field in items.fields}
    else:
        with closing(batches(epoch=first_epoch)) as probe:
            if (first := next(probe, None)) is None:
                raise InputError("The shard has no rows, so transform cannot show what it returns. Use fewer shards.")
        specs = {name: _found_spec(name, values) for name, values in _arrays(first, items).items()}

    def one_epoch() -> Iterator[Any]:
        epoch = next(epochs)
        for batch in batches(epoch=epoch, next_epoch=epoch + 1):
            arrays = _arrays(batch, items)
            _check(arrays, specs)
            yield items.arranged(arrays)

    dataset = tf.data.Dataset.from_generator(one_epoch, output_signature=items.arranged(specs))
    return dataset.apply(tf.data.experimental.assert_cardinality(length)).prefetch(2)


def _arrays(batch: Batch, items: Items) -> dict[str, Array]:
    return items.as_numbers({name: np.asarray(values) for name, values in batch.items()})


def _declared_spec(field: Field) -> tf.TensorSpec:
    kind = field.dtype if field.is_numeric else None
    if not field.shape:
        others = {"str": "string", "bytes": "string", "decimal": "float64", "datetime64": "int64"}
        kind = kind or others.get(field.dtype.partition("[")[0])
    nulls_are_nan = kind is not None and kind.startswith("float") and not field.shape
    if kind is None or field.fixed_shape is None or (field.has_nulls and not nulls_are_nan):
        has_null_values = kind is not None and not field.shape
        by_filter = f", or keep its other rows with filters=[({field.name!r}, 'not in', [None])]" * has_null_values
        raise InputError(
            f"Column '{field.name}' ({field.dtype}, shape {list(field.shape)}"
            f"{', with nulls' if field.has_nulls else ''}) cannot be a tensor. {WAY_OUT}{by_filter}."
        )
    return tf.TensorSpec((None, *field.shape), kind)


def _found_spec(name: str, values: Array) -> tf.TensorSpec:
    if not values.ndim:
        raise InputError(f"transform returned a single value for '{name}'. Return an array with a value for each row.")
    if values.dtype == object and not set(map(type, values.flat)) <= {str, bytes, np.str_, np.bytes_}:
        raise InputError(
            f"Column '{name}' has nulls, lists of several shapes or other objects, so it cannot be a tensor. {WAY_OUT}."
        )
    return tf.TensorSpec((None, *values.shape[1:]), tf.string if values.dtype.kind in "OSU" else values.dtype)


def _check(arrays: dict[str, Array], specs: dict[str, tf.TensorSpec]) -> None:
    """Other writers' footers do not always show nulls or other shapes, and TensorFlow would cast floats to integers."""
    if arrays.keys() != specs.keys():
        raise InputError(
            f"transform returned {list(specs)} and then {list(arrays)}. Return the same columns each time."
        )
    for name, values in arrays.items():
        spec = specs[name]
        is_plain = values.dtype.kind not in "OSU" and values.dtype == spec.dtype.as_numpy_dtype
        if is_plain and values.ndim and values.shape[1:] == tuple(spec.shape)[1:]:
            continue
        if (found := _found_spec(name, values)) != spec:
            raise InputError(
                f"Column '{name}' was {spec.dtype.name} of shape {spec.shape}, and is now {found.dtype.name} of shape "
                f"{found.shape}. Have transform return one type, and pad to one length."
            )
