"""A builder that no image holds, with a metric through which a test can pause training."""

import time
from pathlib import Path

import keras
import tensorflow as tf
from keras import layers

HOLD = Path("/store/hold")


class PausingAccuracy(keras.metrics.SparseCategoricalAccuracy):
    validations = 0

    def reset_state(self):
        if tf.executing_eagerly():  # Once an epoch, as validation starts.
            self.validations += 1
            while self.validations > 1 and HOLD.exists():
                time.sleep(0.2)
        super().reset_state()


def build(inputs, outputs, info):
    colour = layers.Flatten()(layers.Embedding(info["vocabulary_sizes"]["colour"], 2)(inputs["colour"]))
    logits = layers.Dense(outputs)(layers.Concatenate()([inputs["x"], inputs["count"], colour]))
    model = keras.Model(inputs, logits)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1), loss, metrics=[PausingAccuracy(name="accuracy")])
    return model
