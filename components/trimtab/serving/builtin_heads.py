"""How a built-in model ends: its last units become an output for each label, with the loss that suits that label."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .columns import Array

Info = Mapping[str, Any]


def output_size(outputs: Any, info: Info) -> int:
    """The units of the last layer. Several labels have theirs side by side."""
    if "labels" in info:
        return sum(output_size(outputs[name], label) for name, label in info["labels"].items())
    return int(outputs if info["task"] == "classification" else math.prod(info["label_shape"]))


def prior_logits(info: Info, rows: float) -> Array:
    """What the last layer must give to predict the shares that the classes or tags have in the training `rows`."""
    if "labels" in info:
        return np.concatenate([prior_logits(one, rows * one["known_share"]) for one in info["labels"].values()])
    counts = np.array(info["class_counts"])
    if info["task"] == "regression":
        return np.zeros(math.prod(info["label_shape"]), np.float32)
    others = np.maximum(rows - counts, 0) + 1 if info["task"] == "multilabel" else counts.sum() + len(counts)
    return np.asarray(np.log((counts + 1) / others, dtype=np.float32))


def compiled(inputs: Mapping[str, Any], output: Any, info: Info, optimizer: Any) -> Any:
    """`output` has `output_size` units. A number for `optimizer` is the learning rate of Adam."""
    import keras

    if labels := info.get("labels"):
        sizes = [output_size(len(label["class_counts"]), label) for label in labels.values()]
        ends = zip(labels, sizes, itertools.accumulate(sizes), strict=True)
        output = {name: _shaped(output[:, end - size : end], labels[name]) for name, size, end in ends}
        loss = {name: _loss(label) for name, label in labels.items()}
    else:
        output, loss = _shaped(output, info), _loss(info)
    model = keras.Model(list(inputs.values()), output)
    model.compile(optimizer if isinstance(optimizer, keras.Optimizer) else keras.optimizers.Adam(optimizer), loss)
    return model


def _shaped(output: Any, label: Info) -> Any:
    from keras import layers

    return layers.Reshape(tuple(label["label_shape"]))(output) if len(label["label_shape"]) > 1 else output


def _loss(label: Info) -> Any:
    from keras import losses

    if label["task"] == "regression":
        return losses.MeanSquaredError()
    kind = losses.BinaryCrossentropy if label["task"] == "multilabel" else losses.SparseCategoricalCrossentropy
    return kind(from_logits=True)
