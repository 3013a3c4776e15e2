"""Which of a model's layers and weights are frozen, since a callback may change that between epochs."""

from collections.abc import Sequence
from typing import Any

import keras

from .keras_internals import all_layers, build_again, trainable_when_unfrozen, weights_with_slots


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
    if not any(own) or has_ema or len(weights) <= len(model.trainable_variables):
        return
    known = set(map(id, weights_with_slots(optimizer)))
    if not optimizer.built:
        optimizer.build(weights)
    elif more := [weight for weight in weights if id(weight) not in known]:  # As after `load_model`.
        for old, new in build_again(optimizer, more):
            new.assign(old)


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
