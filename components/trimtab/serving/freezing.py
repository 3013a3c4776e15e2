"""Which of a model's layers and weights are frozen, since a callback may change that between epochs."""

from collections.abc import Sequence
from typing import Any

import keras

from .keras_internals import all_layers, trainable_when_unfrozen


def trainable_flags(model: keras.Model) -> list[bool]:
    return [bool(part.trainable) for part in _parts(model)]


def set_trainable_flags(model: keras.Model, flags: Sequence[bool]) -> None:
    for part, flag in zip(_parts(model), flags, strict=True):
        part.trainable = bool(flag)


def allow_unfreezing(model: keras.Model, callbacks: Sequence[Any]) -> None:
    """Gives the optimizer slots for frozen weights too, if a callback of the user's own could unfreeze them.

    Keras makes an optimizer's slots once, and under `use_ema` it wants them for exactly the trainable weights.
    """
    own = (
        isinstance(one, keras.callbacks.LambdaCallback) or not type(one).__module__.startswith("keras.")
        for one in callbacks
    )
    optimizer, weights = model.optimizer, trainable_when_unfrozen(model)
    has_ema = getattr(optimizer, "inner_optimizer", optimizer).use_ema
    if any(own) and not (optimizer.built or has_ema) and len(weights) > len(model.trainable_variables):
        optimizer.build(weights)


class Retracing(keras.callbacks.Callback):  # type: ignore[misc]
    """As the last of `fit`'s callbacks, it has `fit` follow what the others froze or unfroze."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self._flags = trainable_flags(model)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if (flags := trainable_flags(self.model)) != self._flags:
            self._flags = flags
            self.model.make_train_function(force=True)


def _parts(model: keras.Model) -> list[Any]:
    """A layer comes before all that it holds, since setting its flag sets theirs."""
    return [*all_layers(model), *model.weights]
