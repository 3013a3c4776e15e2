"""The record of why a model diverged. It needs no TensorFlow; `causes.py` explains each cause."""

from typing import Any, Literal

from pydantic import BaseModel

from trimtab.errors import InputError
from trimtab.store.location import Location

Kind = Literal["input", "layer_output", "loss", "gradient", "weight", "optimizer_state"]
Cause = Literal[
    "data",
    "initialisation",
    "learning_rate",
    "gradient_spike",
    "loss",
    "layer",
    "singular_gradient",
    "masked_branch",
    "precision",
    "optimizer",
    "xla",
    "random",
    "device",
    "averaging",
    "validation",
    "unknown",
]

ADVICE: dict[Cause, str] = {
    "data": "Correct or filter those rows in source.sql, and standardise a column whose values are large.",
    "initialisation": "Use a smaller initialisation, such as he_normal for ReLU layers, and try clipnorm in the "
    "optimizer.",
    "learning_rate": "Try a lower learning rate, a tenth at first; clipnorm in the optimizer may help too.",
    "gradient_spike": "Clip the gradients, as with global_clipnorm=1.0 in the optimizer, and look for outliers in "
    "those rows.",
    "loss": "Keep the loss's arguments in range: compute it from logits, clip before a logarithm or an exponential, "
    "and add an epsilon to a divisor.",
    "layer": "Keep that layer's arguments in range: clip before a logarithm, a root or an exponential, and add an "
    "epsilon to a divisor.",
    "singular_gradient": "A square root or a norm has no finite slope at 0: add an epsilon inside it, as in "
    "sqrt(x + 1e-12). Clipping cannot mend a NaN.",
    "masked_branch": "The gradient passes through both branches of a where: make the argument safe first, as in "
    "where(ok, f(where(ok, x, 1)), 0). Clipping cannot mend a NaN.",
    "precision": "Give that layer dtype='float32', or use mixed_bfloat16, which has the range of float32.",
    "optimizer": "Check the optimizer's settings (epsilon above 0, betas below 1), and any callback or constraint "
    "that changes its state or the weights.",
    "xla": "Set train.xla: false.",
    "random": "Look for a draw that the model cannot take, such as the logarithm of 0. Draw from a "
    "keras.random.SeedGenerator, and a fault can be replayed exactly. If it then stays away, run `trimtab doctor`.",
    "device": "That points at the device or its memory: run `trimtab doctor` on that worker's machine.",
    "averaging": "Try a lower learning rate, or a lower train.averaging.rate and momentum.",
    "validation": "Look for a division, logarithm or square root in the model.",
    "unknown": "Try a lower learning rate, or clipnorm in the optimizer.",
}

FAULTS_FOLDER = "faults"
_RECORD, _FORMAT = "fault.json", 1
_IDS_IN_A_MESSAGE = 3


class Fault(BaseModel):
    cause: Cause
    model: str
    finding: str
    """What was not finite, as a clause."""
    evidence: str = ""
    """Why this cause and no other, as sentences."""
    advice: str = ""
    kind: Kind | None = None
    name: str | None = None
    """Of the column, layer or variable."""
    nan_count: int | None = None
    infinite_count: int | None = None
    operation: str | None = None
    """The graph's operation that made the value from finite ones."""
    worker: int | None = None
    shard: int | None = None
    epoch: int | None = None
    step: int | None = None
    """On that shard and in that epoch, from 1. None where only the block is known."""
    row_ids: list[int] | None = None
    """The rows with the bad value, or else those of the batch."""
    reproduced: bool | None = None
    folder: str | None = None
    command: str | None = None

    def model_post_init(self, _: object) -> None:
        self.advice = self.advice or ADVICE[self.cause]

    @property
    def message(self) -> str:
        parts = {"worker": self.worker, "shard": self.shard, "epoch": self.epoch, "step": self.step}
        place = ", ".join(f"{word} {number}" for word, number in parts.items() if number is not None)
        ids = self.row_ids or []
        listed = ", ".join(map(str, ids[:_IDS_IN_A_MESSAGE])) + " and more" * (len(ids) > _IDS_IN_A_MESSAGE)
        rows = f" (row id{'s' * (len(ids) > 1)} {listed})" if ids else ""
        replay = f"To replay it: {self.command}" if self.command else ""
        sentences = [f"{place}{': ' * bool(place)}{self.finding}{rows}.", self.evidence, self.advice, replay]
        return " ".join(filter(None, sentences))


class HealthWarning(BaseModel):
    kind: Literal["dead_relu", "exploding_norm", "passing_fault"]
    epoch: int
    name: str
    """Of the layer, the weight or the model."""
    message: str


def write_record(folder: Location, fault: Fault, xla: bool) -> None:
    (folder / _RECORD).write_json({"format": _FORMAT, "xla": xla, "fault": fault.model_dump(mode="json")})


def read_record(folder: Location) -> tuple[Fault, bool]:
    """A saved fault, and whether the model trained with XLA."""
    file = folder / _RECORD
    try:
        stored: Any = file.read_json() if file.exists() else None
        if stored["format"] != _FORMAT:
            raise InputError(f"{file} has another format than {_FORMAT}, which this release reads. Upgrade Trimtab.")
        return Fault.model_validate(stored["fault"]), bool(stored["xla"])
    except (TypeError, KeyError, ValueError):
        raise InputError(
            f"{file} is missing or damaged. Give the folder that the diverged model's message names: "
            f"train/ATTEMPT/{FAULTS_FOLDER}/MODEL in the run's folder."
        ) from None
