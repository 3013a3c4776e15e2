"""A model's float weights as buckets on its device, so that no work on them needs a second whole copy."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trimtab.serving import Array
from trimtab.serving.keras_internals import all_layers, trainable_when_unfrozen

Weights = list[tf.Tensor]
"""A float32 matrix for each bucket of a `Layout`. Embeddings keep their rows, and other weights make one row."""

Role = Literal["trained", "embedding", "large embedding", "statistics", "frozen"]

BUCKET_VALUES = 1 << 20
_BUCKETS_AT_HAND = 4
_MOST_SHARED_ROWS = 1000
"""Of a larger embedding, few rows reach every replica in a round."""


class Piece(NamedTuple):
    """A range of a flattened variable."""

    variable: int
    start: int
    size: int


@dataclass
class Bucket:
    role: Role
    width: int
    """Of an embedding's rows; else 1."""
    pieces: list[Piece] = field(default_factory=list)
    size: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return (self.size // self.width, self.width) if self.has_rows else (1, self.size)

    @property
    def is_trained(self) -> bool:
        return self.role not in ("statistics", "frozen")

    @property
    def has_rows(self) -> bool:
        return "embedding" in self.role

    @property
    def has_momentum(self) -> bool:
        """In a large embedding it would carry the common rows far ahead of the rare ones."""
        return self.role in ("trained", "embedding")


class Layout:
    """It holds for as long as no layer is frozen or unfrozen."""

    def __init__(self, model: keras.Model, tables: Sequence[Any] = ()) -> None:
        """`tables` are the embeddings whose rows are to be told apart."""
        self.variables = [weight for weight in model.weights if "float" in weight.dtype]
        sizes = [math.prod(weight.shape) for weight in self.variables]
        self._counts, self.size = sizes, sum(sizes)
        self.buckets: list[Bucket] = []
        self._pieces: list[list[Piece]] = [[] for _ in sizes]
        filling: dict[tuple[Role, int], Bucket] = {}
        for index, role in enumerate(_roles(model, self.variables, tables)):
            width = self.variables[index].shape[1] if "embedding" in role else 1
            most = max(1, BUCKET_VALUES // width) * width
            for start in range(0, max(1, sizes[index]), most):
                piece, bucket = Piece(index, start, min(most, sizes[index] - start)), filling.get((role, width))
                if bucket is None or bucket.size + piece.size > most:
                    self.buckets.append(bucket := Bucket(role, width))
                    filling[role, width] = bucket
                bucket.pieces.append(piece)
                bucket.size += piece.size
                self._pieces[index].append(piece)
        self.specs = [tf.TensorSpec(bucket.shape) for bucket in self.buckets]

    @property
    def trained_size(self) -> int:
        return sum(bucket.size for bucket in self.buckets if bucket.is_trained)

    def read(self) -> Weights:
        """What the variables hold. A bucket may share its memory with all of a large variable."""
        parts: dict[Piece, tf.Tensor] = {}
        for variable, pieces in zip(self.variables, self._pieces, strict=True):
            values = tf.reshape(tf.cast(variable.value, tf.float32), [-1])
            parts.update(zip(pieces, _split(values, pieces), strict=True))
        return self._bucketed(parts)

    def write(self, weights: Weights) -> None:
        parts: dict[Piece, tf.Tensor] = {}
        for bucket, values in zip(self.buckets, weights, strict=True):
            parts.update(zip(bucket.pieces, _split(tf.reshape(values, [-1]), bucket.pieces), strict=True))
        for variable, pieces in zip(self.variables, self._pieces, strict=True):
            values = _joined([parts[piece] for piece in pieces])
            variable.assign(tf.cast(tf.reshape(values, variable.shape), variable.dtype))

    def parts(self, weights: Sequence[tf.Tensor | None]) -> Iterator[Array]:
        """On the host, one after another, in the order of the variables. None stands for zeros."""
        places: dict[Piece, tuple[int, int]] = {}
        for index, bucket in enumerate(self.buckets):
            starts = accumulate((piece.size for piece in bucket.pieces), initial=0)
            places |= {piece: (index, start) for piece, start in zip(bucket.pieces, starts, strict=False)}

        @lru_cache(maxsize=_BUCKETS_AT_HAND)
        def on_host(index: int) -> Array:
            values = weights[index]
            return np.zeros(self.buckets[index].size, np.float32) if values is None else np.ravel(values)

        for piece in chain(*self._pieces):
            index, start = places[piece]
            yield on_host(index)[start : start + piece.size]

    def flat(self, weights: Sequence[tf.Tensor | None]) -> Array:
        return np.concatenate(list(self.parts(weights)))

    def of_flat(self, flat: Any) -> Weights:
        """From what `flat` gives, or a tensor of it."""
        pieces, flat = list(chain(*self._pieces)), tf.convert_to_tensor(flat)
        return own_memory(self._bucketed(dict(zip(pieces, _split(flat, pieces), strict=True))))

    def sizes(self, weights: Weights, with_frozen: bool = False) -> Array:
        """The root mean square of each variable; by default 0 for one that is not trained."""
        squares = np.zeros(len(self.variables))
        for piece, part in zip(chain(*self._pieces), self.parts(weights), strict=True):
            if with_frozen or self.variables[piece.variable].trainable:
                squares[piece.variable] += np.einsum("i,i", part, part, dtype=np.float64)
        return np.asarray(np.sqrt(squares / np.maximum(1, self._counts)))

    def _bucketed(self, parts: Mapping[Piece, tf.Tensor]) -> Weights:
        return [tf.reshape(_joined([parts[piece] for piece in one.pieces]), one.shape) for one in self.buckets]


def own_memory(weights: Weights) -> Weights:
    """So that no bucket keeps all of a large tensor's."""
    return [tf.raw_ops.DeepCopy(x=values) for values in weights]


def embeddings(model: keras.Model) -> list[Any]:
    layers = (layer for layer in all_layers(model) if isinstance(layer, keras.layers.Embedding))
    return [one for layer in layers for one in layer.weights if one.name == "embeddings" and "float" in one.dtype]


def are_equal(ours: Sequence[tf.Tensor], theirs: Sequence[tf.Tensor]) -> list[bool]:
    """Compared on their device."""
    return [bool(tf.reduce_all(one == other)) for one, other in zip(ours, theirs, strict=True)]


def _roles(model: keras.Model, variables: Sequence[Any], tables: Sequence[Any]) -> Iterator[Role]:
    in_frozen_layers = (weight for layer in all_layers(model) if not layer.trainable for weight in layer.weights)
    frozen, with_rows = set(map(id, [*trainable_when_unfrozen(model), *in_frozen_layers])), set(map(id, tables))
    for variable in variables:
        if variable.trainable and id(variable) in with_rows:
            yield "embedding" if variable.shape[0] <= _MOST_SHARED_ROWS else "large embedding"
        elif variable.trainable:
            yield "trained"
        else:
            yield "frozen" if id(variable) in frozen else "statistics"


def _split(values: tf.Tensor, pieces: Sequence[Piece]) -> Any:
    return [values] if len(pieces) == 1 else tf.split(values, [piece.size for piece in pieces])


def _joined(parts: list[tf.Tensor]) -> tf.Tensor:
    return parts[0] if len(parts) == 1 else tf.concat(parts, 0)
