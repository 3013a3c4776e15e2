from pathlib import Path

import keras
import numpy as np
from keras import layers
from safetensors.numpy import load_file


def backbone() -> keras.Model:
    """ResNet-18 up to the end of its first block, with the pretrained weights. It takes pixels from 0 to 1."""
    weights = load_file(Path(__file__).with_name("model.safetensors"))

    def convolved(x: keras.KerasTensor, name: str, norm_name: str, stride: int = 1) -> keras.KerasTensor:
        kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)  # The file has PyTorch's order of axes.
        convolution = layers.Conv2D(kernel.shape[-1], len(kernel), stride, use_bias=False)
        norm = layers.BatchNormalization(epsilon=1e-5)
        x = norm(convolution(layers.ZeroPadding2D(len(kernel) // 2)(x)))
        convolution.set_weights([kernel])
        norm.set_weights([weights[f"{norm_name}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")])
        return x

    pixels = keras.Input((None, None, 3))
    x = layers.Normalization(mean=[0.485, 0.456, 0.406], variance=np.square([0.229, 0.224, 0.225]))(pixels)
    x = layers.ReLU()(convolved(x, "conv1", "bn1", stride=2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    inner = layers.ReLU()(convolved(x, "layer1.0.conv1", "layer1.0.bn1"))
    x = layers.ReLU()(x + convolved(inner, "layer1.0.conv2", "layer1.0.bn2"))
    return keras.Model(pixels, x, name="backbone")


def build(inputs: dict[str, keras.KerasTensor], outputs: int, frozen_epochs: int = 2) -> keras.Model:
    base = backbone()
    base.trainable = False
    hidden = layers.GlobalAveragePooling2D()(base(inputs["image"]))
    model = keras.Model(inputs, layers.Dense(outputs, activation="softmax")(hidden))
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")

    def unfreeze(epoch: int, logs: dict[str, float]) -> None:
        if epoch == frozen_epochs:
            base.trainable = True
            for layer in base.layers:
                if isinstance(layer, layers.BatchNormalization):
                    layer.trainable = False  # It keeps ImageNet's statistics, which the other weights go with.
            model.optimizer.learning_rate = 0.0005

    model.trimtab_callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=unfreeze)]
    return model
