"""A model folder as one value, which scores pandas frames here and Spark frames on the executors."""

import hashlib
import io
import os
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark import SparkFiles
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.pandas_frames import is_pandas
from trimtab.errors import InputError
from trimtab.ingest.selection import for_arrow
from trimtab.ingest.spark.internals import from_arrow_type
from trimtab.ingest.spark.names import quoted
from trimtab.ingest.spark.session import same_python_locally
from trimtab.ingest.spark.versions import with_computed
from trimtab.models.saved_model import Predict, SavedModel
from trimtab.notebook.frames import as_frame
from trimtab.prediction.scoring import MLFLOW_TYPES, predicted_columns
from trimtab.serving import ColumnError, folded
from trimtab.store.location import Location

_SCORES = "_trimtab_scores"
_UTC = pa.timestamp("us", "UTC")


@dataclass(frozen=True)
class PackedModel:
    archive: bytes = field(repr=False)
    """The folder as a zip file."""
    name: str
    """A digest of it."""

    @classmethod
    def of_archive(cls, archive: bytes) -> Self:
        return cls(archive, f"trimtab-model-{hashlib.sha256(archive).hexdigest()[:16]}")

    @classmethod
    def of_folder(cls, folder: Location) -> Self:
        if not (names := folder.files()):
            raise InputError(f"The model is no longer in {folder}. Load it from MLflow, by its model_uri.")
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name in names:
                archive.writestr(name, (folder / name).read_bytes())
        return cls.of_archive(buffer.getvalue())

    def predict(self, frame: Any) -> Any:
        if not is_pandas(frame):
            raise InputError(
                f"predict takes a pandas DataFrame, not a {type(frame).__module__}.{type(frame).__name__}. "
                "For a Spark frame, call transform."
            )
        try:
            return _loaded(self._unpacked(_scratch().name))(frame.rename(columns=str))
        except ValueError as error:
            if type(error).__name__ != "ColumnError":  # The model has its own copy of that class.
                raise
            raise InputError(str(error)) from None

    def transform(self, frame: Any, prefix: str) -> DataFrame:
        if is_pandas(frame):
            raise InputError("transform takes a Spark DataFrame. For a pandas frame, call predict.")
        rows: DataFrame = as_frame(frame, "The frame", may_stream=True)
        model = SavedModel(self._unpacked(_scratch().name))
        try:
            inputs = model.columns_among(rows.columns) or {}
        except ColumnError as error:
            raise InputError(
                f"The model cannot score this frame: {error}. It has: {', '.join(rows.columns[:30])}."
            ) from None
        types, untyped = _output_types(model)
        if taken := [prefix + name for name in types if folded(prefix + name) in set(map(folded, rows.columns))]:
            raise InputError(f"The frame has a column '{taken[0]}' already. Drop it, or pass prefix='new_'.")
        if twice := [name for name in inputs.values() if rows.columns.count(name) > 1]:
            raise InputError(f"The frame has two columns named '{twice[0]}'. Rename or drop one.")

        def score(features: pa.Array) -> pa.Array:
            return self._scored(pa.table(features.flatten(), list(inputs)), types, untyped)

        result = T.StructType([T.StructField(name, from_arrow_type(kind)) for name, kind in types.items()])
        given = F.struct(*(_readable(rows, name).alias(f"c{index}") for index, name in enumerate(inputs.values())))
        with same_python_locally(rows.sparkSession):
            scored = with_computed(rows, T.StructField(_SCORES, result), score, given)
        added = [F.col(_SCORES).getField(name).alias(prefix + name) for name in types]
        return scored.select("*", *added).drop(_SCORES)

    def _scored(self, given: pa.Table, types: Mapping[str, pa.DataType], untyped: set[str]) -> pa.Array:
        """Runs on an executor. A TIMESTAMP arrives as an instant, whatever the session's zone."""
        if not len(given):
            return pa.array([], pa.struct(types))
        given = pa.table([c.cast(_UTC) if pa.types.is_timestamp(c.type) else c for c in given], given.column_names)
        found = predicted_columns(str(self._unpacked(SparkFiles.getRootDirectory())), given, given)
        found |= {name: pa.array([np.ravel(row) for row in found[name].to_pylist()]) for name in untyped}
        return pa.StructArray.from_arrays([found[name].cast(kind) for name, kind in types.items()], list(types))

    def _unpacked(self, parent: str) -> Path:
        folder = Path(parent, self.name)
        if not folder.exists():
            os.makedirs(parent, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=parent) as draft, zipfile.ZipFile(io.BytesIO(self.archive)) as archive:
                archive.extractall(f"{draft}/model")
                with suppress(OSError):  # Another of the executor's workers was first.
                    os.rename(f"{draft}/model", folder)
        return folder


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as the process, since models share the code that the first of them was loaded from."""
    return tempfile.TemporaryDirectory(prefix="trimtab-")


@cache
def _loaded(folder: Path) -> Predict:
    return SavedModel(folder).load()


def _readable(rows: DataFrame, name: str) -> Column:
    values, kind = F.col(quoted(name)), rows.schema[name].dataType
    return for_arrow(values, kind) if '"udt"' in kind.json() else values


def _output_types(model: SavedModel) -> tuple[dict[str, pa.DataType], set[str]]:
    """Also returns the columns whose shape the signature leaves open. Their rows are flat arrays here."""
    specs: dict[str, Any] = {}
    for spec in model.signature("outputs"):
        specs |= {spec["name"]: spec} if "name" in spec else spec["properties"]

    def arrow_type(spec: Mapping[str, Any]) -> pa.DataType:
        if spec["type"] in ("array", "any"):
            return pa.list_(arrow_type(spec.get("items", {"type": "double"})))
        return pa.type_for_alias(MLFLOW_TYPES.get(spec["type"], "float64"))

    return {name: arrow_type(spec) for name, spec in specs.items()}, {n for n, s in specs.items() if s["type"] == "any"}
