"""One real scheduler and few whole runs, which the tests share.

The scheduled run loses its worker once and passes. The backfill's period holds an infinite value, and is rejected.
"""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

from airflow_suite.services import path_of, running_airflow
from support.projects import project, table
from trimtab.spec.graph import STEPS

# Half a day ago, so that the next time on the schedule cannot come while the tests run.
TICK = (datetime.now(UTC) - timedelta(hours=12)).replace(minute=0, second=0, microsecond=0)
EARLIER = TICK - timedelta(days=10)
WINDOW = timedelta(days=2)
ROWS, EARLIER_ROWS = 4001, 703

BUILDER = """
import os, pathlib, signal
import keras

def build(inputs, outputs, marker):
    if not os.path.exists(marker):
        pathlib.Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    model = keras.Model(inputs, keras.layers.Dense(outputs, activation="softmax")(inputs["x"]))
    model.compile(keras.optimizers.SGD(0.2), "sparse_categorical_crossentropy")
    return model
"""
DAGS = """
from datetime import datetime
from airflow.sdk import DAG, task
from trimtab.runners.airflow import model_asset, pipeline_dag, pipeline_group, scan_task

FILE, TASK_ARGS = "../a project/pipeline.yaml", {"retry_delay": 0}

# The mark shows that text is not taken for a template, which would fail here.
mark = {"source.params.mark": "{{ undefined.name }}"}
pipeline_dag(FILE, overrides=mark, task_args=TASK_ARGS, start_date=datetime(2020, 1, 1))

with DAG("own"):
    @task.branch
    def choose():
        return "broken.materialize"

    @task
    def after():
        pass

    broken = pipeline_group(FILE, group_id="broken", overrides={"source.path": "absent.csv"}, task_args=TASK_ARGS)
    choose() >> [broken, pipeline_group(FILE, group_id="passed_over", task_args=TASK_ARGS)]
    broken >> after()

with DAG("scans", default_args={"retries": 1, "retry_delay": 0}):
    @task
    def find():
        return "../a project/clicks.parquet"

    found = find()
    scan_task(found, task_id="whole")
    scan_task(found, columns=["y"], task_id="labels")

with DAG("consumer", schedule=[model_asset("daily model")]):
    @task
    def receive(triggering_asset_events):
        return [event.extra["model_uri"] for event in triggering_asset_events[model_asset("daily model")]]

    receive()
"""


def period(end, rows, seed):
    """Rows from the window's first second to its last."""
    times = pd.date_range(end - WINDOW, end - timedelta(seconds=1), periods=rows).floor("s")
    return table(rows, seed).assign(placed=times)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("airflow") / "a project"
    earlier = period(EARLIER, EARLIER_ROWS, 1)
    earlier.loc[5, "x"] = np.inf
    frame = pd.concat([earlier, period(TICK - WINDOW, 50, 2), period(TICK, ROWS, 3), period(TICK + WINDOW, 60, 4)])
    sql = "SELECT x, y FROM source WHERE placed >= :start AND placed < :end AND colour != :mark"
    project(
        folder,
        frame,
        name="daily",
        schedule=f"0 {TICK.hour} * * *",
        source={"path": "data.csv", "sql": sql, "params": {"mark": "red"}, "window": "2d"},
        models=[{"name": "own", "build": "models.py:build", "params": {"marker": str(folder / "died")}}],
        train={"restarts": 0},  # So that a lost worker is left to Airflow.
        tracking={"register_as": "daily model"},
    )
    (folder / "models.py").write_text(BUILDER)
    earlier[["x", "y"]].to_parquet(folder / "clicks.parquet")
    return folder


@pytest.fixture(scope="module")
def airflow(folder):
    home, dags = folder.parent / "home", folder.parent / "dags"
    dags.mkdir()
    (dags / "dags.py").write_text(DAGS)
    with running_airflow(home, dags) as airflow:
        airflow.wait(lambda: airflow.get("/dags")["dags"] or airflow.get("/importErrors")["import_errors"], "the DAGs")
        assert airflow.get("/importErrors")["import_errors"] == []
        airflow.wait(lambda: airflow.runs("daily"), "the scheduler to start a run")
        airflow.post("/backfills", dag_id="daily", from_date=EARLIER.isoformat(), to_date=EARLIER.isoformat())
        for dag_id in ("own", "scans"):
            airflow.post(f"/dags/{dag_id}/dagRuns", logical_date=None)
        yield airflow


@pytest.fixture(scope="module")
def scheduled(airflow):
    return airflow.ended("daily", "scheduled")


@pytest.fixture(scope="module")
def backfill(airflow):
    return airflow.ended("daily", "backfill")


@pytest.fixture(scope="module")
def own(airflow):
    return airflow.ended("own", "manual")


@pytest.fixture(scope="module")
def mlflow(folder, scheduled):
    return MlflowClient(f"sqlite:///{folder}/.trimtab/mlflow.db")


def summary_of(folder, run):
    summaries = [json.loads(file.read_text()) for file in folder.glob(".trimtab/runs/daily/*/summary.json")]
    (found,) = [summary for summary in summaries if summary["run_id"].endswith(run["dag_run_id"])]
    return found


def attempts(airflow, run):
    return {name: (task["state"], task["try_number"]) for name, task in airflow.tasks(run).items()}


def test_a_scheduled_run_ends_with_a_registered_model(airflow, folder, scheduled, mlflow):
    summary = summary_of(folder, scheduled)
    assert (scheduled["state"], summary["status"]) == ("success", "passed"), summary["message"]
    assert summary["run_id"] == f"daily.{scheduled['dag_run_id']}"
    (version,) = mlflow.search_model_versions()
    assert (version.name, version.run_id) == ("daily model", summary["mlflow"]["run_id"])
    xcom = airflow.get(f"{path_of(scheduled)}/taskInstances/publish/xcomEntries/mlflow")
    assert xcom["value"] == summary["mlflow"]


