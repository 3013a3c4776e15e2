"""`trimtab parity`: materialises a pipeline's data, or reuses that, and judges a user's model or loader on it.

It is here, and not in `parity/`, because it must first run the data steps.
"""

import importlib.util
import os
import re
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from trimtab.dataset.readers import worker_python
from trimtab.errors import EXIT_PASSED, EXIT_REJECTED, InputError, error_for, suggest
from trimtab.models.locating import MLFLOW_SCHEMES
from trimtab.parity.request import Request
from trimtab.preflight.checks import check_builders, find_function
from trimtab.preflight.machine import check_installed
from trimtab.process import isolation
from trimtab.process.isolation import call_as_step
from trimtab.runners.local import run_step
from trimtab.runs.context import StepContext
from trimtab.runs.results import Verdict
from trimtab.runs.run_folder import RunFolder, new_run_id
from trimtab.runs.summary import current_manifests, summarise
from trimtab.serving.builtin import BUILT_IN
from trimtab.spec.graph import step_named
from trimtab.spec.loading import load_pipeline
from trimtab.spec.models import Model
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location

_STEPS = ("materialize", "shard", "scan-data")


def check_parity(
    file: str | os.PathLike[str] | Pipeline,
    model: str | os.PathLike[str] | None = None,
    loader: str | None = None,
    against: str | None = None,
    store: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    run_id: str | None = None,
    as_of: datetime | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Returns what `trimtab parity --json` prints, whether the check passed or not.

    Raises `InputError` where the command would exit with 2, and `StepFailed` where it would exit with 1.
    """
    pipeline = file if isinstance(file, Pipeline) else load_pipeline(file, overrides)
    if bool(model) == bool(loader):
        raise InputError("Give either --model URI or --loader FILE.py:FUNCTION.")
    if pipeline.labels:
        raise InputError(
            "A model or a loader from elsewhere is checked for one label at a time, and the pipeline has labels. "
            "Pass --set labels=null --set label=NAME --set task=TASK, and exclude the other labels."
        )
    if against in BUILT_IN and "models" not in pipeline.model_fields_set:
        pipeline = pipeline.model_copy(update={"models": [Model(name=against, build=against)]})
    plans = [plan.name for plan in pipeline.model_plans()]
    if against is not None and against not in plans:
        raise InputError(f"--against: the pipeline has no model '{against}'. {suggest(against, plans)}")
    uri = _found_model(pipeline, os.fspath(model)) if model else None
    function = _found_loader(pipeline, loader) if loader else None
    check_builders(pipeline)
    check_installed("tensorflow")
    location = Location.of(store or pipeline.default_store)
    run = RunFolder.open(pipeline, location, new_run_id() if run_id is None else run_id, as_of)
    # An image without Spark may lack the source's secrets too, so it takes the datasets as they are.
    is_given = run.current("materialize") and not importlib.util.find_spec("pyspark")
    for name in _STEPS[1:] if is_given else _STEPS:
        status, message = run_step(run, step_named(name))
        if status not in (EXIT_PASSED, EXIT_REJECTED):
            raise error_for(status, message)
    manifests = {name: manifest for name, manifest in current_manifests(run).items() if name in _STEPS}
    summary, verdict, started = summarise(run, manifests), manifests["scan-data"].verdict, time.monotonic()
    if not (verdict and verdict.passed is False):
        context = StepContext(run, run.location, manifests, isolation.say, isolation.advance)
        verdict = _judged(Request(context, against, uri, function, trust))
        summary["seconds"]["parity"] = round(time.monotonic() - started, 2)
    about = {key: summary[key] for key in ("name", "run_id", "as_of", "folder", "dataset", "seconds")}
    return verdict.as_result(about)


def _judged(request: Request) -> Verdict:
    pipeline = request.context.pipeline
    python = worker_python("petastorm") if request.loader and _needs_petastorm(*request.loader) else None
    verdict = call_as_step("parity", "trimtab.parity.alone", request, pipeline, python).verdict
    assert verdict
    return verdict


def _found_model(pipeline: Pipeline, uri: str) -> str:
    if uri.startswith(MLFLOW_SCHEMES):
        return uri
    places = [Location.of(uri), *([] if uri.startswith("file:") else [Location.of(pipeline.resolve(uri))])]
    if not (place := next((place for place in places if place.exists()), None)):
        raise InputError(
            f"--model: {places[0]} does not exist. Give a .keras file, an MLflow model's folder, or a URI such as "
            "models:/NAME/1."
        )
    return place.uri


def _found_loader(pipeline: Pipeline, loader: str) -> tuple[str, Path]:
    place, _, function = loader.rpartition(":")
    if not place or not function.isidentifier():
        raise InputError(f"--loader: '{loader}' names no function. Write it as loader.py:batches.")
    if not place.endswith(".py"):
        return loader, pipeline.folder
    files = Path(place).expanduser().absolute(), Path(pipeline.resolve(place))
    if not (file := next((file for file in files if file.is_file()), None)):
        raise InputError(f"--loader: {place} is neither in the working folder nor beside the pipeline file.")
    find_function(file, function, "--loader")
    return f"{file.name}:{function}", file.parent


def _needs_petastorm(reference: str, folder: Path) -> bool:
    file = folder / reference.rpartition(":")[0]
    return file.is_file() and bool(re.search(rb"^\s*(from|import) petastorm\b", file.read_bytes(), re.MULTILINE))
