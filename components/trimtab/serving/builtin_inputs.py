"""How a built-in model begins: each input becomes a vector of numbers."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from .builtin_heads import Info
from .builtin_text import SLOW_TEXT_GAIN, text_vector
from .kinds.column import UNKNOWN
from .packs import Pack

Inputs = Mapping[Any, Any]

STEP_UNITS, STEP_WINDOW = 32, 5
_MATCH_SCALE = 10.0
"""An embedding starts small, and a product of two would start too small to be learnt from."""
_MOST_SPARSE_WEIGHTS = 4_000_000
"""Training holds some twenty copies of a weight: Adam's slots, the replica, the round's sums and their temporaries."""


def input_vectors(
    inputs: Inputs, names: list[str], info: Info, first_units: int, sparse_units: int | None
) -> list[Any]:
    """(batch, n) for each input; or (batch, steps, n) for a sequence along the label.

    Features that share a vocabulary share an embedding, and more vectors follow that tell how they match.
    """
    from keras import layers

    kinds, along, vectors = info["kinds"], along_the_label(inputs, info), []
    sparse_width = sum(inputs[name].shape[1] for name in kinds if kinds[name] == "sparse")
    projected = sparse_units or max(1, min(first_units, _MOST_SPARSE_WEIGHTS // max(1, sparse_width)))
    groups = [group for group in info["vocabularies"].values() if group[0] in names]
    owners = {name: group[0] for group in groups for name in group}
    tables: dict[str, Any] = {}
    embedded = {}
    for name in names:
        x = inputs[name]
        if name in info["text_rows"]:
            vectors.append(text_vector(inputs, name, info, SLOW_TEXT_GAIN))
            continue
        if vocabulary := info["vocabulary_sizes"].get(name):
            if (owner := owners.get(name, name)) not in tables:
                tables[owner] = layers.Embedding(vocabulary, min(32, 1 + math.ceil(math.sqrt(vocabulary))))
            x = embedded[name] = tables[owner](x)
        if kinds[name] == "sequence":
            mask = inputs[f"{name}_mask"]
            x = masked(as_steps(x), mask)
            x = masked(layers.Conv1D(STEP_UNITS, STEP_WINDOW, padding="same", activation="relu")(x), mask)
            vectors.append(x if name in along else _pooled(x, mask))
        elif kinds[name] == "sparse" and (len(kinds) > 1 or projected != first_units):
            vectors.append(layers.Dense(projected, use_bias=False)(x))
        else:
            vectors.append(flat(x))
    for group in groups:
        vectors += _matches([name for name in group if name not in along], inputs, embedded, info)
    return vectors


def flat(tensor: Any) -> Any:
    from keras import layers

    return tensor if len(tensor.shape) == 2 else layers.Flatten()(tensor)


def joined(vectors: list[Any]) -> Any:
    from keras import layers

    return layers.Concatenate()(vectors) if len(vectors) > 1 else vectors[0]


def side_by_side(inputs: Inputs, names: list[str]) -> Any:
    """Those features as one tensor. A user's builder that calls a built-in passes on an input for each."""
    pack = Pack(tuple(names))
    return inputs[pack] if pack in inputs else joined([inputs[name] for name in names])


def along_the_label(inputs: Inputs, info: Info) -> list[str]:
    """Where the label has a value for each step of a sequence: the sequences of that length."""
    if not info["label_follows"] or len(info["label_shape"]) > 2:
        return []
    sequences = [name for name, kind in info["kinds"].items() if kind == "sequence"]
    return [name for name in sequences if inputs[name].shape[1] == info["label_shape"][0]]


def as_steps(tensor: Any) -> Any:
    from keras import layers

    return tensor if len(tensor.shape) == 3 else layers.Reshape((tensor.shape[1], -1))(tensor)


def masked(steps: Any, mask: Any) -> Any:
    from keras import ops

    return steps * ops.expand_dims(ops.cast(mask, "float32"), -1)


def _pooled(steps: Any, mask: Any) -> Any:
    """The mean, the greatest, the first and the last of the real steps, and their share. `steps` is not negative."""
    from keras import ops

    real = ops.cast(mask, "float32")
    count = ops.sum(real, axis=1, keepdims=True)
    is_last = real - ops.pad(real, [(0, 0), (0, 1)])[:, 1:]
    mean, last = ops.sum(steps, axis=1) / ops.maximum(count, 1.0), ops.sum(masked(steps, is_last), axis=1)
    return joined([mean, ops.max(steps, axis=1), steps[:, 0], last, count / mask.shape[1]])


def _matches(names: list[str], inputs: Inputs, embedded: Mapping[str, Any], info: Info) -> Iterator[Any]:
    """For each two of these features, the product of their mean embeddings, and whether they have an id in common.

    Dense layers would need many rows to learn either, as in "this item is like those bought before".
    """
    from keras import ops

    means, shares = {}, {}
    for name in names:
        is_real = inputs[f"{name}_mask"] if info["kinds"][name] == "sequence" else inputs[name] >= 0
        real = ops.cast(ops.logical_and(is_real, ops.not_equal(inputs[name], UNKNOWN)), "float32")
        shares[name] = real / ops.maximum(ops.sum(real, axis=1, keepdims=True), 1.0)
        means[name] = ops.sum(masked(embedded[name], shares[name]), axis=1)
    for one, other in itertools.combinations(names, 2):
        yield means[one] * means[other] * _MATCH_SCALE
        # Two sequences would need a comparison for each pair of their steps.
        if 1 in (inputs[one].shape[1], inputs[other].shape[1]):
            is_same = ops.cast(ops.equal(inputs[one], inputs[other]), "float32")
            yield ops.max(is_same * ops.sign(shares[one] * shares[other]), axis=1, keepdims=True)
