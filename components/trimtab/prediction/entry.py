"""`trimtab predict`: scores a table through Spark."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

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
    source: Place,
    output: Place,
    store: Place | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    table: bool = False,
    overwrite: bool = False,
    prefix: str = "",
    allow_out_of_range: bool = False,
) -> dict[str, Any]:
    """Writes each row of `source` to `output` with its predictions. Returns `output`, `rows` and the added `columns`.

    `source` is a path, or with `table` a table's name. `overrides` takes a pipeline file's `source`, `spark` and
    `tracking` keys. Raises `InputError` where the command would exit with 2, and `StepFailed` where with 1.
    """
    settings = load_prediction({"table" if table else "path": os.fspath(source)}, overrides or {})
    target = ScoredTable(Location.of(output), overwrite)
    check_sources(settings)
    _check_output(target, settings)
    check_installed("spark")
    location = Location.of(store or settings.default_store)
    request = Request(os.fspath(model_uri), settings, location, target, prefix, isolation.say, allow_out_of_range)
    try:
        return dict(call_as_step("predict", "trimtab.prediction.job", request, settings).result)
    finally:
        target.tidy()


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
