"""Finds the model that a run starts from, and keeps its weights in the run, since an alias may move."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from trimtab.errors import InputError, TrimtabError, suggest
from trimtab.models.locating import MLFLOW_SCHEMES, model_folder
from trimtab.runs.context import StepContext
from trimtab.runs.run_folder import MANIFEST_FILE, run_location
from trimtab.serving import Encoding
from trimtab.spec.graph import CHECKED_FOLDER, MODEL_FOLDER
from trimtab.spec.pipeline import Pipeline
from trimtab.store.assets import find_assets
from trimtab.store.location import Location

WEIGHTS_FILE = "warm_start.npz"
"""In materialize's folder."""
_FOR_A_FIRST_RUN = "For a first run, pass --set warm_start=null."


def fetch_warm_start(context: StepContext) -> Encoding | None:
    """Copies the earlier weights into materialize's folder, and returns the encoding that they go with."""
    wanted = context.pipeline.warm_start
    if not wanted or wanted.file:
        return None
    with _model_folder(context, wanted.model, wanted.run) as folder:
        # A refitted model has trained on rows that this run holds out, and keeps the one from before that.
        folder = folder / CHECKED_FOLDER if (folder / CHECKED_FOLDER).exists() else folder
        description = _description(folder, wanted.model or str(folder))
        (context.output / WEIGHTS_FILE).write_bytes((folder / "data/network/weights.npz").read_bytes())
    context.say(f"Starting from the weights and the encoding of {wanted.model or f'run {wanted.run}'}")
    return Encoding.from_json(description["encoding"])


def takes_earlier_weights(pipeline: Pipeline) -> list[str]:
    """The names of the models that start from `WEIGHTS_FILE`. A Keras file's weights travel with the builder."""
    is_warm = pipeline.warm_start and not pipeline.warm_start.file
    return [name for model in pipeline.models if is_warm and model.warm_start for name in model.names()]


def check_warm_start(pipeline: Pipeline) -> None:
    """Checks a model that is named by a path. A run id or an MLflow URI needs the store, which only a run is given."""
    model = pipeline.warm_start.model if pipeline.warm_start else None
    if model and pipeline.warm_start and pipeline.warm_start.file:
        find_assets(pipeline, "warm_start", model)
    elif model and not model.startswith(MLFLOW_SCHEMES):
        folder = Location.of(pipeline.resolve_source(model))
        if not folder.exists():
            raise InputError(f"warm_start: {folder} does not exist. Name a model folder. {_FOR_A_FIRST_RUN}")
        _description(folder, model)


def _description(folder: Location, name: str) -> Any:
    if folder.info().is_file or not (description := (folder / "data/network/model.json").read_json()):
        raise InputError(
            f"warm_start: {name} is no model that Trimtab made, so it has no encoding. Name a folder with an MLmodel "
            "file that a run wrote, models:/NAME@champion, or a file that ends in .keras or .h5."
        )
    return description


@contextmanager
def _model_folder(context: StepContext, model: str | None, run_id: str | None) -> Iterator[Location]:
    if model is None:
        yield _best_of_run(context, run_id or "")
        return
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(model_folder(model, context.pipeline, context.run.store, _FOR_A_FIRST_RUN))
        except TrimtabError as error:
            raise type(error)(f"warm_start: {error}") from None
        yield folder


def _best_of_run(context: StepContext, run_id: str) -> Location:
    run = run_location(context.run.store, context.pipeline.name, run_id)
    if run == context.run.location:
        raise InputError("warm_start.run is this run's own id. To train it further, raise train.epochs instead.")
    if not run.exists():
        raise InputError(f"warm_start.run: there is no run '{run_id}'. {suggest(run_id, run.parent.children())}")
    for attempt in reversed((run / "blend").children()):
        if ((run / "blend" / attempt / MANIFEST_FILE).read_json() or {}).get("exit_status") == 0:
            return run / "blend" / attempt / MODEL_FOLDER
    raise InputError(f"warm_start.run: run '{run_id}' has not chosen a best model. Finish it, or name another run.")
