"""Feeds a model that has inputs of its own: each by its name, or one array of all features in their order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from . import graph_inputs
from .columns import folded
from .keras_internals import graph_of
from .kinds.column import Column
from .unscaled import TEXT, Unscaled

_BYTES = [b"", *(bytes([value]) for value in range(255))]
_MOST_NAMED = 12


@dataclass(frozen=True)
class OwnInput:
    """One of the model's inputs, and the features that fill it."""

    features: Sequence[Unscaled]
    shape: Sequence[int]
    """Of a row."""
    dtype: str
    is_sparse: bool

    @property
    def names(self) -> list[str]:
        """Of the fed arrays that it is made of."""
        return [feature.copy_name if feature.copy.dtype else feature.name for feature in self.features]

    def __call__(self, fed: Mapping[str, Any]) -> Any:
        values = [graph_inputs.fed(fed[name]) for name in self.names]
        if self.is_sparse and len(values) == 1 and isinstance(values[0], tf.SparseTensor):
            return tf.cast(values[0], self.dtype)
        parts = [self._flat(*pair) for pair in zip(self.features, values, strict=True)]
        return tf.reshape(tf.concat(parts, axis=1), (-1, *self.shape))

    def _flat(self, feature: Unscaled, values: Any) -> Any:
        if isinstance(values, tf.SparseTensor):
            values = tf.sparse.to_dense(values, validate_indices=False)
        if feature.copy.dtype == TEXT:
            values = tf.strings.reduce_join(tf.gather(_BYTES, tf.cast(values, tf.int32)), axis=1)
        elif self.dtype == "string":
            values = tf.strings.as_string(tf.cast(values, tf.int64))
        else:
            is_divided = not feature.copy.dtype and feature.divisor != 1
            values = tf.cast(tf.round(values * feature.divisor) if is_divided else values, self.dtype)
        return tf.reshape(values, (-1, _width(feature)))


def bind(model: keras.Model, features: Sequence[Column]) -> Any:
    """An `OwnInput` for each of the model's inputs, nested as it takes them. Raises where that would take a guess."""
    known = [feature for feature in features if isinstance(feature, Unscaled)]
    if not known:
        raise TypeError("the dataset has no unscaled values for it: give the model own_inputs: true")
    inputs = _inputs_of(model, known)
    tensors = keras.tree.flatten(inputs)
    keys = list(inputs) if isinstance(inputs, Mapping) else []
    names = {id(inputs[key]): key for key in keys} | {id(t): t.name for t in tensors if not keys}

    def bound(tensor: Any) -> OwnInput:
        name = names.get(id(tensor), tensor.name)
        found = [f for f in known if f.name == name] or [f for f in known if folded(f.name) == folded(name)]
        if len(tensors) == 1 and not (len(found) == 1 and _shape_for(tensor, found) is not None):
            found = known
        elif len(found) != 1:
            raise ValueError(
                f"its input '{name}' is no feature; those are {_listed(known)}. Name a column so in source.sql: "
                f"`COLUMN AS {name}`, or `array(ONE, OTHER) AS {name}` for several"
            )
        return _checked(name, tensor, found)

    return keras.tree.map_structure(bound, inputs)


def _inputs_of(model: keras.Model, features: Sequence[Unscaled]) -> Any:
    """A subclassed model has recorded only shapes, and one that was never called has not even those."""
    if isinstance(graph := graph_of(model), keras.Function):
        return graph.input
    shapes = (model.get_build_config() or {}).get("input_shape")
    texts = {feature.name for feature in features if feature.copy.dtype == TEXT}
    if isinstance(shapes, Mapping):
        return {
            name: keras.KerasTensor((None, *shape[1:]), "string" if name in texts else "float32")
            for name, shape in shapes.items()
        }
    if shapes and isinstance(shapes[0], list | tuple):
        raise TypeError("it takes a list of inputs that have no names: call it with a dict of the features")
    own = features[0].fed_shape if len(features) == 1 and not features[0].is_scalar else [sum(map(_width, features))]
    return keras.KerasTensor((None, *(shapes[1:] if shapes else own)), name="input")


def _checked(name: str, tensor: Any, features: Sequence[Unscaled]) -> OwnInput:
    if (shape := _shape_for(tensor, features)) is None:
        [first, *others], count = features, sum(map(_width, features))
        found = f"the features, {_listed(features)}, have {count:,} values a row"
        way = "List in features the columns that it was trained on, in their order"
        if not others and first.shape and not first.is_scalar:
            setting = "length" if first.kind == "sequence" else "shape"
            found, way = f"'{first.name}' has shape {tuple(first.shape)}", f"Set features.{first.name}.{setting}"
        raise ValueError(f"its input '{name}' has shape {tuple(tensor.shape[1:])}, but {found}. {way}")
    for feature in features:
        if problem := _problem(feature, tensor.dtype):
            raise ValueError(f"its input '{name}' takes {tensor.dtype}, and the feature '{feature.name}' {problem}")
    return OwnInput(features, shape, tensor.dtype, tensor.sparse)


def _shape_for(tensor: Any, features: Sequence[Unscaled]) -> list[int] | None:
    """The input's shape with no size left open, or None if the features do not fill it."""
    wanted, count = list(tensor.shape[1:]), sum(map(_width, features))
    own = [] if len(features) > 1 or features[0].is_scalar else features[0].shape
    if len(own) > 1:  # Its axes have a meaning, which only axes of size 1 and flattening leave as it is.
        if len(wanted) == len(own) + 1 and wanted[-1] == 1:
            own = [*own, 1]
        if len(own) == len(wanted) + 1 and own[-1] == 1:
            own = own[:-1]
        if len(own) == len(wanted) and all(size in (None, other) for size, other in zip(wanted, own, strict=True)):
            return own
        return [count] if wanted in ([count], [None]) else None
    rest = count // math.prod(size or 1 for size in wanted)
    shape = [size or rest for size in wanted]
    return shape if wanted.count(None) < 2 and math.prod(shape) == count else None


def _problem(feature: Unscaled, dtype: str) -> str:
    copy, has_fractions = feature.copy, feature.value_type.startswith("float")
    if copy.refusal:
        return copy.refusal
    if copy.dtype == TEXT and dtype != "string":
        return "holds text. In source.sql, make of it the numbers that the model was trained on, or exclude it"
    if copy.dtype != TEXT and dtype == "string" and feature.value_type != "integer":
        return "holds no text. In source.sql, make of it the text that the model was trained on"
    if "float" not in dtype and has_fractions:
        return "holds floats. If they are whole numbers, cast them to integers in source.sql"
    if "float" not in dtype and copy.rounds_integers:
        return "has integers too large to pass exactly as they are stored. For single ids, use kind: category"
    if copy.missing_rows and not copy.fills:
        fill = "" if feature.has_ids and copy.dtype != TEXT else "; or set missing: fill, if any usual value will do"
        return (
            f"is missing in {copy.missing_rows:,} row{'s' * (copy.missing_rows > 1)}. Fill them in source.sql as for "
            f"its training, with coalesce; or set missing: drop{fill}"
        )
    return ""


def _width(feature: Unscaled) -> int:
    return 1 if feature.is_scalar else math.prod(feature.shape)


def _listed(features: Sequence[Column]) -> str:
    more = f" and {len(features) - _MOST_NAMED:,} more" * (len(features) > _MOST_NAMED)
    return ", ".join(feature.name for feature in features[:_MOST_NAMED]) + more
