"""The part of `trimtab predict` that needs Spark."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import yaml
from pyspark.sql import SparkSession

from trimtab.errors import InputError
from trimtab.ingest.column_roles import role_of
from trimtab.ingest.scoring import score_rows
from trimtab.ingest.session import spark_session
from trimtab.ingest.source_table import Conventions
from trimtab.ingest.sources import read_rows
from trimtab.ingest.spark_errors import worded_errors
from trimtab.serving.encoder import Encoding
from trimtab.spec.data import Feature
from trimtab.spec.pipeline import Pipeline
from trimtab.steps.context import Outcome
from trimtab.steps.counts import FILLED, say_counts
from trimtab.steps.predict_request import Request
from trimtab.store.saved_model import SavedModel
from trimtab.tracking.downloads import model_folder

_WHERE = "Name the store with --store, or the server with MLFLOW_TRACKING_URI."
_KINDS = {"string": "category", "datetime": "time"} | dict.fromkeys(("double", "float", "long", "integer"), "number")
"""By the type in a signature."""


def run(request: Request) -> Outcome:
    with _model(request) as model, spark_session(request.pipeline) as spark:
        return Outcome(score(spark, request, model))


def score(spark: SparkSession, request: Request, model: SavedModel) -> dict[str, Any]:
    pipeline = _as_in_training(request.pipeline, model)
    like = _conventions(pipeline, model.encoding) if model.encoding else None
    read = read_rows(spark, pipeline, datetime.now(UTC), request.say, like)
    with worded_errors("predict"):
        found = score_rows(read.rows, model, request.output, request.prefix)
    say_counts(request.say, FILLED, found["filled"])
    say_counts(request.say, "Values that training never saw, taken as unknown", found["unknown"])
    place = {"output": request.output.location.uri, "format": request.output.format}
    return {**place, **found, "skipped": read.skipped}


def _as_in_training(pipeline: Pipeline, model: SavedModel) -> Pipeline:
    """A text file's column is read as the kind that the model takes: a code such as 007 stays text."""
    kinds: dict[str, str | None]
    if model.encoding:
        kinds = {feature.source_name or feature.name: feature.kind for feature in model.encoding.features}
    else:
        kinds = {spec["name"]: _KINDS.get(spec["type"]) for spec in model.signature("inputs") if "name" in spec}
    features = {str(name): Feature.model_validate({"kind": kind}) for name, kind in kinds.items()}
    return pipeline.model_copy(update={"features": features or None})


def _conventions(pipeline: Pipeline, encoding: Encoding) -> dict[str, Conventions]:
    """How training read the columns that the model or the query takes. The others stay as they are written."""
    stored = {place: Conventions(**one) for place, one in encoding.sources.items()}
    # A model of release 0.2.0 knows only these.
    spellings = {feature.source_name or feature.name: feature.spelling for feature in encoding.features}
    stored.setdefault("source", Conventions({name: spelling for name, spelling in spellings.items() if spelling}))

    def needed(conventions: Conventions) -> Conventions:
        used = conventions.of_columns(lambda name: role_of(pipeline, name) != "text")
        # Text that the encoder made numbers or times of may be spelt in another way here.
        return replace(used, text=[name for name in used.text if role_of(pipeline, name) not in ("number", "time")])

    return {place: needed(conventions) for place, conventions in stored.items()}


@contextmanager
def _model(request: Request) -> Iterator[SavedModel]:
    with model_folder(request.model_uri, request.pipeline, request.store, _WHERE) as folder, folder.on_disk() as path:
        model = SavedModel(path)
        try:
            model.check()
        except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError) as error:
            raise InputError(
                f"{request.model_uri} is no MLflow model: {error}. Name a folder with an MLmodel file, "
                "or a URI such as models:/NAME@champion."
            ) from None
        yield model
