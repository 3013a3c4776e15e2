"""The convergence benchmark's builders, beside the built-in `mlp`."""

import keras
from keras import layers


def cnn(inputs, outputs):
    x = layers.Reshape((28, 28, 1))(inputs["image"])
    for filters in (8, 16):
        x = layers.Conv2D(filters, 3, strides=2, padding="same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization()(x))
    return _compiled(inputs, layers.Dense(32, activation="relu")(layers.Flatten()(x)), outputs)


def recurrent(inputs, outputs):
    """Reads an image as 7 steps of 4 lines."""
    return _compiled(inputs, layers.GRU(32)(layers.Reshape((7, 112))(inputs["image"])), outputs)


def _compiled(inputs, hidden, outputs):
    model = keras.Model(inputs, layers.Dense(outputs)(hidden))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model
