"""Finds the model that a run starts from, and keeps its weights in the run, since an alias may move."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from trimtab.errors import InputError, TrimtabError, suggest
from trimtab.serving.encoder import Encoding
from trimtab.steps.context import StepContext
from trimtab.store.location import Location
from trimtab.store.run_folder import MANIFEST_FILE, run_location
from trimtab.store.summary import MODEL_FOLDER
from trimtab.tracking.downloads import model_folder

WEIGHTS_FILE = "warm_start.npz"
"""In materialize's folder."""
_FOR_A_FIRST_RUN = "For a first run, pass --set warm_start=null."


def fetch_warm_start(context: StepContext) -> Encoding | None:
    """For the materialize step. Returns the encoding that the weights go with."""
    wanted = context.pipeline.warm_start
    if not wanted:
        return None
    with _model_folder(context, wanted.model, wanted.run) as folder:
        description = (folder / "data/network/model.json").read_json()
        if not description:
            raise InputError(
                f"warm_start: {wanted.model or folder} is no model that Trimtab made, so it has no encoding. "
                "To start from other weights, load them in a builder."
            )
        (context.output / WEIGHTS_FILE).write_bytes((folder / "data/network/weights.npz").read_bytes())
    context.say(f"Starting from the weights and the encoding of {wanted.model or f'run {wanted.run}'}")
    return Encoding.from_json(description["encoding"])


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
