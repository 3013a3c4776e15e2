"""How far a model has come. Every worker holds the same record, and a checkpoint stores it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args

from pydantic import BaseModel

from trimtab.training.numerics.faults import Fault, HealthWarning

Metrics = dict[str, float | None]
"""None stands for a value that is not finite, which JSON and MLflow cannot hold."""

Part = Literal["input", "graph", "averaging", "validation", "building"]


class Progress(BaseModel):
    identity: str
    family: str = ""
    """Equal for models that start from the same weights, and so can be blended."""
    status: Literal["training", "stopped early", "diverged"] = "training"
    message: str = ""
    fault: Fault | None = None
    warnings: list[HealthWarning] = []
    epoch: int = 0
    """Epochs that are done."""
    turn: int = 0
    """Shards of this epoch that a hopping model is done with."""
    step: int = 0
    """Batches done in this epoch on each shard; for a hopping model, on the present one."""
    rows: int = 0
    """Fed in this epoch, without those that replicas have seen since the last averaging."""
    loss_sum: float = 0.0
    seconds: float = 0.0
    seconds_in: dict[str, float] = {}
    """Of this epoch, by the parts of `Clock`."""
    start: Metrics = {}
    """An existing model's validation scores before its first step."""
    history: list[dict[str, Any]] = []
    best_epoch: int = 0
    """The epoch, from 1, whose weights are kept as the best; 0 for none."""
    late_count: int = 0
    """How many sets of weights the mean of the late weights holds."""
    callbacks: str = "[]"
    """The callbacks' state, as JSON text of its own, since it may hold infinity. It is a list with an entry for each
    callback, and one more with the layers' and weights' `trainable` flags if the callbacks have changed those."""
    xla: bool = False
    weights_sha256: str | None = None
    """Set where the checkpoint also has the weights to publish, because training may end here."""

    @property
    def position(self) -> tuple[int, int, int]:
        return self.epoch, self.turn, self.step

    @property
    def kept_epoch(self) -> int:
        """The epoch whose weights the model ends with."""
        return self.best_epoch or self.epoch

    def is_due(self, epochs: int) -> bool:
        return self.status == "training" and self.epoch < epochs

    def validation(self, epoch: int) -> Metrics:
        metrics: Metrics = self.history[epoch - 1]["validation"]
        return metrics


class Clock:
    """Apart from `Progress`, which a hopping model replaces whenever it comes back from another worker.

    Its parts do not overlap. Models that share a read each get an equal share of the wait for it.
    """

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(get_args(Part), 0.0)

    def add(self, part: Part, seconds: float) -> None:
        self._seconds[part] += seconds

    @contextmanager
    def timing(self, part: Part) -> Iterator[None]:
        """What is timed inside it counts for the inner part alone."""
        started, before = time.perf_counter(), sum(self._seconds.values())
        yield
        inner = sum(self._seconds.values()) - before
        self.add(part, max(0.0, time.perf_counter() - started - inner))

    def book(self, progress: Progress) -> None:
        """Moves what was measured to the record of the present epoch."""
        progress.seconds_in = {part: progress.seconds_in.get(part, 0.0) + more for part, more in self._seconds.items()}
        self._seconds = dict.fromkeys(self._seconds, 0.0)
