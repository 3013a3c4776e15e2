import keras


def small(inputs, outputs, units=4):
    colour = keras.layers.Flatten()(keras.layers.Embedding(4, 2)(inputs["colour"]))
    joined = keras.layers.Concatenate()([inputs["x"], inputs["count"], colour, keras.layers.Flatten()(inputs["patch"])])
    model = keras.Model(inputs, keras.layers.Dense(outputs)(keras.layers.Dense(units, activation="tanh")(joined)))
    model.compile(keras.optimizers.Adam(0.03), keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    return model
