"""The part of `trimtab check` that needs TensorFlow: it builds each model, and traces its step, as a worker would."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trimtab.runs.context import Outcome
from trimtab.serving import Encoding
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.spec.models import Model, ModelPlan
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location
from trimtab.store.model_code import find_model, models_of
from trimtab.training.devices import memory
from trimtab.training.devices.choice import use_available_device
from trimtab.training.job import Job
from trimtab.training.trainee import Trainee

_MOST_POINTS = 8
_STEPS_PER_EPOCH = 100


def run(request: tuple[Pipeline, dict[str, Any]]) -> Outcome:
    use_available_device("cpu")
    return Outcome({"built": build_models(request[0], Encoding.from_json(request[1]))})


def build_models(pipeline: Pipeline, encoding: Encoding) -> list[list[Any]]:
    """For each model that was built: its name, its count of weights, and how many of those train at first."""
    settings, built = pipeline.train, []
    job = Job(datasets="", encoding=encoding, recipes=[], settings=settings, shards=1, workers=1, seed=pipeline.seed)
    job = job.model_copy(update={"metric": pipeline.metric, "threshold": pipeline.threshold})
    for model in models_of(pipeline):
        code = find_model(pipeline, model)
        with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
            code.save(Location.of(scratch))
            for plan in _telling_points(model, pipeline.seed):
                size = plan.batch_size or settings.batch_size
                recipe = code.recipe(plan, pipeline.seed, _STEPS_PER_EPOCH, size, settings.epochs)
                layout = Trainee(recipe, job, [0], Path(scratch, CODE_FOLDER)).trainer.layout
                built.append([plan.name, layout.size, layout.trained_size])
                memory.release()
    return built


def _telling_points(model: Model, seed: int) -> Iterator[ModelPlan]:
    """The first point of a search, and a few more: each with a value that is new, and is not just another rate."""
    seen, count = set[tuple[str, str]](), 0
    for plan in model.plans(seed):
        values = {(key, repr(value)) for key, value in plan.params.items() if type(value) is not float}
        if not count or (count < _MOST_POINTS and {one for one in values if one[0] != "batch_size"} - seen):
            seen, count = seen | values, count + 1
            yield plan
