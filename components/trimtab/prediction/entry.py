"""`trimtab predict`: scores a table through Spark."""

import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow.parquet as pq

from trimtab.dataset.pandas_frames import is_pandas, to_arrow
from trimtab.errors import InputError
from trimtab.prediction.scored_table import ScoredTable
from trimtab.preflight.checks import check_sources
from trimtab.preflight.machine import check_installed
from trimtab.process import isolation
from trimtab.process.isolation import call_as_step
from trimtab.spec.loading import load_prediction
from trimtab.spec.pipeline import Prediction
from trimtab.store.location import Location
from trimtab.store.source_files import access_advice, find_files, source_path

Place = str | os.PathLike[str]


def predict(
    model_uri: Place,
    source: Any,
    output: Place | None = None,
    store: Place | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    table: bool = False,
    overwrite: bool = False,
    prefix: str = "",
    allow_out_of_range: bool = False,
) -> Any:
    """Writes each row of `source` to `output` with its predictions. Returns `output`, `rows` and the added `columns`.

    `source` is a path, a pandas frame, or with `table` a table's name. A frame needs no `output`: the result is then
    a copy of it with the added columns. `overrides` takes a pipeline file's `source`, `spark` and `tracking` keys.
    Raises `InputError` where the command would exit with 2, and `StepFailed` where with 1.
    """
    if not isinstance(model_uri, str | os.PathLike):
        raise InputError(
            f"model_uri is a {type(model_uri).__name__}. Pass a URI such as models:/NAME@champion, or a model's folder."
        )
    if is_pandas(source):
        options = {"overwrite": overwrite, "prefix": prefix, "allow_out_of_range": allow_out_of_range}
        return _predict_frame(model_uri, source, output, store, overrides or {}, options)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"source is a {type(source).__module__}.{type(source).__name__}. Pass a path, a pandas frame, or a table's "
            "name with table=True. A Spark frame goes to `transform` of what trimtab.fit returns."
        )
    if output is None:
        raise InputError("output is missing. Pass the folder, or the .csv or .jsonl file, to write the predictions to.")
    settings = load_prediction({"table" if table else "path": os.fspath(source)}, overrides or {})
    target = ScoredTable(Location.of(output), overwrite)
    check_sources(settings)
    _check_output(target, settings)
    check_installed("spark", settings.spark)
    location = Location.of(store or settings.default_store)
    request = Request(os.fspath(model_uri), settings, location, target, prefix, isolation.say, allow_out_of_range)
    try:
        return dict(call_as_step("predict", "trimtab.prediction.job", request, settings).result)
    finally:
        target.tidy()


def _predict_frame(
    model_uri: Place, frame: Any, output: Place | None, store: Place | None, overrides: Mapping[str, Any], options: Any
) -> Any:
    with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
        rows, scored = f"{scratch}/frame.parquet", f"{scratch}/scored"
        # One row group is one task's, so the rows keep their order.
        pq.write_table(to_arrow(frame), rows, row_group_size=max(1, len(frame)))
        found = predict(model_uri, rows, output or scored, store, overrides, **options)
        if output:
            return found
        result = pq.read_table(scored)
    if load_prediction({"path": rows}, overrides).source.sql:  # The query's rows need not be the frame's.
        return result.to_pandas()
    return frame.assign(**result.select(found["columns"]).to_pandas().set_axis(frame.index))


def _check_output(target: ScoredTable, settings: Prediction) -> None:
    place = target.location
    try:
        target.replaced_files()
    except OSError as error:
        raise InputError(f"Cannot list {place}: {str(error).rstrip('.')}. {access_advice(place.uri)}") from None
    inside = _identity(place)
    for name in settings.source.tables():
        path = source_path(settings, name)
        for file in find_files(settings, name) or ([Location(path)] if path else []):
            if _identity(file).startswith(inside):
                raise InputError(f"{file} is both the source and the output. Choose another output.")


def _identity(place: Location) -> str:
    """The same through a link, and for s3:// and s3a://. That of a file starts with its folder's."""
    return (os.path.realpath(place.path) if place.is_local else place.path).rstrip("/") + "/"


@dataclass(frozen=True)
class Request:
    model_uri: str
    settings: Prediction
    """Holds the source, and the settings of Spark and MLflow."""
    store: Location
    output: ScoredTable
    prefix: str
    say: Callable[[str], None]
    allow_out_of_range: bool = False
