"""Has the executors score a frame with a saved model, and write its rows with their predictions."""

import json
import os
import pickle
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import SparkFiles, TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.parquet.arrow_types import nullable
from trimtab.errors import InputError, describe
from trimtab.ingest.spark.connect import send_archive
from trimtab.ingest.spark.internals import from_arrow_schema, to_arrow_schema
from trimtab.ingest.spark.names import positional
from trimtab.models.saved_model import Predict, SavedModel, without_quoted_rows
from trimtab.prediction import imputed_counts
from trimtab.prediction.scored_table import ScoredTable
from trimtab.serving import Column, ColumnError, folded

_SPARK_SCHEMA = "org.apache.spark.sql.parquet.row.metadata"
MLFLOW_TYPES = {
    "string": "string",
    "long": "int64",
    "float": "float32",
    "boolean": "bool",
    "datetime": "timestamp[ms]",
}
_NAMING_COLUMNS = 3
_WRITTEN = "part string, rows long, counts binary"


def score_rows(
    rows: DataFrame,
    model: SavedModel,
    output: ScoredTable,
    prefix: str,
    derived: Mapping[str, str],
    allow_out_of_range: bool,
) -> dict[str, Any]:
    """Returns the number of `rows` written, the `columns` that were added, the counts of stand-ins and `out_of_range`.

    `derived` has the SQL of features that the model gets, and that are not written.
    """
    names = rows.columns
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The source has two columns named '{twice[0]}'. Rename one with --set source.sql=...")
    hidden = {name: f"_trimtab_feature_{index}" for index, name in enumerate(derived)}
    wide = rows.select("*", *(F.expr(text).alias(hidden[name]) for name, text in derived.items()))
    try:
        inputs = replace(model, fed_from=hidden).columns_among(wide.columns) or {name: name for name in names}
    except ColumnError as error:
        has = ", ".join(names[:30]) + ", ..." * (len(names) > 30)
        raise InputError(
            f"The model cannot score this source: {error}. The source has: {has}. "
            "If training derived columns in source.sql, pass that query with --set source.sql=..."
        ) from None
    features = model.encoding.features if model.encoding else []
    scorer = _Scorer(f"trimtab-model-{output.token}.zip", rows.schema, wide.columns, inputs, features, prefix, output)
    stated = {name: pa.nulls(0, MLFLOW_TYPES.get(kind, "float64")) for name, kind in _output_types(model).items()}
    no_rows = scorer.joined(to_arrow_schema(rows.schema).empty_table(), stated)

    with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
        archive = shutil.make_archive(f"{scratch}/{scorer.archive.removesuffix('.zip')}", "zip", model.folder)
        send_archive(rows.sparkSession, archive)
        written = sorted(positional(wide).mapInArrow(scorer.write_part, _WRITTEN).collect())
    parts = [output.aside / part for part, *_ in written]
    if not parts:
        parts = [output.aside / "empty.parquet"]
        with parts[0].open_write() as file:
            pq.write_table(no_rows, file)
    with parts[0].open_read() as file:
        added = pq.read_schema(file).names[len(names) :]
    counts = sum((pickle.loads(part.counts) for part in written), imputed_counts.Counts())
    if (strange := imputed_counts.out_of_range(features, counts)) and not allow_out_of_range:
        raise InputError(
            f"{' '.join(list(strange.values())[:_NAMING_COLUMNS])} Nothing was written. Check the units and the "
            "spelling, and whether training derived the column in source.sql. "
            "To score the rows as they are, pass --allow-out-of-range."
        )
    output.commit(parts)
    found = {"rows": sum(part.rows for part in written), "columns": added, "out_of_range": strange}
    return found | imputed_counts.by_kind(counts)


def _output_types(model: SavedModel) -> dict[str, str]:
    """MLflow's type of each column that the signature names, also as a property of an unnamed object."""
    found: dict[str, str] = {}
    for spec in model.signature("outputs"):
        named = {spec["name"]: spec} if "name" in spec else spec.get("properties", {})
        found |= {name: one["type"] for name, one in named.items()}
    return found


