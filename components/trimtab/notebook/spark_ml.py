"""`trimtab.fit` as a stage of a Spark ML `Pipeline`."""

from collections.abc import Mapping
from typing import Any, Self

from pyspark import ml
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.errors import InputError
from trimtab.ingest.spark.connect import with_columns
from trimtab.ingest.spark.names import quoted
from trimtab.ingest.spark.session import same_python_locally
from trimtab.notebook.fitted import Fitted
from trimtab.notebook.fitting import fit, project_of
from trimtab.notebook.given_models import GivenModel, live_start
from trimtab.notebook.packed_model import PackedModel
from trimtab.notebook.project import refuse_secrets
from trimtab.runs.results import Summary
from trimtab.spec.loading import as_written

_FORMAT = 1
_PIECE_BYTES = 16 << 20


class _Stage(Params, MLWritable, MLReadable[Any]):
    """It is saved as Spark's metadata and a table of files, so it goes wherever Spark can write."""

    prefix: Param[str] = Param(
        Params._dummy(), "prefix", "put before the name of each column that is added", TypeConverters.toString
    )

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        return _Reader(cls)

    def _state(self) -> tuple[Any, dict[str, bytes]]:
        """What is not in the params: a JSON value, and files by name."""
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: Any, files: dict[str, bytes]) -> Self:
        raise NotImplementedError


class Estimator(_Stage, ml.Estimator["Model"]):
    """Takes the arguments of `trimtab.fit` but for the frame. Its `fit` raises `Rejected` for a rejected run."""

    settings: Param[dict[str, Any]] = Param(Params._dummy(), "settings", "the keyword arguments of trimtab.fit")

    def __init__(self, model: Any = None, *, prefix: str = "", **settings: Any) -> None:
        super().__init__()
        self._model = settings.pop("models", None) if model is None else model
        self._set(prefix=prefix, settings=as_written(settings))

    def _fit(self, dataset: DataFrame) -> "Model":
        fitted = fit(dataset, self._model, **self.getOrDefault(self.settings))
        return Model(fitted.packed, fitted.summary, self.getOrDefault(self.prefix), fitted)

    def _state(self) -> tuple[Any, dict[str, bytes]]:
        settings = self.getOrDefault(self.settings)
        refuse_secrets(settings)
        if "source" in settings or "as_of" in settings:
            raise InputError("An Estimator with a test frame or an as_of cannot be saved. Leave those out.")
        if live_start(settings.get("warm_start")) is not None:
            raise InputError(
                "An Estimator with a model or a function as warm_start cannot be saved. Pass that as `model`, or call "
                "model.save('old.keras') and pass warm_start='old.keras'."
            )
        models = project_of(self._model, settings).models
        files = {name: content for model in models for name, content in model.files.items()}
        return [{"entry": model.entry, "files": list(model.files)} for model in models], files

    @classmethod
    def _from_state(cls, state: Any, files: dict[str, bytes]) -> Self:
        return cls([GivenModel(one["entry"], {name: files[name] for name in one["files"]}) for one in state] or None)


class Model(_Stage, ml.Model):
    """What `Estimator.fit` returns. It holds the model itself, so a saved one needs neither the store nor MLflow."""

    def __init__(self, packed: PackedModel, summary: Summary, prefix: str = "", fitted: Fitted | None = None) -> None:
        super().__init__()
        self._packed, self.summary = packed, summary
        self.fitted = fitted
        """What `trimtab.fit` returned. None for a model that was loaded."""
        self._set(prefix=prefix)

    @property
    def model_uri(self) -> str | None:
        return self.summary["mlflow"]["model_uri"]

    def _transform(self, dataset: DataFrame) -> DataFrame:
        scored = self._packed.transform(dataset, self.getOrDefault(self.prefix))
        # Spark's evaluators take a class only as a double.
        added = scored.schema.fields[len(dataset.columns) :]
        numbers = [column.name for column in added if isinstance(column.dataType, T.LongType | T.FloatType)]
        return with_columns(scored, {name: F.col(quoted(name)).cast("double") for name in numbers})

    def _state(self) -> tuple[Any, dict[str, bytes]]:
        return self.summary, {"model.zip": self._packed.archive}

    @classmethod
    def _from_state(cls, state: Any, files: dict[str, bytes]) -> Self:
        return cls(PackedModel.of_archive(files["model.zip"]), state)


def _for_metadata(spark: Any) -> Any:
    """Spark 3.5 reads and writes a stage's metadata through the context, and Spark 4 through the session."""
    return spark.sparkContext if spark.version.startswith("3.") else spark


class _Writer(MLWriter):
    def __init__(self, stage: _Stage) -> None:
        super().__init__()
        self._stage = stage

    def saveImpl(self, path: str) -> None:
        spark, (state, files) = self.sparkSession, self._stage._state()
        pieces = [
            (name, start, content[start : start + _PIECE_BYTES])
            for name, content in files.items()
            for start in range(0, len(content) or 1, _PIECE_BYTES)
        ]
        with same_python_locally(spark):
            spark.createDataFrame(pieces, "name string, start long, content binary").write.parquet(f"{path}/files")
            extra = {"trimtab": {"format": _FORMAT, "state": state}}
            DefaultParamsWriter.saveMetadata(self._stage, path, _for_metadata(spark), extra)


class _Reader(MLReader[Any]):
    def __init__(self, kind: type[_Stage]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> Any:
        spark, name = self.sparkSession, self._kind.__name__
        metadata: Mapping[str, Any] = DefaultParamsReader.loadMetadata(path, _for_metadata(spark))
        if metadata["class"] != f"{self._kind.__module__}.{name}":
            raise InputError(f"{path} holds a {metadata['class']}, not a trimtab.{name}. Load it with that class.")
        if (found := metadata["trimtab"]["format"]) != _FORMAT:
            raise InputError(f"{path} has format {found}, and this release reads {_FORMAT}. Upgrade Trimtab.")
        pieces: dict[str, list[bytes]] = {}
        for file, _, content in sorted(spark.read.parquet(f"{path}/files").collect()):
            pieces.setdefault(file, []).append(content)
        files = {file: b"".join(parts) for file, parts in pieces.items()}
        stage = self._kind._from_state(metadata["trimtab"]["state"], files)
        stage._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, dict(metadata))
        return stage
