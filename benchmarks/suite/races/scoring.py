"""Scores rows with a registered model: a million through Spark, and one at a time."""

import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from suite import peer_spark, workloads
from suite.digest import digest
from suite.race import ROOT, Contender, Race, Target, Turn

ROWS, FILES, SINGLE_ROWS, UNITS = 1_000_000, 4, 100, [128, 64]
_TRAINED_ROWS = 20_000


def features():
    import pandas as pd

    return pd.DataFrame(workloads.rows("table")).drop(columns="label")


def write_table(folder: Path) -> None:
    table = features()
    for index, ids in enumerate(np.array_split(np.arange(ROWS), FILES)):
        table.iloc[ids % len(table)].assign(id=ids).to_parquet(folder / f"{index}.parquet", index=False)


def train_ours(folder: Path) -> None:
    import pandas as pd

    import trimtab

    rows = pd.DataFrame(workloads.rows("table"))[:_TRAINED_ROWS]
    rows.to_parquet(folder / "rows.parquet")
    kinds = {name: name.partition("_")[0] for name in rows.columns[:-1]}
    settings = {"name": "m", "source": str(folder / "rows.parquet"), "label": "label", "task": "classification"}
    settings |= {"features": kinds, "models": [{"name": "m", "build": "mlp", "params": {"units": UNITS}}]}
    summary = trimtab.run(settings | {"parity": {"enabled": False}, "train": {"epochs": 2}}, store=folder)
    next(Path(summary["folder"]).glob("blend/*/model")).rename(folder / "model")


def save_plain(folder: Path) -> None:
    """The same hidden layers on one array, which takes the categories' ids for numbers and so has less to do."""
    import keras
    import mlflow

    layers = [keras.layers.Dense(units, "relu") for units in UNITS]
    model = keras.Sequential([keras.Input([features().shape[1]]), *layers, keras.layers.Dense(2, "softmax")])
    signature = mlflow.models.infer_signature(features()[:2].to_numpy(np.float32), np.zeros((2, 2), np.float32))
    for name, is_exported in (("keras", False), ("exported", True)):
        mlflow.keras.save_model(model, str(folder / name), is_exported, signature=signature, pip_requirements=[])


def whole_commands(command: Callable[[Path], list]) -> Iterator[Turn]:
    import pyarrow.parquet as pq

    for number in itertools.count():
        with tempfile.TemporaryDirectory(prefix="trimtab-bench-") as name:
            output, start = Path(name, "scored"), time.perf_counter()
            subprocess.run([sys.executable, *command(output)], cwd=name, check=True)
            seconds = time.perf_counter() - start
            scored = pq.read_table(output, columns=["id", "prediction"]).drop_null()
        yield Turn(ROWS, seconds, "" if number else digest([{"id": scored["id"].to_numpy()}]))


def our_command(model: str, table: str) -> Iterator[Turn]:
    yield from whole_commands(lambda output: ["-m", "trimtab", "predict", model, table, output])


def udf_command(model: str, table: str) -> Iterator[Turn]:
    yield from whole_commands(lambda output: ["-m", __name__, model, table, output])


def score_with_udf(model: str, table: str, output: str) -> None:
    import mlflow
    from pyspark.sql import functions as F

    spark = peer_spark.session()
    rows = spark.read.parquet(table)
    score = mlflow.pyfunc.spark_udf(spark, model, "array<float>")
    given = F.struct(*(F.col(name).cast("float").alias(name) for name in rows.columns if name != "id"))
    rows.withColumn("prediction", score(given)).write.parquet(output)


def single_rows(model: str, is_encoded: bool) -> Iterator[Turn]:
    import mlflow

    loaded, table = mlflow.pyfunc.load_model(model), features()[:SINGLE_ROWS]
    given = table.to_numpy(np.float32) if is_encoded else table
    rows = [given[index : index + 1] for index in range(SINGLE_ROWS)]
    while True:
        start = time.perf_counter()
        answered = [len(loaded.predict(row)) for row in rows]
        yield Turn(SINGLE_ROWS, time.perf_counter() - start, digest([{"rows": np.array(answered)}]))


def _models() -> tuple[Path, Path]:
    serving = sorted((ROOT / "components/trimtab/serving").rglob("*.py"))  # A model carries its own copy.
    ours = workloads.cached("scoring-ours", train_ours, __file__, *serving)
    return ours / "model", workloads.cached("scoring-plain", save_plain, __file__)


def table_race(stack: ExitStack) -> Race:
    (ours, plain), table = _models(), workloads.cached("scoring-table", write_table, __file__)
    work, beside = "`trimtab predict` on a million rows", "MLflow's `spark_udf` on a plain Keras model"
    return Race(
        [
            Contender("trimtab", our_command, {"model": ours, "table": table}),
            Contender("spark_udf", udf_command, {"model": plain / "keras", "table": table}, most_turns=1),
            Contender("spark_udf, exported", udf_command, {"model": plain / "exported", "table": table}),
        ],
        [
            Target(work, beside, "trimtab", ["spark_udf"], 2),
            Target(work, f"{beside}, exported as a graph", "trimtab", ["spark_udf, exported"], None),
        ],
        turns=2,
        digest=digest([{"id": np.arange(ROWS)}]),
    )


def row_race(stack: ExitStack) -> Race:
    ours, plain = _models()
    work, beside = "one row through the served model", "MLflow's Keras flavour, given encoded input"
    return Race(
        [
            Contender("trimtab", single_rows, {"model": ours, "is_encoded": False}),
            Contender("keras", single_rows, {"model": plain / "keras", "is_encoded": True}),
            Contender("keras, exported", single_rows, {"model": plain / "exported", "is_encoded": True}),
        ],
        [
            Target(work, beside, "trimtab", ["keras"], 2),
            Target(work, f"{beside}, exported as a graph", "trimtab", ["keras, exported"], None),
        ],
        turns=3,
    )


RACES = {"scoring-table": table_race, "scoring-row": row_race}

if __name__ == "__main__":
    score_with_udf(*sys.argv[1:])