@dataclass(frozen=True)
class _Scorer:
    archive: str
    schema: T.StructType
    names: Sequence[str]
    """The schema's, and then those of the derived features."""
    inputs: Mapping[str, str]
    """The source's column for each of the model's."""
    features: Sequence[Column]
    """Empty for a model that Trimtab did not make."""
    prefix: str
    output: ScoredTable

    def write_part(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Each attempt at a task has a file of its own, and only the one that Spark accepts is kept."""
        task = TaskContext.get()
        assert task
        name, writer, rows = f"{task.partitionId():08d}-{task.taskAttemptId()}.parquet", None, 0
        counts = imputed_counts.Counts()
        with ExitStack() as stack:
            for batch in filter(len, batches):
                table = pa.table(batch.columns, self.names)
                given = pa.table({own: table[column] for own, column in self.inputs.items()})
                given = in_utc(given) if self.features else given
                table = table.select(self.schema.names)
                table = self.joined(table, predicted_columns(SparkFiles.get(self.archive), given, table))
                counts.update(imputed_counts.count(self.features, given))
                if writer is None:
                    file = stack.enter_context((self.output.aside / name).open_write())
                    # Spark gives a null struct, such as a missing vector, nulls even in its required fields.
                    schema = self._with_spark_types(pa.schema(map(nullable, table.schema)))
                    writer = stack.enter_context(pq.ParquetWriter(file, schema))
                writer.write_table(table.cast(writer.schema))
                rows += len(table)
        if rows:
            yield pa.record_batch({"part": [name], "rows": [rows], "counts": [pickle.dumps(counts)]})

    def joined(self, table: pa.Table, predicted: Mapping[str, pa.Array]) -> pa.Table:
        taken = set(map(folded, table.column_names))
        for name, values in predicted.items():
            if folded(self.prefix + name) in taken:
                raise InputError(f"The source has a column '{self.prefix}{name}' already. Pass --prefix new_.")
            table = table.append_column(self.prefix + name, values)
        self.output.check_columns(table.schema)
        return table

    def _with_spark_types(self, schema: pa.Schema) -> pa.Schema:
        """Without this, Spark would read a vector back as a struct."""
        if '"udt"' not in self.schema.json():
            return schema
        added = from_arrow_schema(pa.schema(list(schema)[len(self.schema) :]))
        whole = T.StructType([*self.schema, *added])
        return schema.with_metadata({_SPARK_SCHEMA: json.dumps(whole.jsonValue())})


def predicted_columns(folder: str, given: pa.Table, table: pa.Table) -> dict[str, pa.Array]:
    """Scores `given` on an executor. `table` has the same rows with all their columns, to name one by."""
    predict = _loaded(folder)
    try:
        result = predict(given.to_pandas(integer_object_nulls=True))
    except MemoryError:
        raise
    except Exception as error:
        # The model has its own copy of ColumnError, and counts rows within the batch.
        text = str(error) if type(error).__name__ == "ColumnError" else f"The model fails: {_one_line(error)}"
        text = re.sub(r"in row (\d+)", lambda found: _row_in_words(table, int(found[1])), text)
        raise InputError(" ".join(text.split())) from None
    if len(result) != len(table):
        raise InputError(f"The model gives {len(result):,} predictions for {len(table):,} rows.")
    return {name: _to_arrow(result[name]) for name in result.columns}


@cache
def _loaded(folder: str) -> Predict:
    """Spark keeps its Python workers from task to task, so each loads a model once."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Or the first worker would take a whole GPU.
    try:
        return SavedModel(Path(folder)).load()
    except Exception as error:
        raise InputError(
            f"The model does not load on Spark's executors: {_one_line(error)} They need its requirements.txt."
        ) from None


def in_utc(table: pa.Table) -> pa.Table:
    """Says that times with no zone are UTC, or the model would take them for what Spark gives a pandas UDF."""
    naive, utc = pa.timestamp("us"), pa.timestamp("us", "UTC")
    return pa.table([column.cast(utc) if column.type == naive else column for column in table], table.column_names)


def _one_line(error: Exception) -> str:
    return without_quoted_rows(describe(error))[:400].rstrip(".") + "."


def _row_in_words(table: pa.Table, row: int) -> str:
    plain = [c.name for c in table.schema if not pa.types.is_nested(c.type) and "binary" not in str(c.type)]
    cells = [f"{name} is {str(table[name][row].as_py())[:40]}" for name in plain[:_NAMING_COLUMNS]]
    return f"in the row where {', '.join(cells)}" if cells else "in a row"


def _to_arrow(cells: Any) -> pa.Array:
    if cells.dtype != object or not isinstance(cells.iloc[0], np.ndarray):
        values = pa.array(cells)
        return values.cast(pa.string()) if values.type == pa.large_string() else values
    steps: Any = np.concatenate(list(cells))
    values = pa.array(steps.ravel())
    for size in reversed(steps.shape[1:]):
        values = _lists(np.arange(0, len(values) + 1, size), values)
    return _lists(np.cumsum([0, *map(len, cells)]), values)


def _lists(offsets: Any, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)
