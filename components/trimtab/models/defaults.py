"""The settings whose defaults depend on the data. docs/tabular.md gives the rules.

The chosen values are stored in the train step's job, so parity, a resumed run and MLflow see what was used.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from trimtab.models import warm_start
from trimtab.runs.context import StepContext
from trimtab.runs.run_folder import ATTEMPT, JOB_FILE
from trimtab.serving.recipe import load_weights
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.spec.models import Model
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.training import Averaging, Train
from trimtab.store.model_code import models_of
from trimtab.training.plan import Plan, Work, plan_for

_STEPS, _LEAST_EPOCHS, _MOST_EPOCHS = 2500, 3, 40
_LEAST_BATCH_SIZE, _MOST_BATCH_SIZE = 16, 1024
_MANY_FEATURES = 500


def with_defaults(context: StepContext) -> Pipeline:
    """The pipeline with the models and `train` settings that this run uses. It needs the shard step's result."""
    return planned(context)[0]


def planned(context: StepContext) -> tuple[Pipeline, Plan | None]:
    """What `with_defaults` gives, and the plan for `strategy: auto`, which is yet to be applied to it."""
    pipeline, shard_rows = context.pipeline, context.sharded["shard_rows"]
    models, rows, shards = models_of(pipeline), sum(shard_rows), len(shard_rows)
    if "models" not in pipeline.model_fields_set and not models[0].file:
        models = [Model(name=(build := _default_builder(context)), build=build)]

    def train_for(replicas: int) -> Train:
        # Models share their epochs, and adding `tabular` to a list must not change how the others train.
        if not all(model.build == "tabular" for model in models):
            return pipeline.train
        epochs, given = epochs_for(rows, len(context.encoding().features)), pipeline.train.model_fields_set
        chosen = {"epochs": epochs, "batch_size": batch_size_for(rows / replicas)}
        return pipeline.train.model_copy(update={key: chosen[key] for key in chosen.keys() - given})

    plan, replicas = None, pipeline.train.replicas(shards)
    if pipeline.train.strategy == "auto":
        alone = train_for(1)
        plan = _earlier_plan(context, shards) or plan_for(alone, shards, _work(context, models, alone, rows))
        replicas = plan.applied(alone).replicas(plan.shards)
    changes = {"models": [_told_rows(model, rows) for model in models], "train": train_for(replicas)}
    return pipeline.model_copy(update=changes), plan


def _work(context: StepContext, models: Sequence[Model], train: Train, rows: int) -> Work:
    sizes = [size for model in models for size in model.batch_sizes() or [train.batch_size]]
    row_bytes = sum(column.block_bytes for column in context.encoding().columns)
    return Work(rows, row_bytes, sum(model.at_once() for model in models), sizes, all(one.assets for one in models))


def _earlier_plan(context: StepContext, shards: int) -> Plan | None:
    """On the same data and shards a run id keeps its plan, so that its checkpoints are of use."""
    datasets = f"materialize/{context.before['materialize'].attempt}/{DATASETS_FOLDER}"
    for job in (job for job in _earlier_jobs(context) if job.get("datasets") == datasets):
        plan, rules = job.get("plan"), (context.pipeline.train.averaging, Averaging(**job["settings"]["averaging"]))
        if plan and plan["allowed"] == shards and rules[0] == rules[1]:
            return Plan.model_validate(job["plan"])
        if "plan" not in job and (job["settings"]["strategy"], job["shards"]) == ("average", shards):
            return Plan(strategy="average", shards=shards, allowed=shards, reason="this run id began so")
    return None


def _earlier_jobs(context: StepContext) -> Iterator[dict[str, Any]]:
    attempts = context.run.location / "train"
    files = (attempts / attempt / JOB_FILE for attempt in sorted(filter(ATTEMPT.fullmatch, attempts.children())))
    return filter(None, (file.read_json() for file in files))


def batch_size_for(rows: float) -> int:
    """The power of two that is nearest to 1.5 times the root of a shard's rows, within bounds."""
    return min(_MOST_BATCH_SIZE, max(_LEAST_BATCH_SIZE, 1 << round(math.log2(1.5 * math.sqrt(rows)))))


def epochs_for(rows: int, features: int) -> int:
    """As many as give one shard a set number of steps, within bounds. A wide table costs more, and gets fewer."""
    epochs = min(_MOST_EPOCHS, _STEPS * batch_size_for(rows) / rows)
    return max(_LEAST_EPOCHS, round(epochs * min(1, _MANY_FEATURES / features)))


def _default_builder(context: StepContext) -> str:
    """`tabular` for a table, else `mlp`. With a warm start, it is the one of them that those weights belong to."""
    if not all(feature.is_scalar for feature in context.encoding().features):
        return "mlp"
    if context.pipeline.warm_start:
        # Of the two, only `tabular` has weights with three axes on a table.
        weights = load_weights((context.folder("materialize") / warm_start.WEIGHTS_FILE).read_bytes())
        return "tabular" if any(array.ndim == 3 for array in weights) else "mlp"
    return _first_trained(context) or "tabular"


def _first_trained(context: StepContext) -> str | None:
    """The default model that this run id began with. It stays, so that its checkpoints are of use."""
    for job in _earlier_jobs(context):
        match job:
            case {"recipes": [{"name": "mlp", "build": "mlp", "params": params}]} if not params:
                return "mlp"
            case {"recipes": [{"name": "tabular", "build": "tabular"}]}:
                return "tabular"
    return None


def _told_rows(model: Model, rows: int) -> Model:
    if model.build != "tabular" or "rows" in model.argument_names():
        return model
    return model.model_copy(update={"params": {**model.params, "rows": rows}})
