"""`trimtab.fit`: a whole run on a frame, with models that live in the caller's process.

With a pandas frame or a `spark` argument, the run starts a Spark of its own. A Keras model or a function as
`warm_start` is the model itself where there is no `model`, and otherwise gives its weights to existing models of the
same layers.
"""

import os
import re
import sys
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from trimtab.dataset.pandas_frames import is_pandas
from trimtab.errors import InputError, error_for
from trimtab.ingest.selection import find_column
from trimtab.notebook import frames
from trimtab.notebook.fitted import Fitted
from trimtab.notebook.given_models import ANY_PIPELINE, given_models, given_weights, live_start
from trimtab.notebook.live_spark import materialize_on
from trimtab.notebook.project import Project
from trimtab.preflight.checks import check_builders
from trimtab.process.progress import printable
from trimtab.runners.execution import Call
from trimtab.runners.local import run_pipeline
from trimtab.runs.cleaning import GIVEN_FOLDER
from trimtab.runs.run_folder import RunFolder, new_run_id, run_location
from trimtab.runs.summary import current_manifests, shipped_model
from trimtab.spec import STORE_FOLDER
from trimtab.spec.loading import as_written, pipeline_of
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location
from trimtab.tracking.server import tracking_uri

_PLACE = "trimtab.fit"
# What those who come from Keras's `fit` or Horovod's estimator write, and what to write here.
_ELSEWHERE = {
    **{key: f"Pass train={{'{key}': ...}}" for key in ("epochs", "batch_size", "workers")},
    **dict.fromkeys(("optimizer", "loss", "metrics"), "Give it to model.compile"),
    **dict.fromkeys(("validation", "validation_split"), "Pass split={'validation': 0.1}"),
    **dict.fromkeys(("label_cols", "labelCol"), "Pass label='COLUMN' with task, or labels={'COLUMN': TASK}"),
    **dict.fromkeys(("feature_cols", "featuresCol"), "Pass features=['COLUMN', ...]"),
    "num_proc": "Pass train={'workers': ...}",
    "callbacks": "Set model.trimtab_callbacks",
}


def fit(
    frame: Any,
    model: Any = None,
    *more: Any,
    store: str | os.PathLike[str] | None = None,
    run_id: str | None = None,
    as_of: datetime | None = None,
    **settings: Any,
) -> Fitted:
    """Trains, checks and registers a model, as `trimtab.run` does. A rejected run returns too, and raises nothing.

    `frame` is a Spark or pandas DataFrame. `model` is a compiled Keras model, a builder function, a built-in's name,
    an entry of `models`, or a list of those. `settings` are the pipeline file's other keys, such as `label` and `task`.
    Raises `InputError` where `trimtab run` would exit with 2, and `StepFailed` where it would exit with 1.
    """
    if more:
        raise InputError("Name every argument after the model: trimtab.fit(frame, model, label='y', task=...).")
    tables = {"path": frames.as_frame(frame, "frame"), **_test_frame(settings.pop("source", {}))}
    project = project_of(model, settings)
    draft = pipeline_of(project.document("frame"), _PLACE)
    _check_columns(draft, [str(name) for name in tables["path"].columns])
    location, is_resumable = Location.of(store or draft.default_store), run_id is not None
    tracking_uri(draft, location)
    run_id = new_run_id() if run_id is None else str(run_id)
    # Builders are read from a disk, and a Spark on this machine needs no connector for one.
    shared = run_location(location, draft.name, run_id) / GIVEN_FOLDER
    near = shared if shared.is_local else run_location(Location.of(STORE_FOLDER), draft.name, run_id) / GIVEN_FOLDER
    homes = {key: shared if frames.is_on_cluster(one) else near for key, one in tables.items()}
    source: dict[str, Any] = {}
    is_kept = is_resumable
    try:
        try:
            placed = project.placed(Path(near.path))
            check_builders(pipeline_of(placed.document("frame"), _PLACE))
            for key, one in tables.items():
                source[key] = frames.stored(one, homes[key], is_resumable and draft.materialize.shuffle).uri
        except OSError as error:
            raise InputError(f"Cannot use the store {location}: {error}. Pass a writable one as `store`.") from None
        pipeline = pipeline_of(placed.document(source), _PLACE)
        summary = run_pipeline(pipeline, location.uri, run_id, as_of, _calls(tables["path"], project))
        # A message may point to a row of the stored frame.
        is_kept |= any(uri in summary["message"] for uri in source.values())
    except InputError as error:
        raise InputError(_for_frames(str(error))) from None
    finally:
        for folder in {near, *homes.values()} if not is_kept else ():
            if folder.exists():
                folder.delete_folder()
                folder.parent.delete_empty_folders()
    if summary["status"] == "failed":
        raise error_for(summary["exit_status"], _for_frames(summary["message"]))
    run = RunFolder.open(pipeline, location, run_id)
    manifests = current_manifests(run)
    fitted = Fitted(summary, shipped_model(run, manifests) if summary["best"] else None, project)
    print(printable(str(fitted)), file=sys.stderr)
    return fitted


