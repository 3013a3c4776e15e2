"""The same rows from pandas, JSON, CSV, `spark_udf` and `trimtab predict`. The oracle is what training was fed."""

import base64
import io
import json
import os
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mlflow.utils.proto_json_utils import dump_input_data
from PIL import Image
from pyspark.errors import PySparkException
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from support.projects import materialized, project, whole
from support.served_models import OTHERS, scored, served, write_untrained
from trimtab import open_dataset
from trimtab.serving.kinds.column import column_of
from trimtab.serving.model import ServedModel
from trimtab.tracking.model_folder import NETWORK_FOLDER

ZONE, ROWS, TOLERANCE = "spark.sql.session.timeZone", 60, 1e-6
REPEATED_HOUR = datetime(2026, 11, 1, 5, 30, tzinfo=UTC)  # New York's clocks show 1:30 now, and again in an hour.
VECTOR = pa.struct({"size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())})


def png(shade):
    Image.fromarray(np.array([[0, shade], [200, 255]], np.uint8)).save(file := io.BytesIO(), "png")
    return file.getvalue()


COLUMNS = {
    "Size": ("number", pa.float64(), lambda i: i / 7),
    "price": ("number", pa.decimal128(8, 2), lambda i: Decimal(i * 37) / 100),
    "counter": ("number", pa.int64(), lambda i: 2**60 + i),
    "paid": ("number", pa.bool_(), lambda i: i % 3 == 0),
    "code": ("category", pa.string(), lambda i: ["007", "7", "1.10", "1.1"][i % 4]),
    "land": ("category", pa.string(), lambda i: ["NA", "None", "null", 'a,"b"\nÖ', "EU"][i % 5]),
    "agreed": ("category", pa.string(), lambda i: ["TRUE", "False", "true"][i % 3]),
    "term": ("category", pa.string(), lambda i: ["31/01/2026", "28/02/2026"][i % 2]),
    "floor": ("category", pa.int32(), lambda i: i % 4 - 1),
    "account": ("category", pa.int64(), lambda i: 2**62 + i % 3),
    "rate": ("category", pa.decimal128(6, 3), lambda i: Decimal(["0.3", "19.99", "0.007"][i % 3])),
    "dose": ("category", pa.float32(), lambda i: [0.1, 0.7][i % 2]),
    "member": ("category", pa.bool_(), lambda i: i % 2 == 0),
    "day": ("category", pa.date32(), lambda i: date(2026, 1, 1 + i % 3)),
    "born": ("time", pa.date32(), lambda i: date(1980 + i % 30, 2, 3)),
    "instant": ("time", pa.timestamp("us", "UTC"), lambda i: REPEATED_HOUR + timedelta(hours=i - 30)),
    "clock": ("time", pa.timestamp("us"), lambda i: datetime(2026, 3, 8, i % 24, 30)),
    "patch": ("tensor", pa.list_(pa.list_(pa.float64())), lambda i: [[i / 60, 0], [0, 1]]),
    "steps": ("sequence", pa.list_(pa.float64()), lambda i: [i / 9] * (i % 4)),
    "words": ("sequence", pa.list_(pa.string()), lambda i: ["NA", "007", "a b"][: i % 4]),
    "clicks": ("sparse", VECTOR, lambda i: {"size": 5, "indices": [i % 5], "values": [2.0]}),
    "photo": ("image", pa.binary(), lambda i: png(4 * i)),
}
TOO_LARGE = ("counter", "account")


def source_table():
    """Each column is null in a row of its own, and all are in the last row."""
    columns = {
        name: pa.array([None if i in (place, ROWS - 1) else cell(i) for i in range(ROWS)], kind)
        for place, (name, (_, kind, cell)) in enumerate(COLUMNS.items())
    }
    return pa.table({"id": range(ROWS), **columns, "y": [i % 2 for i in range(ROWS)]})


def in_json(value):
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if type(value) is date:
        return f"{value}T00:00:00.000"  # As pandas writes a date.
    return float(value) if isinstance(value, Decimal) else value.isoformat()


def json_rows(as_text=TOO_LARGE):
    rows = json.loads(json.dumps(source_table().to_pylist(), default=in_json))
    return [row | {name: row[name] and str(row[name]) for name in as_text} for row in rows]


def csv_text():
    """Text is quoted and null is not. Small integers are floats, as pandas has them beside a null."""

    def cell(name, value):
        if isinstance(value, str | list | dict):
            return '"' + (value if isinstance(value, str) else json.dumps(value)).replace('"', '""') + '"'
        return "" if value is None else str(float(value) if name == "floor" else value)

    rows = json_rows(as_text=())
    return "\n".join([",".join(rows[0]), *(",".join(cell(*item) for item in row.items()) for row in rows)]) + "\n"


@pytest.fixture(scope="module")
def case(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("five")
    pq.write_table(source_table(), folder / "rows.parquet")
    features = {name.lower(): kind for name, (kind, _, _) in COLUMNS.items()}
    features["id"] = {"kind": "number", "scale": "none"}  # It finds a row again in the splits. The model ignores it.
    made, out, _ = materialized(spark, project(folder, source="rows.parquet", features=features, missing="fill"))
    model = write_untrained(folder / "model", made.encoding.features[:-1], made.encoding.label)
    loaded, expected = ServedModel(model / NETWORK_FOLDER), np.full(ROWS, np.nan)
    for split in ("train", "validation", "test"):
        stored = whole(open_dataset(out / split))
        expected[stored["id"].astype(int)] = loaded.network.predict(loaded.encoding.inputs(stored), 64)[:, 1]
    # The comparison can fail: losing any one column shows in the predictions.
    for name in COLUMNS:
        changed = loaded.predict(pd.DataFrame(json_rows()).assign(**{name: None}))["probability_1"]
        assert np.abs(changed - expected).max() > 100 * TOLERANCE, name
    with served(model, Path(sys.prefix), os.environ) as ask:
        udf = mlflow.pyfunc.spark_udf(spark, str(model))
        rows = spark.read.parquet(str(folder / "rows.parquet"))
        yield SimpleNamespace(folder=folder, model=model, expected=expected, ask=ask, udf=udf, rows=rows)


@pytest.fixture
def in_zone(spark):
    yield lambda zone: spark.conf.set(ZONE, zone) if zone else spark.conf.unset(ZONE)
    spark.conf.set(ZONE, "UTC")


def as_text(rows, names):
    return rows.withColumns({name: F.col(name).cast("string") for name in names})


def through_udf(case, rows, *arguments):
    predicted = rows.select("id", case.udf(*arguments or [F.struct("*")]).alias("p")).collect()
    return [row.p.probability_1 for row in sorted(predicted)]


def test_all_five_give_what_training_would(spark, case, in_zone, tmp_path):
    def answered(body):
        status, answer = case.ask(body)
        assert status == 200, answer
        return [row["probability_1"] for row in answer["predictions"]]

    def written(source, name):
        scored(spark, case.model, source, tmp_path / name)
        return pd.read_parquet(tmp_path / name).sort_values("id")["probability_1"]

    frame = source_table().to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    rows = as_text(case.rows, TOO_LARGE)
    (tmp_path / "rows.csv").write_text(csv_text())
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, json_rows(as_text=()))))
    found = {
        "pandas": mlflow.pyfunc.load_model(str(case.model)).predict(frame)["probability_1"],
        "JSON": answered({"dataframe_records": json_rows()}),
        "JSON, row by row": [answered({"dataframe_records": [row]})[0] for row in json_rows()],
        "CSV": answered(csv_text()),
        "spark_udf": through_udf(case, rows),
        "spark_udf, by place": through_udf(case, rows, *COLUMNS),
        "predict": written(case.folder / "rows.parquet", "utc"),
        "predict from CSV": written(tmp_path / "rows.csv", "csv"),
        "predict from JSON": written(tmp_path / "rows.jsonl", "json"),
    }
    for zone in ("America/New_York", "Asia/Kolkata"):
        in_zone(zone)
        zoned = as_text(rows, ["clock"]).withColumn("instant", F.date_format("instant", "yyyy-MM-dd HH:mm:ssXXX"))
        found[f"spark_udf in {zone}"] = through_udf(case, zoned)
        found[f"predict in {zone}"] = written(case.folder / "rows.parquet", zone.replace("/", "-"))
    for way, probabilities in found.items():
        np.testing.assert_allclose(probabilities, case.expected, rtol=0, atol=TOLERANCE, equal_nan=False, err_msg=way)