def test_a_scheduled_run_sees_only_its_own_window(folder, scheduled):
    summary = summary_of(folder, scheduled)
    assert datetime.fromisoformat(summary["as_of"]) == TICK
    assert summary["dataset"]["rows"]["source"] == ROWS


def test_the_years_since_the_start_date_are_not_caught_up(airflow, scheduled, backfill):
    assert sorted(run["run_type"] for run in airflow.runs("daily")) == ["backfill", "scheduled"]


def test_status_1_is_retried(airflow, folder, scheduled):
    assert (folder / "died").exists()
    once = {step.name: ("success", 1) for step in STEPS}
    assert attempts(airflow, scheduled) == once | {"train": ("success", 2)}
    ((kind, message),) = airflow.errors(scheduled, "train")
    assert kind == "AirflowException" and "SIGKILL" in message


def test_a_backfill_gets_its_own_period(folder, backfill):
    summary = summary_of(folder, backfill)
    assert datetime.fromisoformat(summary["as_of"]) == EARLIER
    assert summary["dataset"]["rows"]["source"] == EARLIER_ROWS


def test_a_rejected_run_fails_at_once_with_the_reason_and_is_published(airflow, folder, backfill, mlflow):
    summary, tasks = summary_of(folder, backfill), attempts(airflow, backfill)
    assert (backfill["state"], summary["status"]) == ("failed", "rejected")
    assert (tasks["scan-data"], tasks["train"], tasks["publish"]) == (
        ("failed", 1),
        ("upstream_failed", 0),
        ("failed", 1),
    )
    assert "infinit" in summary["message"]
    for name in ("scan-data", "publish"):
        assert airflow.errors(backfill, name) == [("AirflowFailException", summary["message"])]
    published = mlflow.get_run(summary["mlflow"]["run_id"])
    assert (published.info.status, published.data.tags["trimtab.status"]) == ("FAILED", "rejected")


def test_publish_links_to_its_mlflow_run_passed_or_not(airflow, folder, scheduled, backfill):
    for run in (scheduled, backfill):
        ids = summary_of(folder, run)["mlflow"]
        links = airflow.get(f"{path_of(run)}/taskInstances/publish/links")["extra_links"]
        assert links["MLflow run"].endswith(f"/#/experiments/{ids['experiment_id']}/runs/{ids['run_id']}")


def test_status_2_in_a_group_fails_the_users_dag_at_once(airflow, folder, own):
    tasks = attempts(airflow, own)
    assert own["state"] == "failed"
    assert (tasks["broken.materialize"], tasks["broken.publish"]) == (("failed", 1), ("failed", 1))
    assert tasks["after"] == ("upstream_failed", 0)
    ((kind, message),) = airflow.errors(own, "broken.materialize")
    assert kind == "AirflowFailException" and "absent.csv" in message


def test_a_run_with_no_logical_date_is_as_of_when_it_was_asked_for(folder, own):
    summary = summary_of(folder, own)
    assert (own["logical_date"], summary["run_id"]) == (None, f"own.broken.{own['dag_run_id']}")
    assert datetime.fromisoformat(summary["as_of"]) == datetime.fromisoformat(own["run_after"])


def test_a_group_that_a_branch_skips_publishes_nothing(airflow, folder, own):
    assert {airflow.tasks(own)[f"passed_over.{step.name}"]["state"] for step in STEPS} == {"skipped"}
    assert not list(folder.glob(".trimtab/runs/daily/*passed_over*"))


def test_a_scan_takes_another_tasks_result_and_a_finding_is_not_retried(airflow):
    run = airflow.ended("scans", "manual")
    assert attempts(airflow, run) == {"find": ("success", 1), "whole": ("failed", 1), "labels": ("success", 1)}
    ((kind, message),) = airflow.errors(run, "whole")
    assert kind == "AirflowFailException" and "infinit" in message
    check = airflow.get(f"{path_of(run)}/taskInstances/whole/xcomEntries/check")
    assert check["value"]["passed"] is False


def test_only_the_new_version_is_an_asset_event_and_starts_a_dag(airflow, scheduled, backfill, own):
    (event,) = airflow.get("/assets/events")["asset_events"]
    assert (event["source_run_id"], event["extra"]["registered_version"]) == (scheduled["dag_run_id"], 1)
    consumer = airflow.ended("consumer", "asset_triggered")
    received = airflow.get(f"{path_of(consumer)}/taskInstances/receive/xcomEntries/return_value")
    assert received["value"] == ["models:/daily model/1"]


def test_airflow_listens_on_loopback_only(airflow, scheduled, backfill, own):
    assert airflow.listening_addresses() == {"127.0.0.1"}


def test_cleared_tasks_keep_their_time_and_announce_nothing_again(airflow, folder, scheduled, mlflow):
    """Last, since it changes the run that the others read."""
    before = summary_of(folder, scheduled)
    which = {"dag_run_id": scheduled["dag_run_id"], "task_ids": ["materialize", "publish"]}
    airflow.post("/dags/daily/clearTaskInstances", dry_run=False, only_failed=False, **which)
    again = airflow.ended("daily", "scheduled")
    tasks = attempts(airflow, again)
    assert (again["state"], tasks["materialize"], tasks["publish"]) == ("success", ("success", 2), ("success", 2))
    assert summary_of(folder, again) == before
    assert len(mlflow.search_model_versions()) == airflow.get("/assets/events")["total_entries"] == 1
