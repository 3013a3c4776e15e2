"""The part of `trimtab predict` that needs Spark.

CSV and JSON values are read as training's were: the order of day and month, the decimal mark, which columns are text,
and the options `dateFormat`, `timestampFormat`, `decimal`, `nullValue`, `unitRow` and `totalRows`. Training's
`encoding` applies if the text is not UTF-8. `source.options` overrides any of these, and so do values that can be read
in only one way. A column that the model does not take stays text unless it is plainly a number or a time.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import yaml
from pyspark.sql import SparkSession

from trimtab.errors import InputError
from trimtab.ingest.sources.reading import read_rows, read_tables, skipped_in, versions_of
from trimtab.ingest.sources.source_table import FILLED, Conventions, say_counts
from trimtab.ingest.sources.text.column_roles import role_of
from trimtab.ingest.spark.errors import worded_errors
from trimtab.ingest.spark.session import spark_session
from trimtab.models.locating import model_folder
from trimtab.models.saved_model import SavedModel
from trimtab.prediction.entry import Request
from trimtab.prediction.scoring import score_rows
from trimtab.runs.context import Outcome
from trimtab.serving import CategoryColumn, Encoding, folded
from trimtab.serving.columns import NULL_WORDS
from trimtab.spec.data import Feature
from trimtab.spec.pipeline import Prediction
from trimtab.store.query import Definition, Query
from trimtab.tracking.champion import find_version, worded

_WHERE = "Name the store with --store, or the server with MLFLOW_TRACKING_URI."
_KINDS = {"string": "category", "datetime": "time"} | dict.fromkeys(("double", "float", "long", "integer"), "number")
"""By the type in a signature."""

AS_THEY_ARE = "--set source.sql='SELECT * FROM source'"


def run(request: Request) -> Outcome:
    with _model(request) as model, spark_session(request.settings) as spark:
        return Outcome(score(spark, request, model))


def _check_logged_query(request: Request, encoding: Encoding) -> None:
    """A model of release 0.3.0 carries no query, but the run of a registered one has logged it."""
    from mlflow.exceptions import MlflowException

    try:
        version = find_version(request.model_uri, request.settings, request.store)
        source = version.logged_source() if version else None
    except MlflowException as error:
        raise worded(error, f"MLflow did not give the run of {request.model_uri}") from error
    refuse_if_redefined(encoding, (source or {}).get("sql", ""))


def score(spark: SparkSession, request: Request, model: SavedModel) -> dict[str, Any]:
    settings = _as_in_training(request.settings, model)
    if model.encoding and not model.encoding.query and not settings.source.sql:
        _check_logged_query(request, model.encoding)
    # A query of the user's own gives the features themselves.
    query = feature_query(model.encoding) if model.encoding and not settings.source.sql else Query()
    if query.derived:  # This query is not run. It has a text file's columns typed for the expressions that take them.
        sql = f"SELECT {', '.join(one.text for one in query.derived.values())} FROM source"
        settings = settings.model_copy(update={"source": settings.source.model_copy(update={"sql": sql})})
    like = _conventions(settings, model.encoding) if model.encoding else None
    if request.settings.source.sql:
        read = read_rows(spark, settings, datetime.now(UTC), request.say, like)
        rows, tables = read.rows, read.tables
    else:
        tables = read_tables(spark, settings, datetime.now(UTC), request.say, like)
        rows = tables["source"].rows
    if derived := expressions_for(query, rows.columns):
        listed = "; ".join(f"{name} is {text[:100]}" for name, text in derived.items())
        request.say(f"As in training, {listed}. If the source has these features already, pass {AS_THEY_ARE}.")
    with worded_errors("predict"):
        found = score_rows(rows, model, request.output, request.prefix, derived, request.allow_out_of_range)
    for text in found["out_of_range"].values():
        request.say(text)
    say_counts(request.say, FILLED, found["filled"])
    say_counts(request.say, "Values that training never saw, taken as unknown", found["unknown"])
    say_counts(request.say, "Rows with more steps than the model takes, which were cut", found["cut"])
    place = {"output": request.output.location.uri, "format": request.output.format}
    return {**place, **found, "derived": derived, "skipped": skipped_in(tables), "table_versions": versions_of(tables)}


def _as_in_training(settings: Prediction, model: SavedModel) -> Prediction:
    """A text file's column is read as the kind that the model takes: a code such as 007 stays text."""
    kinds: dict[str, str | None]
    if model.encoding:
        kinds = {feature.source_name or feature.name: feature.source_kind for feature in model.encoding.features}
    else:
        kinds = {spec["name"]: _KINDS.get(spec["type"]) for spec in model.signature("inputs") if "name" in spec}
    features = {str(name): Feature.model_validate({"kind": kind}) for name, kind in kinds.items()}
    return settings.model_copy(update={"features": features or None})


