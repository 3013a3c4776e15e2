"""The steps and what each depends on. Every runner derives its graph from this one."""

from dataclasses import dataclass
from typing import Literal

from trimtab.errors import InputError, suggest


@dataclass(frozen=True)
class Step:
    name: str
    after: tuple[str, ...]
    needs: Literal["spark", "tensorflow", "light"]
    settings: tuple[str, ...] = ()
    """Keys of the pipeline file whose change makes this step's result stale."""
    always: bool = False
    """Runs however the steps before it ended."""
    optional: bool = False
    """A run is whole without it, as those of earlier releases are."""


_DATA = ("seed", "source", "spark", "label", "task", "label_scale", "features", "exclude", "missing", "split")
_LABELLING = ("label_kind", "label_length", "sample_weight", "class_weight")

STEPS = (
    Step("materialize", (), "spark", (*_DATA, *_LABELLING, "materialize", "warm_start", "baseline")),
    Step("shard", ("materialize",), "light", ("shards", "shard")),
    Step("scan-data", ("shard",), "light"),
    Step("train", ("scan-data",), "light", ("models", "train", "metric", "threshold")),
    Step("blend", ("train",), "tensorflow", ("blend",)),
    Step("scan-model", ("blend",), "tensorflow"),
    Step("parity", ("blend",), "tensorflow", ("parity",)),
    Step("compare", ("blend",), "tensorflow", ("compare", "promote", "tracking"), optional=True),
    Step("publish", ("scan-model", "parity", "compare"), "light", ("promote", "tracking"), always=True),
)


def step_named(name: str) -> Step:
    for step in STEPS:
        if step.name == name:
            return step
    raise InputError(f"There is no step '{name}'. {suggest(name, (step.name for step in STEPS))}")


def stages() -> list[list[Step]]:
    """The steps in groups. Those of one group do not depend on each other."""
    depth: dict[str, int] = {}
    for step in STEPS:
        depth[step.name] = max((depth[name] + 1 for name in step.after), default=0)
    return [[step for step in STEPS if depth[step.name] == level] for level in range(max(depth.values()) + 1)]
