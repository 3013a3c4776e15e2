"""A builder of your own: it gets one input for each feature, and returns a compiled model."""

from typing import Any

import keras
from keras import layers


def build(inputs: dict[str, keras.KerasTensor], outputs: int, info: dict[str, Any], units: int = 32) -> keras.Model:
    sizes = info["vocabulary_sizes"]
    parts = [
        layers.Flatten()(layers.Embedding(sizes[name], 4)(tensor) if name in sizes else tensor)
        for name, tensor in inputs.items()
    ]
    hidden = layers.Dense(units, activation="gelu")(layers.Concatenate()(parts))
    model = keras.Model(inputs, layers.Dense(outputs, activation="softmax")(hidden))
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
    return model