def _conventions(settings: Prediction, encoding: Encoding) -> dict[str, Conventions]:
    """How training read the columns that the model or the query takes. The others stay as they are written."""
    stored = {place: Conventions(**one) for place, one in encoding.sources.items()}
    # A model of release 0.2.0 knows only these.
    spellings = {feature.source_name or feature.name: feature.spelling for feature in encoding.features}
    own = stored.get("source") or Conventions({name: spelling for name, spelling in spellings.items() if spelling})
    stored["source"] = _with_keys_as_written(own, encoding)

    def needed(conventions: Conventions) -> Conventions:
        used = conventions.of_columns(lambda name: role_of(settings, name) != "text")
        # Text that the encoder made numbers or times of may be spelt in another way here.
        return replace(used, text=[name for name in used.text if role_of(settings, name) not in ("number", "time")])

    return {place: needed(conventions) for place, conventions in stored.items()}


def _with_keys_as_written(conventions: Conventions, encoding: Encoding) -> Conventions:
    """A model that was trained on another format may know `TRUE`, `31/01/2026` or `NA` as a category's very text."""
    derived = feature_query(encoding).derived
    categories = (f for f in encoding.features if isinstance(f, CategoryColumn))
    texts = [f for f in categories if f.value_type == "text" and f.name not in derived]
    names = [f.source_name or f.name for f in texts if f.takes_aliases]
    has_null_word = any(key and key in NULL_WORDS for feature in texts for key in feature.values)
    options = {"nullvalue": "", **conventions.options} if has_null_word else conventions.options
    return replace(conventions, text=[*conventions.text, *names], options=options)


@contextmanager
def _model(request: Request) -> Iterator[SavedModel]:
    with model_folder(request.model_uri, request.settings, request.store, _WHERE) as folder, folder.on_disk() as path:
        model = SavedModel(path)
        try:
            model.check()
        except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError) as error:
            raise InputError(
                f"{request.model_uri} is no MLflow model: {error}. Name a folder with an MLmodel file, "
                "or a URI such as models:/NAME@champion."
            ) from None
        yield model


def feature_query(encoding: Encoding) -> Query:
    """Of the features that are more than a column of the source, however that spells its name."""
    query = Query.from_json(encoding.query) if encoding.query else Query()
    own = {f.name: Definition.plain(f.source_name or f.name).text for f in encoding.features}
    return Query(query.sql, {name: one for name, one in query.derived.items() if one.text != own.get(name, one.text)})


def refuse_if_redefined(encoding: Encoding, sql: str) -> None:
    """For a model that carries no query, whose run logged `sql`: a feature may differ from the column of its name."""
    for feature in encoding.features:
        spelt = re.escape(folded(feature.source_name or feature.name))
        name = rf"(?:`{spelt}`|(?<![\w`']){spelt}(?![\w`'(]))"
        rest = re.sub(rf"((?:select|distinct|,)\s+(?:\w+\.)?{name})\s+as\s+{name}", r"\1", folded(sql))
        if len(re.findall(name, rest)) > 1 and re.search(rf"(?:\bas|\bend|[)\d])\s+{name}\s*(?:,|from\b)", rest):
            raise InputError(
                f"The model's feature '{feature.name}' was derived in training, and may differ from the column "
                f"of that name. Pass a query that gives the features with --set source.sql=..., or {AS_THEY_ARE} if "
                f"the source has them. Training's was: {' '.join(sql.split())[:2000]}"
            )


def expressions_for(query: Query, names: Sequence[str]) -> dict[str, str]:
    """SQL for each derived feature that a table with the columns `names` does not hold yet."""
    present = set(map(folded, names))
    ready = [name for name, one in query.derived.items() if folded(name) in present and not one.shadows]
    found = {}
    for name, one in query.derived.items():
        if name in ready:
            continue
        if one.inputs is None:
            problem = "that takes more than a row of the source"
        elif absent := [column for column in one.inputs if folded(column) not in present]:
            problem = f"the source has no column '{absent[0]}'"
        elif ready and one.shadows:
            problem = f"this source has the derived column '{ready[0]}', so its '{name}' may be derived already"
        else:
            found[name] = one.text
            continue
        as_it_is = f" If the source's '{name}' is that feature, pass {AS_THEY_ARE}." * (folded(name) in present)
        raise InputError(
            f"The model's feature '{name}' is {one.text[:200]}, and {problem}. Pass a query that gives the features "
            f"with --set source.sql=...{as_it_is} Training's was: {' '.join(query.sql.split())[:2000]}"
        )
    return found
