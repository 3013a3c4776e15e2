"""DAGs as they are parsed, and what their tasks would run."""

import json
import runpy
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pendulum
import pytest
from airflow.sdk import DAG, TaskGroup, task
from airflow.sdk.exceptions import AirflowFailException

from support.manual import python_of
from support.projects import ROOT, project, table
from trimtab import InputError
from trimtab.runners.airflow import Deployment, as_of, parity_group, pipeline_dag, pipeline_group, scan_task
from trimtab.runners.airflow.task import set_options
from trimtab.spec.graph import STEPS
from trimtab.spec.loading import parse_assignments

PARSE = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
bag = DagBag(sys.argv[1])
heavy = sorted({"keras", "mlflow", "pyspark", "tensorflow"} & sys.modules.keys())
print(json.dumps({"dags": sorted(bag.dag_ids), "errors": bag.import_errors, "heavy": heavy}))
"""
DAY = datetime(2026, 3, 1, tzinfo=UTC)
NEXT, NOW = DAY + timedelta(days=1), DAY + timedelta(days=40)


@pytest.fixture
def file(tmp_path):
    return project(tmp_path, name="my.model", schedule="0 3 * * *")


def test_the_examples_parse_without_tensorflow_or_spark():
    done = subprocess.run([sys.executable, "-c", PARSE, ROOT / "dags"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    dags = ["churn", "churn_pods", "orders", "orders_deploy"]
    assert json.loads(done.stdout.splitlines()[-1]) == {"dags": dags, "errors": {}, "heavy": []}


def test_the_manuals_dags_parse(tmp_path):
    project(tmp_path / "churn", name="churn")
    (tmp_path / "page.py").write_text(python_of("airflow.md"))
    found = runpy.run_path(str(tmp_path / "page.py"))
    assert found["dag"].task_ids and found["training"].children


@pytest.mark.parametrize("deployment", [None, Deployment("registry")])
def test_the_tasks_are_the_step_graph_and_publish_alone_decides_the_state(file, deployment):
    dag = pipeline_dag(file, deployment=deployment)
    assert {task.task_id: task.upstream_task_ids for task in dag.tasks} == {s.name: set(s.after) for s in STEPS}
    assert [(task.task_id, task.trigger_rule) for task in dag.leaves] == [("publish", "all_done")]


def test_the_schedule_is_the_files_in_utc_unless_one_is_given(file):
    timetable = pipeline_dag(file, start_date=pendulum.datetime(2026, 1, 1, tz="Asia/Tokyo")).timetable
    assert (timetable.expression, timetable.timezone) == ("0 3 * * *", "UTC")
    assert pipeline_dag(file, schedule=None).schedule is None
    assert pipeline_dag(file, overrides={"schedule": None}).schedule is None


def test_the_users_retries_win(file):
    assert pipeline_dag(file).get_task("train").retries == 2
    assert pipeline_dag(file, default_args={"retries": 5}).get_task("train").retries == 5
    assert pipeline_dag(file, default_args={"retries": 5}, task_args={"retries": 0}).get_task("train").retries == 0
    with DAG("own") as dag, TaskGroup("outer", default_args={"retries": 7}):
        pipeline_group(file)
    assert dag.get_task("outer.my_model.train").retries == 7


@pytest.mark.parametrize(
    ("logical_date", "interval", "run_after", "expected"),
    [
        pytest.param(DAY, (DAY, DAY), DAY, DAY, id="cron"),
        pytest.param(DAY, (DAY, NEXT), NEXT, NEXT, id="data interval"),
        pytest.param(DAY, (NOW, NOW), NOW, DAY, id="triggered for a past date"),
        pytest.param(None, (None, None), NOW, NOW, id="no logical date"),
    ],
)
def test_as_of_is_the_end_of_the_runs_own_period(logical_date, interval, run_after, expected):
    times = dict(zip(("data_interval_start", "data_interval_end"), interval, strict=True))
    assert as_of(SimpleNamespace(logical_date=logical_date, run_after=run_after, **times)) == expected


def test_overrides_reach_the_step_with_their_types():
    texts = ["1e-3", "2026-03-01", "true", "", "a: b # c", "two\nlines", "é 😀 \\ '\"", "x " * 200]
    values = [*texts, 1e-5, 3, None, False, date(2026, 3, 1), DAY, {"b": texts, "a": [texts, {}]}]
    overrides = {f"key{index}": value for index, value in enumerate(values)}
    converted = {"path": Path("/a b"), "time": pendulum.datetime(2026, 3, 1), "units": (4, 2)}
    parsed = parse_assignments(set_options(overrides | converted)[1::2])
    assert parsed == overrides | {"path": "/a b", "time": DAY, "units": [4, 2]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"overrides": {"train.epoch": 1}}, "Did you mean 'epochs'"),
        ({"overrides": {"exclude": frozenset("a")}}, "exclude is not a plain value"),
        ({"python": "python3", "deployment": Deployment("registry")}, "Keep one"),
        (
            {"overrides": {"kubernetes.secrets": ["trimtab-mlflow-admin"]}, "deployment": Deployment("registry")},
            "holds MLflow's administrator",
        ),
    ],
)
def test_a_mistake_is_found_when_the_dag_is_parsed(file, arguments, message):
    with pytest.raises(InputError, match=message):
        pipeline_dag(file, **arguments)


def test_a_process_that_leaves_no_report_is_described(file, tmp_path):
    python = tmp_path / "python"
    shard = pipeline_dag(file, python=python).get_task("shard")
    absent = shard.run_step([], {})
    assert not absent.retry and "Set python=" in absent.message
    python.write_text("#!/bin/sh\necho last words\nkill -9 $$\n")
    python.chmod(0o755)
    killed = shard.run_step([], {})
    assert killed.retry and killed.exit_status
    assert killed.message == "shard: its process was killed by signal 9 and left no report.\nlast words"


@pytest.mark.parametrize("checkout", ["bundles/dags/versions/1", f"git/.worktrees/{'a' * 40}"])
def test_no_run_is_kept_in_a_checkout_that_airflow_replaces(tmp_path, monkeypatch, checkout):
    monkeypatch.setenv("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH", str(tmp_path / "bundles"))
    monkeypatch.delenv("TRIMTAB_STORE", raising=False)
    (tmp_path / checkout).mkdir(parents=True)
    (tmp_path / "dags").symlink_to(tmp_path / checkout)
    file = project(tmp_path / "dags")
    for store, said in ((None, "Set store= or TRIMTAB_STORE"), (tmp_path / "store", "Cannot start absent")):
        assert said in executed(pipeline_dag(file, store=store, python="absent").get_task("shard"))[1]


def executed(check):
    """Renders and executes a task as Airflow's task runner does. Returns its XComs, and the error that ended it."""
    pushed = {}
    times = dict.fromkeys(("logical_date", "data_interval_start", "data_interval_end", "run_after"), DAY)
    run = SimpleNamespace(dag_id="own", run_id="r", **times)
    context = {"dag_run": run, "ti": SimpleNamespace(xcom_push=pushed.__setitem__), "ds": "2026-03-01"}
    check.render_template_fields(context)
    try:
        check.execute(context)
    except AirflowFailException as error:
        return pushed, str(error)
    return pushed, None


