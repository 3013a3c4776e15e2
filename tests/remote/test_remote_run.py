"""One run in which nothing is shared through a disk: the source and the store are on S3, and Spark is a cluster."""

import os
import queue
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import mlflow
import pyspark
import pytest
from mlflow import MlflowClient

from remote.servers import forwarding, free_ports, listens, server
from support.made_runs import TRUE_SLOPE, finished, made_run
from support.projects import project, run_json, table, trimtab
from trimtab import InputError, open_dataset
from trimtab.compare.champion_inputs import columns_to_keep
from trimtab.models.warm_start import fetch_warm_start
from trimtab.runs.context import StepContext
from trimtab.runs.run_folder import RunFolder
from trimtab.serving.recipe import Recipe
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location
from trimtab.tracking.relay import Relay

STORE = "s3://bucket/a store"


@pytest.fixture(scope="module")
def spark_cluster(s3, tmp_path_factory):
    folder, (port, *pages) = tmp_path_factory.mktemp("spark"), free_ports(3)
    home, url = Path(pyspark.__file__).parent, f"spark://127.0.0.1:{port}"
    quick = "-XX:TieredStopAtLevel=1 -Dspark.master.rest.enabled=false"
    environment = {**os.environ, "SPARK_HOME": str(home), "SPARK_DAEMON_JAVA_OPTS": quick}

    def daemon(name, *arguments):
        return [home / "bin/spark-class", f"org.apache.spark.deploy.{name}", "--host", "127.0.0.1", *arguments]

    master = daemon("master.Master", "--port", port, "--webui-port", pages[0])
    worker = daemon(
        "worker.Worker", "--webui-port", pages[1], "--cores", 2, "--memory", "2g", "--work-dir", folder / "work", url
    )
    with (
        server(master, folder / "master.log", lambda: listens(port), env=environment),
        server(worker, folder / "worker.log", lambda: listens(pages[1]), env=environment),
    ):
        yield url, folder / "work"


def test_a_whole_run_passes_on_s3_with_executors_of_their_own(s3, tracking_uri, spark_cluster, tmp_path):
    master, work = spark_cluster
    conf = {"spark.executor.cores": 1, "spark.pyspark.python": sys.executable, "spark.sql.shuffle.partitions": 4}
    (tmp_path / "models.py").write_text("from trimtab.serving.builtin import linear\nbuild = linear")
    for part in range(2):
        with Location.of(f"s3://bucket/rows/{part}.parquet").open_write() as rows:
            table(4000, seed=part).to_parquet(rows)
    file = project(
        tmp_path,
        source="s3://bucket/rows",
        exclude=["id"],
        spark={"master": master, "conf": {**conf, "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1"}},
        models=[{"name": "m", "build": "models.py:build", "params": {"learning_rate": 0.01}}],
        train={"strategy": "average", "workers": 2, "batch_size": 16},
    )
    refused = trimtab("run", file, "--store", STORE)
    assert refused.returncode == 2 and "Set tracking.uri or MLFLOW_TRACKING_URI" in refused.stderr

    options = "--store", STORE, "--run-id", "one", "--set", f"tracking.uri={tracking_uri}"
    summary, _ = run_json(file, *options)
    assert len(list(work.glob("app-*/*/stderr"))) == 2
    assert open_dataset(summary["dataset"]["uri"] + "/train").num_rows == summary["dataset"]["rows"]["train"]
    assert MlflowClient(tracking_uri).get_model_version("test", "1").run_id == summary["mlflow"]["run_id"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["models.py", "pipeline.yaml"]
    folder = Location.of(summary["folder"])
    assert not [name for name in folder.files() if b"test-secret" in (folder / name).read_bytes()]
    assert run_json(file, *options)[1].count(": reused") == len(summary["seconds"])

    (folder / "notes.txt").write_bytes(b"mine")
    assert trimtab("clean", "--store", STORE, "--keep", "0", "--yes").returncode == 0
    assert list(folder.files()) == ["notes.txt"]


def test_the_model_at_a_servers_alias_is_compared_with_and_started_from(tracking_uri, tmp_path, monkeypatch):
    def started_from(run_id, model):
        run = made_run(tmp_path, "served", run_id, 1.0, warm_start=model, **settings)
        return fetch_warm_start(StepContext(run, Location.of(tmp_path / run_id), {}, print, print))

    settings = {"tracking": {"uri": tracking_uri}}
    try:
        first = finished(tmp_path, "served", "first", 0.3, **settings)
        second = finished(tmp_path, "served", "second", TRUE_SLOPE, day=1, **settings)
        assert [summary["mlflow"]["promotion"]["outcome"] for summary in (first, second)] == ["first", "better"]
        assert second["comparison"]["seen_rows"] == 0
        assert MlflowClient(tracking_uri).get_model_version_by_alias("served", "champion").version == "2"
        assert [feature.name for feature in started_from("warm", "models:/served@champion").features] == ["x", "colour"]
        with pytest.raises(InputError, match=r"^warm_start: MLflow does not give models:/served@none"):
            started_from("cold", "models:/served@none")
        monkeypatch.setattr(os, "environ", dict(os.environ))
        narrow = made_run(tmp_path, "served", "narrow", 1.0, exclude=["colour"], **settings)
        kept, was_away = columns_to_keep(StepContext(narrow, None, {}, print, print))
        assert (kept.names, was_away) == (["x", "colour"], False)
    finally:
        mlflow.set_tracking_uri(None)


def test_metrics_wait_while_mlflow_is_away_and_arrive_when_it_is_back(tracking_uri, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    [port], said = free_ports(1), queue.SimpleQueue()
    pipeline = load_pipeline(project(tmp_path, tracking={"uri": f"http://127.0.0.1:{port}", "experiment": "away"}))
    run = RunFolder.open(pipeline, Location.of(tmp_path / "store"), "one")
    relay = Relay(run, "0001-000000", [Recipe("m", "mlp", {}, "", 0, 1)], said.put)
    history = [{"epoch": epoch, "rows": 9, "loss": 1 / epoch, "validation": {}} for epoch in (1, 2, 4)]
    try:
        # Away at the start, and then again in mid-run. An epoch comes twice after a restart.
        for part in (history[:2], history[1:]):
            relay.epochs("m", part)
            assert "MLflow does not take the metrics" in said.get(timeout=300)
            with forwarding(port, urlsplit(tracking_uri).port):
                assert said.get(timeout=300) == "MLflow is back"
                for _ in range(600):
                    if part[-1]["epoch"] in dict(logged_losses(tracking_uri)):
                        break
                    time.sleep(0.5)
    finally:
        relay.stop()
        mlflow.set_tracking_uri(None)
    assert logged_losses(tracking_uri) == [(1, 1), (2, 0.5), (4, 0.25)]


def logged_losses(tracking_uri):
    client = MlflowClient(tracking_uri)
    runs = client.search_runs([client.get_experiment_by_name("away").experiment_id], "run_name = 'm'")
    return sorted((p.step, p.value) for run in runs for p in client.get_metric_history(run.info.run_id, "loss"))
