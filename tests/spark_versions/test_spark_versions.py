"""One program, `journey.py`, gives the same datasets on Spark 3.5, on the pinned Spark and through Spark Connect."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pyspark
import pytest
import yaml

from remote.servers import free_ports, listens, server
from support.projects import ROOT, project, table, table_in, trimtab

PYTHONS = {"3.5": ROOT / ".venvs/lowest-all/bin/python", "pinned": sys.executable, "connect": sys.executable}
QUICK = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}
SHOPS = {"red": 2**60 + 1, "green": 2**60 + 2, "blue": None}
"""As floats, the two would be one."""
SQL = """
WITH recent AS (SELECT * FROM source WHERE day < :end)
SELECT x * :factor AS x, colour, recent.store, floors, day, y FROM recent LEFT JOIN stores USING (store);
"""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Each needs something that Spark 3.5 or Spark Connect lacks."""
    folder, rows = tmp_path_factory.mktemp("sources"), table(600).drop(columns="id")
    rows.replace({"colour": {"green": "grün"}}).to_csv(
        folder / "a.csv", sep=";", decimal=",", index=False, encoding="cp1252"
    )
    (folder / "a.json").write_text("\n".join(json.dumps(row, indent=1) for row in rows.to_dict("records")))
    dated = rows.assign(store=np.resize(["007", "7", "08"], 600), day=[f"2026-02-{1 + i % 27:02d}" for i in range(600)])
    dated.to_parquet(folder / "lake", partition_cols=["store"])
    dated[:90].assign(x=np.arange(90)).to_parquet(folder / "test.parquet")
    pd.DataFrame({"store": ["007", "7", "08"], "floors": np.float16([1, 2, 3])}).to_parquet(folder / "stores.parquet")
    joined = {"path": "lake", "views": {"stores": "stores.parquet"}, "test": "test.parquet", "window": "60d"}
    database = {"url": "jdbc:derby:memory:shop", "partitionColumn": "count"}
    documents = {
        "csv": {"source": "a.csv"},
        "json": {"source": "a.json", "materialize": {"shuffle": False}},
        "jdbc": {"source": {"format": "jdbc", "table": "ROWS_", "options": database}},
        "joined": {"source": {**joined, "sql": SQL, "params": {"factor": 2}}, "split": {"time": "day"}},
    }
    for name, document in documents.items():
        (folder / f"{name}.yaml").write_text(
            yaml.safe_dump({"name": name, "label": "y", "task": "classification"} | document)
        )
    frame = table(2000)
    frame["pair"] = np.random.default_rng(0).normal(size=(2000, 2)).tolist()
    frame["seen"] = pd.date_range("2026-01-01", periods=2000, freq="37min", tz="UTC").as_unit("us")
    frame["shop"] = pd.array([SHOPS[colour] for colour in frame["colour"]], "Int64")
    frame.to_parquet(folder / "frame.parquet")
    return folder


@pytest.fixture(scope="module")
def connect_server(tmp_path_factory):
    home, [port] = Path(pyspark.__file__).parent, free_ports(1)
    settings = {"connect.grpc.binding.address": "127.0.0.1", "connect.grpc.binding.port": port, "ui.enabled": "false"}
    settings |= {"python.daemon.module": "trimtab.ingest.spark.daemon", "sql.shuffle.partitions": 4}  # Both for speed.
    command = [home / "bin/spark-submit", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    command += ["--master", "local[2]", *(f"--conf=spark.{key}={value}" for key, value in settings.items())]
    log, environment = tmp_path_factory.mktemp("connect") / "log", os.environ | QUICK | {"SPARK_HOME": str(home)}
    with server([*command, "spark-internal"], log, lambda: listens(port), env=environment):
        yield f"sc://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def journey(request, sources, tmp_path_factory):
    @cache
    def made(kind):
        folder, environment = tmp_path_factory.mktemp("journey"), os.environ | QUICK
        del environment["PYSPARK_PYTHON"]
        master = "local[2]"
        if kind == "connect":  # With no Java of its own.
            master, environment["JAVA_HOME"] = request.getfixturevalue("connect_server"), str(folder)
        command = [PYTHONS[kind], Path(__file__).with_name("journey.py"), master, sources]
        return folder, subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=1200
        )

    def folder_of(kind):
        folder, done = made(kind)
        assert done.returncode == 0, done.stderr[-6000:]
        return folder

    return folder_of


@pytest.mark.parametrize("kind", PYTHONS)
def test_a_frame_becomes_a_scored_frame(journey, sources, kind):
    folder = journey(kind)
    found = json.loads((folder / "found.json").read_text())
    assert found["version"].startswith("3.5." if kind == "3.5" else pyspark.__version__)
    assert found["zone"] == "Asia/Tokyo" and all(check["passed"] for check in found["summary"]["checks"])
    assert not found["views"] and 2300 < len(table_in(folder / "drawn")) < 2700
    rows, scored = pd.read_parquet(sources / "frame.parquet"), pd.read_parquet(folder / "scored").sort_values("id")
    mlflow.set_tracking_uri(found["summary"]["mlflow"]["tracking_uri"])
    expected = mlflow.pyfunc.load_model("models:/journey/1").predict(rows[["x", "pair", "seen", "shop"]])
    assert np.allclose(scored["probability_yes"], expected["probability_yes"], 0, 1e-6)
    assert ((scored["probability_yes"] > 0.5) == (scored["y"] == "yes")).mean() > 0.75
    if kind == "connect":
        predicted = pd.read_parquet(folder / "predicted").sort_values("id")
        assert np.allclose(predicted["probability_yes"], expected["probability_yes"], 0, 1e-6)


@pytest.mark.parametrize("kind", ["3.5", "connect"])
def test_every_dataset_is_the_pinned_sparks(journey, kind):
    splits = [
        f"{name}/{split}" for name in ("csv", "json", "jdbc", "joined") for split in ("train", "validation", "test")
    ]
    for name in ("written", *splits):
        ours, theirs = (table_in(journey(one) / name).to_pylist() for one in ("pinned", kind))
        assert ours == theirs and ours, name


@pytest.mark.parametrize("kind", PYTHONS)
def test_a_model_knows_which_features_its_query_derived(journey, kind):
    encoding = json.loads((journey(kind) / "joined.json").read_text())
    derived = {name: (one["inputs"], one["shadows"]) for name, one in encoding["query"]["derived"].items()}
    assert derived == {"x": (["x"], True), "floors": (None, False)}
    assert "2" in encoding["query"]["derived"]["x"]["text"]


def test_a_setting_that_a_connect_server_cannot_take_is_named(connect_server, tmp_path):
    file = project(tmp_path, table(100), spark={"master": connect_server, "conf": {"spark.driver.memory": "1g"}})
    done = trimtab("run", file)
    assert done.returncode == 2 and "spark.driver.memory is fixed when a Connect server starts" in done.stderr


def test_a_connect_server_that_is_away_fails_soon_and_hides_its_token(tmp_path):
    [port] = free_ports(1)
    file = project(tmp_path, table(100), spark={"master": f"sc://localhost:{port}/;token=${{env:FOR_SPARK}}"})
    done = trimtab("run", file, env=os.environ | {"FOR_SPARK": "open-sesame"})
    assert done.returncode == 1 and f"Spark Connect at sc://localhost:{port}" in done.stderr
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert b"open-sesame" not in b"".join([done.stderr.encode(), *stored])
