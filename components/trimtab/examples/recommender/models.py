"""A user is the mean of the items in their history. An item scores by its likeness to that, and by its own appeal."""

from typing import Any

import keras
from keras import layers, ops


def build(inputs: dict[str, keras.KerasTensor], outputs: int, info: dict[str, Any], width: int = 16) -> keras.Model:
    items = info["vocabulary_sizes"]["item"]
    embedding = layers.Embedding(items, width)
    user = layers.GlobalAveragePooling1D()(embedding(inputs["history"]), mask=inputs["history_mask"])
    likeness = ops.sum(layers.Flatten()(embedding(inputs["item"])) * user, axis=1, keepdims=True)
    appeal = layers.Flatten()(layers.Embedding(items, 1)(inputs["item"]))
    model = keras.Model(inputs, layers.Dense(1, kernel_initializer="ones")(likeness + appeal))
    model.compile(keras.optimizers.Adam(0.01), keras.losses.BinaryCrossentropy(from_logits=True))
    return model
