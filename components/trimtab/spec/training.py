"""Settings that decide what is trained, and how."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, PositiveInt, model_validator

from trimtab.spec.section import Name, Section


@dataclass(frozen=True)
class ModelPlan:
    """One model to train: an entry of `models` at one point of its grid."""

    name: str
    build: str
    params: dict[str, Any]


class Model(Section):
    """A model, or a grid of them."""

    name: Name
    """Its name in the summary and in MLflow. The points of a grid are `NAME-1`, `NAME-2` and so on."""
    build: str = "mlp"
    """`linear`, `mlp`, `cnn`, `models.py:function` or `package.module:function`."""
    params: dict[str, JsonValue] = {}
    """Keyword arguments for the builder."""
    grid: dict[str, Annotated[list[JsonValue], Field(min_length=1)]] = {}
    """Lists of values for the builder's arguments. Every combination is trained."""

    @model_validator(mode="after")
    def _arguments_are_given_once(self) -> Self:
        if both := sorted(self.params.keys() & self.grid.keys()):
            raise ValueError(f"'{both[0]}' is in both params and grid. Keep one")
        return self

    def plans(self, seed: int = 0) -> Iterator[ModelPlan]:
        for number, values in enumerate(itertools.product(*self.grid.values()), start=1):
            name = f"{self.name}-{number}" if self.grid else self.name
            yield ModelPlan(name, self.build, {**self.params, **dict(zip(self.grid, values, strict=True))})


class Averaging(Section):
    """How replicas' weights are merged. One shard always uses rate 1 and momentum 0, which is plain training."""

    steps: PositiveInt = 50
    """Batches that each shard trains on in a round. An epoch's end also ends a round."""
    rate: float = Field(default=0.7, gt=0)
    """The outer optimizer's learning rate."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """The outer optimizer's Nesterov momentum."""


class Train(Section):
    """The training loop."""

    strategy: Literal["average"] = "average"
    """`average` trains a replica on each shard and averages their weights every round."""
    epochs: PositiveInt = 5
    """Passes over the training split. An epoch is every row exactly once."""
    batch_size: PositiveInt = 64
    """Rows in a batch, on each shard."""
    workers: PositiveInt = 1
    """Worker processes. Each has one device and serves one or more shards."""
    device: Literal["cpu", "gpu"] = "cpu"
    """`gpu` gives each worker one GPU, and stops the run if there are too few."""
    shuffle: bool = True
    """Shuffles each shard anew every epoch."""
    reader: Literal["arrow"] = "arrow"
    """What reads the dataset."""
    xla: bool | Literal["auto"] = "auto"
    """`auto` compiles with XLA what it can; on a CPU, not convolutions, nor for under 200 batches a shard."""
    averaging: Averaging = Averaging()


class Blend(Section):
    """Averages of weights that join the trained models as candidates."""


class Parity(Section):
    """The check of the best model against plain in-memory `fit`."""

    enabled: bool = True
    """`false` skips the check."""
    min_share: float = Field(default=0.97, gt=0, le=1)
    """Rejects the run below this share of the in-memory gain, less the measured noise."""
    max_rows: PositiveInt = 500_000
    """The most rows of a split that the reference holds in memory. Above it, a uniform sample is used."""
    max_bytes: PositiveInt = 1_000_000_000
    """The same limit, in bytes of decoded rows."""
