"""A table, and models that were trained on it without Trimtab."""

import keras
import numpy as np
import pandas as pd
from keras import layers

NUMBERS = ["income", "age"]
ANIMALS = ["dog", "cat", "bird"]
"""In the order that the classifiers know them, which is not the sorted one."""


def people(rows=900, seed=0):
    random = np.random.default_rng(seed)
    income, age = random.lognormal(10.5, 0.6, rows).round(2), random.integers(18, 80, rows)
    town = random.choice(["Århus", "Oslo", "Bonn"], rows).astype(object)
    town[::30] = [f"Village {number}" for number in range(len(town[::30]))]  # Some come in no training row.
    shop = random.choice([7, 2**40 + 1, 2**40 + 2], rows)
    spend = 5000 + income / 50 + 10 * age + 400 * (town == "Oslo") + 300 * (shop % 2) + random.normal(0, 50, rows)
    pet = np.array(ANIMALS)[np.digitize(age + random.normal(0, 4, rows), [38, 58])]
    return pd.DataFrame({"income": income, "age": age, "town": town, "shop": shop, "spend": spend, "pet": pet})


def by_name(frame):
    """Predicts `spend` in its own units, and looks up `town` and `shop` itself."""
    dtypes = {"town": "string", "shop": "int64", "age": "float32", "income": "float32"}
    inputs = {name: keras.Input((1,), dtype=dtype, name=name) for name, dtype in dtypes.items()}
    parts = [
        layers.StringLookup(vocabulary=sorted(set(frame["town"])), output_mode="one_hot")(inputs["town"]),
        layers.IntegerLookup(vocabulary=sorted(set(frame["shop"])), output_mode="one_hot")(inputs["shop"]),
    ]
    parts = [keras.ops.cast(part, "float32") for part in parts]
    for name in NUMBERS:
        (scaler := layers.Normalization()).adapt(frame[[name]].to_numpy("float32"))
        parts.append(scaler(inputs[name]))
    model = keras.Model(inputs, layers.Rescaling(500, 6500)(layers.Dense(1)(layers.Concatenate()(parts))))
    model.compile(keras.optimizers.Adam(0.05), "mse")
    model.fit(named_inputs(frame), frame["spend"].to_numpy(), 64, epochs=4, verbose=0)
    return model


def named_inputs(frame):
    import tensorflow as tf

    numbers = {name: frame[[name]].to_numpy("float32") for name in NUMBERS}
    return {"town": tf.constant(frame[["town"]].to_numpy().tolist()), "shop": frame[["shop"]].to_numpy(), **numbers}


def of_one_array(frame):
    """Tells `pet` from `NUMBERS`, and was trained on one-hot vectors."""
    (scaler := layers.Normalization()).adapt(x := frame[NUMBERS].to_numpy("float32"))
    model = keras.Sequential([keras.Input((2,)), scaler, layers.Dense(8, "relu"), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.05), "categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, one_hot(frame), 64, epochs=4, verbose=0)
    return model


def one_hot(frame):
    return (frame[["pet"]].to_numpy() == np.array(ANIMALS)).astype("float32")