def project_of(model: Any, settings: Mapping[str, Any]) -> Project:
    """Takes the models as they are now, and names a pipeline that has no name."""
    rest = dict(settings)
    if model is not None and "models" in rest:
        raise InputError("model and models are both given. Pass one list as `model`.")
    model, rest = rest.pop("models", model), as_written(rest)
    if misplaced := [f"{_PLACE} takes no {key}. {way}." for key, way in _ELSEWHERE.items() if key in rest]:
        raise InputError("\n".join(misplaced))
    labels = [str(name) for name in rest["labels"]] if isinstance(rest.get("labels"), dict) else []
    if not labels and "labels" not in rest and not {"label", "task"} <= rest.keys():
        # A misspelt key may be why, so the other mistakes come first.
        pipeline_of(ANY_PIPELINE | dict.fromkeys(rest.keys() - Pipeline.model_fields.keys()), _PLACE)
        raise InputError(
            f"{_PLACE} needs the column to predict and the task. Pass label='COLUMN' and task='classification' or "
            "task='regression'."
        )
    labels = labels or [str(rest.get("label"))]
    # Not the label alone, which may be the name of a model in production, whose alias a run can move.
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", "-".join(["notebook", *labels]))[:63]
    weights = None
    if (start := live_start(rest.get("warm_start"))) is not None:
        if model is None:  # As with a Keras file, it is then the model itself.
            model = start
            del rest["warm_start"]
        else:
            weights = given_weights(start)
            rest["warm_start"] = weights.entry["file"]
    return Project({"name": name, **rest}, given_models(model, labels), Path.cwd(), weights)


def _test_frame(source: Any) -> dict[str, Any]:
    if not isinstance(source, Mapping) or source.keys() - {"test"}:
        raise InputError(
            "The frame is the source, so filter it and derive its columns before you pass it. "
            "`source` takes only a ready test set: source={'test': frame}."
        )
    return {key: frames.as_frame(one, "source.test") for key, one in source.items()}


def _check_columns(pipeline: Pipeline, names: list[str]) -> None:
    """A misspelling is found before the frame is worked out."""
    given = pipeline.model_dump(exclude_defaults=True)
    for key in ("label", "labels", "sample_weight", "features", "exclude"):
        for name in [given[key]] if isinstance(given.get(key), str) else given.get(key) or []:
            find_column(key, name, names, "the frame")


def _calls(frame: Any, project: Project) -> dict[str, Call]:
    """A frame's own Spark does the work, unless `spark` asks for another."""
    if is_pandas(frame) or "spark" in project.settings:
        return {}
    return {"materialize": partial(materialize_on, frame.sparkSession)}


def _for_frames(message: str) -> str:
    """The steps word their messages for a pipeline file, and name builders by temporary paths."""
    message = re.sub(r"/\S*/model-[0-9a-f]{16}/", "", message)
    return message + " Here, do to the frame itself what source.sql would do." * ("source.sql" in message)
