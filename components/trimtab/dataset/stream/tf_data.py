"""A dataset as a `tf.data.Dataset`. The one module here that needs TensorFlow."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from trimtab.dataset.format.layout import ROW_ID, Batch, Field
from trimtab.errors import InputError


def to_tf(
    batches: Callable[..., Iterator[Batch]],
    length: int,
    fields: Sequence[Field],
    label: Field | None,
    all_columns: bool,
) -> tf.data.Dataset:
    features = [field for field in fields if field != label and not (all_columns and field.name == ROW_ID)]
    names = [field.name for field in (*features, label) if field]
    epochs = itertools.count()

    def arrange(value_of: Callable[[Field], Any]) -> Any:
        inputs = {field.name: value_of(field) for field in features}
        return (inputs, value_of(label)) if label else inputs

    def one_epoch() -> Iterator[Any]:
        epoch = next(epochs)
        for batch in batches(names, epoch=epoch, next_epoch=epoch + 1):
            yield arrange(lambda field: _values(batch, field))  # noqa: B023 - called before the loop moves on

    dataset = tf.data.Dataset.from_generator(one_epoch, output_signature=arrange(_spec))
    return dataset.apply(tf.data.experimental.assert_cardinality(length)).prefetch(2)


def _values(batch: Batch, field: Field) -> Any:
    """The footers of another writer's files do not always show nulls, or lists of other shapes."""
    if field.is_numeric and batch[field.name].dtype == object:
        raise InputError(
            f"Column '{field.name}' has nulls or lists of several shapes, so it cannot be a tensor. Leave it out "
            "with columns=[...]."
        )
    return batch[field.name]


def _spec(field: Field) -> tf.TensorSpec:
    is_text = field.dtype in ("str", "bytes") and not field.shape
    nulls_are_nan = field.dtype.startswith("float") and not field.shape
    if not (field.is_numeric or is_text) or field.fixed_shape is None or (field.has_nulls and not nulls_are_nan):
        raise InputError(
            f"Column '{field.name}' ({field.dtype}, shape {list(field.shape)}"
            f"{', with nulls' if field.has_nulls else ''}) cannot be a tensor. Leave it out with columns=[...]."
        )
    return tf.TensorSpec((None, *field.shape), tf.string if is_text else field.dtype)
