"""How far a model has come. Every worker holds the same record, and a checkpoint stores it."""

from typing import Any, Literal

from pydantic import BaseModel

from trimtab.training.numerics.faults import Fault, HealthWarning

Metrics = dict[str, float | None]
"""None stands for a value that is not finite, which JSON and MLflow cannot hold."""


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
    history: list[dict[str, Any]] = []
    best_epoch: int = 0
    """The epoch, from 1, whose weights are kept as the best; 0 for none."""
    late_count: int = 0
    callbacks: str = "[]"
    """The callbacks' state, as JSON text of its own, since it may hold infinity."""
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
