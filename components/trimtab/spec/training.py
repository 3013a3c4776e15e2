"""Settings that decide how models are trained and blended."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from trimtab.spec.section import Section


class Averaging(Section):
    """How replicas' weights are merged. Each key changes one part of the [default rule](training.md#averaging)."""

    steps: PositiveInt | Literal["auto", "epoch"] = "auto"
    """Batches that each shard trains on in a round. An epoch's end also ends one."""
    rate: PositiveFloat | Literal["auto"] = "auto"
    """The outer optimizer's learning rate. One shard always uses 1."""
    momentum: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] = "auto"
    """The outer optimizer's Nesterov momentum. One shard always uses 0."""
    step_scale: PositiveFloat | Literal["auto"] = "auto"
    """Multiplies each step of a replica's optimizer. `auto` is 1 under plain averaging: `rate: 1` and `momentum: 0`."""
    smoothed_rounds: NonNegativeInt | Literal["auto"] = "auto"
    """An epoch's result is the replicas' mean over this many last rounds. `auto` is 0 under plain averaging."""
    inner_momentum: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"
    """The most momentum that a replica's own optimizer keeps. With 1, it stays as compiled."""
    overlap: bool = False
    """With `true`, workers exchange a round's changes while they train on the first half of the next."""
    bits: Literal[32, 16] = 32
    """With 16, workers exchange the replicas' changes as bfloat16, which halves the traffic."""


class EarlyStopping(Section):
    """Ends a model's training once its deciding `metric` stops improving on the validation rows."""

    patience: PositiveInt = 3
    """Validations in a row with no improvement."""
    min_delta: float = Field(default=0.0, ge=0)
    """The least change of the metric that counts as an improvement."""


class Halving(Section):
    """Successive halving: only the best models go on after `first_epochs`, and after each `factor` times as many."""

    first_epochs: PositiveInt = 1
    """Epochs that every model gets."""
    factor: int = Field(default=3, ge=2)
    """One in this many goes on."""

    def rungs(self, epochs: int) -> list[int]:
        """The epochs after which models are compared."""
        rungs = (self.first_epochs * self.factor**power for power in range(epochs.bit_length()))
        return [rung for rung in rungs if rung < epochs]


class LateWeights(Section):
    """A running average of each model's late weights, which becomes the candidate `NAME-late`."""

    from_epoch: PositiveInt
    """The weights after every round, or every shard of a hop, count from this epoch on."""


class Wave(Section):
    """How many models a worker holds at once. It changes memory and speed, and no result."""

    models: PositiveInt = 8
    """The most models in a wave. Under `hop`, at least one for each worker."""
    bytes: PositiveInt | None = None
    """The most that their weights and state may take. Default: half of a worker's memory."""


class Train(Section):
    """The training loop."""

    strategy: Literal["auto", "average", "hop", "sync"] = "auto"
    """How workers share a model: by averaging weights, hopping, or summing gradients. `auto` [plans](training.md)."""
    epochs: PositiveInt = 5
    """Passes over every training row. For `tabular`, [a rule](tabular.md#epochs-and-batch-size) gives the default."""
    batch_size: PositiveInt = 64
    """Rows in a batch, on each shard. For `tabular`, the same rule gives the default."""
    split_batch: bool = False
    """Under `sync`: `batch_size` counts a step's rows on all shards together, as it would in one process."""
    workers: PositiveInt = 1
    """Worker processes, of which `auto` may take fewer. Each has one device and serves one or more shards."""
    device: Literal["cpu", "gpu"] = "cpu"
    """`gpu` gives each worker one GPU, and stops the run if there are too few."""
    gpu_memory_mb: PositiveInt | None = None
    """A fixed amount of its GPU's memory for each worker. Default: it takes more as it needs it."""
    shuffle: bool = True
    """Shuffles each shard anew every epoch."""
    reader: Literal["arrow", "petastorm"] = "arrow"
    """What reads the training split: Trimtab, or the Petastorm library."""
    xla: bool | Literal["auto"] = "auto"
    """`auto` compiles with XLA where [a rule](training.md#compiling) expects that to pay."""
    keep: Literal["best", "last"] = "best"
    """The epoch whose weights a model ends with. The best is by the deciding `metric` on the validation rows."""
    validate_every: PositiveInt = 1
    """Validates after every this many epochs, and always after the last."""
    checkpoint_seconds: PositiveFloat = 300
    """Time between checkpoints within an epoch. Each epoch's end has one too."""
    restarts: NonNegativeInt = 3
    """How often the workers start again, from the last checkpoint, after one has died or frozen."""
    frozen_seconds: float = Field(default=60, ge=5)
    """A worker that gives no sign of life for this long is frozen."""
    stalled_seconds: float = Field(default=1800, ge=5)
    """Workers that live, but of which none finishes a block of batches for this long, are stalled and start again."""
    averaging: Averaging = Averaging()
    early_stopping: EarlyStopping | None = None
    halving: Halving | None = None
    late_weights: LateWeights | None = None
    wave: Wave = Wave()

    def replicas(self, shards: int) -> int:
        """How many copies of a model train at once."""
        return 1 if self.strategy in ("hop", "sync") else shards

    def shard_batch(self, batch_size: int, shards: int) -> int:
        """The rows that a step takes from one shard."""
        return math.ceil(batch_size / shards) if self.strategy == "sync" and self.split_batch else batch_size

    def epoch_steps(self, shard_rows: Sequence[int], batch_size: int) -> int:
        """The steps that the first replica's optimizer counts in an epoch, on all the shards that it visits."""
        size = self.shard_batch(batch_size, len(shard_rows))
        return sum(math.ceil(rows / size) for rows in (shard_rows if self.strategy == "hop" else shard_rows[:1]))


class Blend(Section):
    """Averages of weights that join the trained models as candidates."""

    soups: list[Literal["greedy", "uniform"]] = ["greedy"]
    """The soups to try on each family of models that started from the same weights."""
    batch_norm_rows: PositiveInt = 20_000
    """Training rows on which a blend's BatchNorm statistics are estimated again."""