def test_a_scan_task_passes_or_fails_at_once_with_the_finding(tmp_path):
    table(9).assign(gap=[1, 2, None, 4, 5, 6, 7, 8, 9]).to_parquet(tmp_path / "2026-03-01.parquet")
    with DAG("own"):
        strict = scan_task(f"{tmp_path}/{{{{ ds }}}}.parquet")
        lenient = scan_task(tmp_path / "2026-03-01.parquet", allow_nulls=True, task_id="lenient")
    pushed, error = executed(strict)
    assert pushed == {"check": {"passed": False, "cause": "missing_value"}}
    assert error.startswith("scan-data: Column 'gap' has a missing value in 1 row, first in row 2")
    assert executed(lenient) == ({"check": {"passed": True, "cause": None}}, None)


def test_a_parity_group_follows_its_model_and_gives_the_commands_own_error(file):
    with DAG("own") as dag:
        parity_group(file, model=task(lambda: "models:/m/1", task_id="train")())
        parity_group(file, model="{{ ds }}.keras", group_id="absent")
        with pytest.raises(InputError, match="either model= or loader="):
            parity_group(file)
    assert dag.get_task("my_model_parity.parity").upstream_task_ids == {"train", "my_model_parity.materialize"}
    _, error = executed(dag.get_task("absent.parity"))
    assert error.startswith(f"--model: {file.parent}/2026-03-01.keras does not exist")
