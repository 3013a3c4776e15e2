"""A stage that Spark runs again, while a task of its first attempt is still writing."""

import os
import time
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from pyspark import TaskContext
from pyspark.sql import functions as F

from support.projects import whole
from trimtab import open_dataset
from trimtab.ingest.splitting.ordering import ORDER
from trimtab.ingest.writing import FILE_BYTES, Part, Target, write_parts
from trimtab.models.saved_model import SavedModel
from trimtab.prediction.scored_table import ScoredTable
from trimtab.prediction.scoring import score_rows
from trimtab.store.location import Location

IDS = np.arange(1, 41)


@pytest.fixture
def disturbed(tmp_path):
    """A function for four tasks on two cores to pass their values through, before they write below `out`.

    Task 0 deletes the shuffle's files, so that Spark runs the stage again. Once its successor has finished, it goes
    on, with wrong values. Both have the attempt number 0.
    """
    (marks := tmp_path / "marks").mkdir()

    def wait_until(is_so, seconds=120):
        deadline = time.monotonic() + seconds
        while not is_so() and time.monotonic() < deadline:
            time.sleep(0.02)

    def written():
        return {(file, file.stat().st_mtime_ns) for file in (tmp_path / "out").rglob("*.parquet")}

    def passed_through(values):
        task = TaskContext.get()
        started, lost, finished = marks / "second started", marks / "lost", marks / "successor finished"
        if task.partitionId() == 0 and not lost.exists():
            wait_until(started.exists)
            for folder in os.environ["SPARK_LOCAL_DIRS"].split(","):
                for file in Path(folder).rglob("shuffle_*"):
                    file.unlink()
            lost.touch()
            wait_until(finished.exists)
            return -values
        if task.partitionId() == 0:
            (marks / f"successor is attempt {task.attemptNumber()}").touch()
        elif not lost.exists():
            started.touch()
            wait_until(lost.exists)
        elif (marks / "successor is attempt 0").exists() and not finished.exists():
            before = written()
            finished.touch()
            wait_until(lambda: written() != before)
            (marks / f"late write: {written() != before}").touch()
        return values

    yield passed_through
    assert {"successor is attempt 0", "late write: True"} <= {mark.name for mark in marks.iterdir()}


def test_a_dataset_has_the_accepted_attempts_rows_under_the_usual_names(spark, tmp_path, disturbed):
    frame = spark.range(1, 41, numPartitions=1).withColumn(ORDER, F.col("id"))
    target = Target(Location.of(tmp_path / "out"), lambda batch: {"id": disturbed(batch.column("id").to_numpy())})
    write_parts(frame, F.lit(0), (F.col("id") - 1) / 40, [Part(40, [target])], row_bytes=FILE_BYTES / 10)
    assert np.array_equal(whole(open_dataset(tmp_path / "out"))["id"], IDS)
    assert target.root.children() == ["_common_metadata", *(f"part-{n:05d}.parquet" for n in range(4))]


def test_predictions_are_the_accepted_attempts(spark, tmp_path, disturbed):
    class Echo(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return disturbed(model_input["id"].to_numpy())

    mlflow.pyfunc.save_model(tmp_path / "model", python_model=Echo(), pip_requirements=[])
    rows = spark.range(1, 41, numPartitions=1).repartitionById(4, (F.col("id") % 4).cast("int"))
    output = ScoredTable(Location.of(tmp_path / "out"), overwrite=False)
    score_rows(rows, SavedModel(tmp_path / "model"), output, "", {}, allow_out_of_range=False)
    assert np.array_equal(pd.read_parquet(tmp_path / "out").sort_values("id")["prediction"], IDS)
