import keras
from keras import layers, ops

def build(inputs, outputs, **params):
    x = inputs["x"]

    x = layers.Dropout(0.3)(layers.Identity()(layers.Dense(8, activation="tanh")(x)))
    model = keras.Model(inputs, layers.Dense(outputs, activation="softmax")(x))
    model.compile(keras.optimizers.Adam(params.get('rate', 0.01)), "sparse_categorical_crossentropy")
    model.trimtab_callbacks = [keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.5, min_delta=9)]
    return model
