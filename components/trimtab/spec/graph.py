"""The steps, what each depends on and what it makes. Every runner derives its graph from this one."""

from dataclasses import dataclass
from typing import Literal

from trimtab.errors import InputError, suggest

DATASETS_FOLDER, MODEL_FOLDER, PLAN_FILE = "dataset", "model", "plan.json"
REFIT_FOLDER, CHECKED_FOLDER = "refit", "checked"
"""A refitted model, beside `MODEL_FOLDER`; and inside it, a copy of the model that it was made from."""


@dataclass(frozen=True)
class Product:
    """What a step makes, as an orchestrator shows it."""

    name: str
    type: Literal["Dataset", "Model", "Artifact"]
    place: str | None
    """The file or folder that it holds, inside the step's attempt."""
    is_bulky: bool = False
    """A Kubeflow component then has `copy_files`."""


@dataclass(frozen=True)
class Step:
    name: str
    description: str
    after: tuple[str, ...]
    needs: Literal["spark", "tensorflow", "light"]
    """Its image."""
    settings: tuple[str, ...] = ()
    """Keys of the pipeline file whose change makes this step's result stale."""
    takes: tuple[str, ...] = ()
    """Names of other steps' products. In Kubeflow they also say which run this is."""
    product: Product | None = None
    has_report: bool = False
    always: bool = False
    """Runs however the steps before it ended."""
    follows_device: bool = False
    """On a cluster whose workers have GPUs, it hands its work to a pod like theirs."""


_DATA = ("seed", "source", "spark", "label", "task", "label_scale", "features", "exclude", "missing", "split")
_LABELLING = ("labels", "label_kind", "label_length", "sample_weight", "class_weight", "ranking")

STEPS = (
    Step(
        "materialize",
        "Reads the source with Spark, and writes train, validation and test as Petastorm datasets.",
        after=(),
        needs="spark",
        settings=(*_DATA, *_LABELLING, "materialize", "warm_start", "baseline"),
        product=Product("dataset", "Dataset", DATASETS_FOLDER, is_bulky=True),
    ),
    Step(
        "shard",
        "Cuts the training split into shards that differ by at most one row.",
        after=("materialize",),
        needs="light",
        settings=("shards", "shard"),
        takes=("dataset",),
        product=Product("plan", "Artifact", PLAN_FILE),
    ),
    Step(
        "scan-data",
        "Rejects NaN, infinity, nulls and labels out of range.",
        after=("shard",),
        needs="light",
        takes=("dataset", "plan"),
        has_report=True,
    ),
    Step(
        "train",
        "Starts the workers, which train every model. Place it after scan-data.",
        after=("scan-data",),
        needs="light",
        settings=("models", "train", "metric", "threshold"),
        takes=("dataset", "plan"),
        product=Product("candidates", "Model", "weights", is_bulky=True),
    ),
    Step(
        "blend",
        "Averages weights across models, and writes the best candidate as an MLflow model.",
        after=("train",),
        needs="tensorflow",
        settings=("blend", "refit"),
        takes=("candidates",),
        product=Product("model", "Model", MODEL_FOLDER),
        follows_device=True,
    ),
    Step(
        "scan-model",
        "Loads the model, and checks its weights, outputs and gradients.",
        after=("blend",),
        needs="tensorflow",
        takes=("model",),
        has_report=True,
    ),
    Step(
        "parity",
        "Compares the model with one that is trained in memory.",
        after=("blend",),
        needs="tensorflow",
        settings=("parity",),
        takes=("model",),
        has_report=True,
        follows_device=True,
    ),
    Step(
        "compare",
        "Scores the model and the registry's current one on the same raw rows.",
        after=("blend",),
        needs="tensorflow",
        settings=("compare", "promote", "tracking"),
        takes=("model",),
        has_report=True,
        follows_device=True,
    ),
    Step(
        "publish",
        "Closes the MLflow run, registers the model if the run passed, and exits with the run's status.",
        after=("scan-model", "parity", "compare"),
        needs="light",
        settings=("promote", "tracking"),
        product=Product("registered", "Model", None),
        has_report=True,
        always=True,
    ),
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