@pytest.mark.parametrize(
    ("label", "plain"),
    [
        (column_of("y", "class", "date", values=[f"2026-01-{day}" for day in range(10, 20)]), lambda x: str(x)[:10]),
        (column_of("y", "tensor", shape=[2]), lambda x: np.round(list(x), 5).tolist()),
    ],
    ids=["dates", "arrays"],
)
def test_spark_vectors_go_in_and_any_label_comes_out(spark, tmp_path, label, plain):
    model = write_untrained(tmp_path / "model", [one for one in OTHERS if one.name == "clicks"], label)
    vectors = [*(Vectors.sparse(5, [i], [9.0]) for i in range(5)), *map(Vectors.dense, -9 * np.eye(5)), None]
    expected = mlflow.pyfunc.load_model(str(model)).predict(pd.DataFrame({"clicks": vectors}))["prediction"].map(plain)
    assert expected.map(str).nunique() > 1
    rows = spark.createDataFrame(list(enumerate(vectors)), ["id", "clicks"]).coalesce(1)
    predicted = rows.select(mlflow.pyfunc.spark_udf(spark, str(model))(F.struct("*"))).collect()
    assert [plain(row.prediction) for [row] in predicted] == list(expected)
    rows.write.parquet(str(tmp_path / "rows"))
    scored(spark, model, tmp_path / "rows", tmp_path / "out")
    assert list(pd.read_parquet(tmp_path / "out")["prediction"].map(plain)) == list(expected)


def test_times_that_spark_may_have_shifted_are_refused_by_name(spark, case, in_zone, monkeypatch):
    rows = as_text(case.rows, TOO_LARGE)
    in_zone("America/New_York")
    with pytest.raises(PySparkException, match=r"Column 'instant' holds times .* shifted to America/New_York"):
        through_udf(case, rows)
    # With an `env_manager`, a task starts a server, which inherits its variables, and posts the rows as JSON.
    frame = pd.DataFrame(json_rows()).assign(instant=rows.select("instant").toPandas()["instant"])
    posted = pd.DataFrame(**json.loads(dump_input_data(frame))["dataframe_split"])
    for name, value in spark.range(1, numPartitions=1).rdd.map(lambda _: dict(os.environ)).collect()[0].items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=r"Column 'instant' holds times with no zone.*date_format"):
        ServedModel(case.model / NETWORK_FOLDER).predict(posted)


def test_what_a_request_has_lost_is_refused_by_name(case):
    header, first, *_ = csv_text().splitlines()
    for body, said in (
        ({"dataframe_records": json_rows(as_text=["counter"])}, "Column 'account' holds integers that floats have"),
        (f"{header}\n{first},extra\n", "Expected 24 columns, got 25"),
        (f"{header},code\n{first},7\n", "Two columns are named 'code'"),
        (pd.DataFrame(json_rows()).to_csv(index=False), "Column 'words' must hold"),
    ):
        status, answer = case.ask(body)
        assert status == 400 and said in json.dumps(answer)
