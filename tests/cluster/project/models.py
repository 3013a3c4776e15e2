"""A builder that no image holds, with a callback through which a test can pause training."""

import time
from pathlib import Path

import keras
from keras import layers

HOLD = Path("/store/hold")


def pause(epoch, logs):
    while epoch and HOLD.exists():
        time.sleep(0.2)


def build(inputs, outputs, info):
    colour = layers.Flatten()(layers.Embedding(info["vocabulary_sizes"]["colour"], 2)(inputs["colour"]))
    logits = layers.Dense(outputs)(layers.Concatenate()([inputs["x"], inputs["count"], colour]))
    model = keras.Model(inputs, logits)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1), loss, metrics=["accuracy"])
    model.trimtab_callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=pause)]
    return model
