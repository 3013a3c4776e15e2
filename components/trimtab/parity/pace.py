"""Times a running fit, shows its progress, and gives it up if it would take too long."""

import statistics
from collections.abc import Callable
from typing import Any

import keras

from trimtab.parity import budget
from trimtab.parity.budget import Cost, OutOfTime

_LEAST_CALLS, _TIMED_SHARE = 3, 0.05
_WITH_VALIDATION = 1.2
_PROGRESS_SECONDS, _LEAST_SECONDS = 1.0, 1e-3


class Pace(keras.callbacks.Callback):  # type: ignore[misc]
    def __init__(self, steps: int, patience: float, advance: Callable[[int, int], None]) -> None:
        """Make it before the model is built. Raises `OutOfTime` early on, if `steps` take over `patience` seconds."""
        super().__init__()
        self._steps, self._patience, self._advance = steps, patience, advance
        self._began = self._told = budget.now()
        self._done, self._in_epoch, self._first_steps, self._start = 0, 0, 0, 0.0
        self._step_seconds: list[float] = []
        self._is_decided = False

    @property
    def expected(self) -> Cost:
        """By the median call, since one that meets a new shape compiles again."""
        return Cost(self._start, _WITH_VALIDATION * self._steps * statistics.median(self._step_seconds))

    def measured(self, scale: float) -> Cost:
        """Once a fit with that share of the steps has ended."""
        timed = scale * max(1, self._done - self._first_steps) / max(1, self._done)
        return Cost(self._start, max(_LEAST_SECONDS, budget.now() - self._began - self._start) / timed)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._in_epoch = 0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._called = budget.now()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        ended, steps = budget.now(), max(1, min(self.model.steps_per_execution, self.params["steps"] - self._in_epoch))
        if not self._done:
            self._start, self._first_steps = ended - self._began, steps
        elif not self._is_decided:
            self._step_seconds.append((ended - self._called) / steps)
            if (
                len(self._step_seconds) >= _LEAST_CALLS
                and ended - self._began - self._start > _TIMED_SHARE * self._patience
            ):
                self._is_decided = True
                if self.expected.steps * (1 - self._done / self._steps) > self._patience:
                    raise OutOfTime
        self._done, self._in_epoch = self._done + steps, self._in_epoch + steps
        if ended - self._told > _PROGRESS_SECONDS:
            self._told = ended
            self._advance(min(self._done, self._steps), self._steps)
