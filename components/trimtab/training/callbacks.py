"""Runs a builder's Keras callbacks between epochs, alike on every worker."""

import json
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from trimtab.errors import suggest
from trimtab.serving.freezing import set_trainable_flags, trainable_flags
from trimtab.training.progress import Metrics

_BATCH_HOOKS = [f"on_{phase}batch_{end}" for phase in ("", "train_", "test_") for end in ("begin", "end")]
_NEVER_CALLED = (*_BATCH_HOOKS, "on_test_begin", "on_test_end", "on_train_end")
_REPLACED = {
    "ModelCheckpoint": "Trimtab writes checkpoints itself",
    "BackupAndRestore": "Trimtab writes checkpoints itself",
    "OrbaxCheckpoint": "Trimtab writes checkpoints itself",
    "TensorBoard": "every epoch's metrics go to MLflow",
    "CSVLogger": "every epoch's metrics go to MLflow",
    "RemoteMonitor": "every epoch's metrics go to MLflow",
    "ProgbarLogger": "Trimtab shows progress itself",
    "SwapEMAWeights": "use train.late_weights",
}


class Callbacks:
    def __init__(self, callbacks: Sequence[Any], model: keras.Model, params: dict[str, Any]) -> None:
        # Training always stops for a loss that is not finite.
        self._callbacks = [c for c in callbacks if not isinstance(c, keras.callbacks.TerminateOnNaN)]
        self._model, self._optimizer, self._first_flags = model, model.optimizer, trainable_flags(model)
        for callback in self._callbacks:
            _check(callback)
        stoppers = [c for c in self._callbacks if isinstance(c, keras.callbacks.EarlyStopping)]
        self._keeper = next((stopper for stopper in stoppers if stopper.restore_best_weights), None)
        for stopper in stoppers:
            stopper.restore_best_weights = False  # The trainee keeps them, where a checkpoint has them too.
        model.stop_training = False
        for callback in self._callbacks:
            callback.set_model(model)
            callback.set_params(params)
            callback.on_train_begin({})

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    def begin_epoch(self, epoch: int) -> None:
        """Epochs count from 0, as in Keras."""
        for callback in self._callbacks:
            callback.on_epoch_begin(epoch, {})
        self._refuse_compiling()

    def end_epoch(self, epoch: int, loss: float, validation: Metrics) -> None:
        logs = {"loss": loss} | {f"val_{name}": math.nan if v is None else v for name, v in validation.items()}
        for callback in self._callbacks:
            monitor = getattr(callback, "monitor", "loss")
            if monitor in logs:
                callback.on_epoch_end(epoch, logs)
            elif validation:
                raise ValueError(f"{type(callback).__name__} monitors '{monitor}'. {suggest(str(monitor), logs)}")
        self._refuse_compiling()

    @property
    def choose_best(self) -> bool:
        """True if one of them restores the best weights, by a measure of its own."""
        return bool(self._keeper)

    def is_best(self, epoch: int) -> bool:
        return bool(self._keeper and self._keeper.best is not None and self._keeper.best_epoch == epoch)

    @property
    def want_to_stop(self) -> bool:
        return bool(self._model.stop_training)

    def state(self) -> str:
        """Each callback's attributes that are numbers or booleans, or lists of them; then what they have frozen."""
        plain = [{name: _plain(value) for name, value in vars(c).items()} for c in self._callbacks]
        for state in plain:
            state.pop("min_delta", None)  # Keras flips its sign on first use, and would do so again.
        states = [{name: value for name, value in state.items() if value is not None} for state in plain]
        flags = trainable_flags(self._model) if self._callbacks else self._first_flags
        return json.dumps([*states, *[flags] * (flags != self._first_flags)])

    def restore(self, state: str) -> None:
        stored, count = json.loads(state), len(self._callbacks)
        for callback, attributes in zip(self._callbacks, stored[:count], strict=True):
            vars(callback).update(attributes)
        if count:
            set_trainable_flags(self._model, stored[count] if stored[count:] else self._first_flags)

    def _refuse_compiling(self) -> None:
        if self._model.optimizer is not self._optimizer:
            raise ValueError(
                "a callback compiled the model again. Setting `trainable` is enough here; for another rate, set "
                "model.optimizer.learning_rate"
            )


def _check(callback: Any) -> None:
    name = type(callback).__name__
    if not isinstance(callback, keras.callbacks.Callback):
        raise TypeError(f"trimtab_callbacks holds a {name}, which is no Keras callback")
    for kind in type(callback).__mro__:
        if kind.__module__.startswith("keras.") and kind.__name__ in _REPLACED:
            raise ValueError(f"the callback {name} cannot run on many workers; {_REPLACED[kind.__name__]}")
    if not str(monitor := getattr(callback, "monitor", "loss")).startswith("val_") and monitor != "loss":
        raise ValueError(f"the callback {name} monitors '{monitor}', and only 'loss' and 'val_{monitor}' are known")
    for hook in _NEVER_CALLED:
        owner = keras.callbacks.EarlyStopping if isinstance(callback, keras.callbacks.EarlyStopping) else None
        if getattr(getattr(callback, hook), "__func__", None) is not getattr(owner or keras.callbacks.Callback, hook):
            raise ValueError(
                f"the callback {name} has {hook}, and across workers only on_train_begin, on_epoch_begin and "
                "on_epoch_end are called"
            )


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        items = [_plain(item) for item in value]
        return None if None in items else items
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, bool | int | float) else None
