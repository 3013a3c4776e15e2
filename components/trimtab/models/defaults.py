"""The settings whose defaults depend on the data. docs/tabular.md gives the rules."""

import math

from trimtab.models import warm_start
from trimtab.runs.context import StepContext
from trimtab.runs.run_folder import ATTEMPT, JOB_FILE
from trimtab.serving.recipe import load_weights
from trimtab.spec.models import Model
from trimtab.spec.pipeline import Pipeline
from trimtab.store.model_code import models_of

_STEPS, _LEAST_EPOCHS, _MOST_EPOCHS = 2500, 3, 40
_LEAST_BATCH_SIZE, _MOST_BATCH_SIZE = 16, 1024
_MANY_FEATURES = 500


def with_defaults(context: StepContext) -> Pipeline:
    """The pipeline with the models and `train` settings that this run uses. It needs the shard step's result."""
    pipeline, shard_rows = context.pipeline, context.sharded["shard_rows"]
    models, train, rows = models_of(pipeline), pipeline.train, sum(shard_rows)
    if "models" not in pipeline.model_fields_set and not models[0].file:
        models = [Model(name=(build := _default_builder(context)), build=build)]
    # Models share their epochs, and adding `tabular` to a list must not change how the others train.
    if all(model.build == "tabular" for model in models):
        replicas = train.replicas(len(shard_rows))
        chosen = {
            "epochs": epochs_for(rows, len(context.encoding().features)),
            "batch_size": batch_size_for(rows / replicas),
        }
        train = train.model_copy(update={key: chosen[key] for key in chosen.keys() - train.model_fields_set})
    return pipeline.model_copy(update={"models": [_told_rows(model, rows) for model in models], "train": train})


def batch_size_for(rows: float) -> int:
    """The power of two that is nearest to 1.5 times the root of a shard's rows, within bounds."""
    return min(_MOST_BATCH_SIZE, max(_LEAST_BATCH_SIZE, 1 << round(math.log2(1.5 * math.sqrt(rows)))))


def epochs_for(rows: int, features: int) -> int:
    """As many as give one shard a set number of steps, within bounds. A wide table costs more, and gets fewer."""
    epochs = min(_MOST_EPOCHS, _STEPS * batch_size_for(rows) / rows)
    return max(_LEAST_EPOCHS, round(epochs * min(1, _MANY_FEATURES / features)))


def _default_builder(context: StepContext) -> str:
    if not all(feature.is_scalar for feature in context.encoding().features):
        return "mlp"
    if context.pipeline.warm_start:
        # Of the two, only `tabular` has weights with three axes on a table.
        weights = load_weights((context.folder("materialize") / warm_start.WEIGHTS_FILE).read_bytes())
        return "tabular" if any(array.ndim == 3 for array in weights) else "mlp"
    return _first_trained(context) or "tabular"


def _first_trained(context: StepContext) -> str | None:
    """The default model that this run id began with. It stays, so that its checkpoints are of use."""
    attempts = context.run.location / "train"
    for attempt in sorted(filter(ATTEMPT.fullmatch, attempts.children())):
        match (attempts / attempt / JOB_FILE).read_json():
            case {"recipes": [{"name": "mlp", "build": "mlp", "params": params}]} if not params:
                return "mlp"
            case {"recipes": [{"name": "tabular", "build": "tabular"}]}:
                return "tabular"
    return None


def _told_rows(model: Model, rows: int) -> Model:
    if model.build != "tabular" or "rows" in model.argument_names():
        return model
    return model.model_copy(update={"params": {**model.params, "rows": rows}})
