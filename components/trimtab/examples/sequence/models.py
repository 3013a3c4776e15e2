"""An LSTM with an output for each step. The mask keeps the padding out of its state."""

import keras
from keras import layers


def build(inputs: dict[str, keras.KerasTensor], outputs: int, units: int = 24) -> keras.Model:
    lstm = layers.Bidirectional(layers.LSTM(units, return_sequences=True))
    model = keras.Model(inputs, layers.Dense(outputs)(lstm(inputs["noisy"], mask=inputs["noisy_mask"])))
    model.compile(keras.optimizers.Adam(0.01), "mse")
    return model
