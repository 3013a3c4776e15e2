"""The components in pipelines that are not ours."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from kfp import components, dsl

from kubeflow_suite.backend import ROOT, Backend
from kubeflow_suite.projects import REGISTRY, compiled, project, table, trimtab
from trimtab.runners.deployment import Deployment
from trimtab.runners.kubeflow.components import Steps, scan_task
from trimtab.store.packing import pack_project

materialize, shard = (
    components.load_component_from_file(ROOT / f"components/kubeflow/{name}.yaml") for name in ("materialize", "shard")
)
LOADER = """
import numpy as np
import trimtab

def batches(path):
    for batch in trimtab.open_dataset(path).batches(64):
        yield {"x": batch["x"], "noise": batch["noise"]}, np.roll(batch["y"], 1)
"""


@dsl.container_component
def other_trainer(dataset: dsl.Input[dsl.Dataset], plan: dsl.Input[dsl.Artifact], model: dsl.Output[dsl.Model]):
    code = Path(__file__).with_name("other_trainer.py").read_text()
    return dsl.ContainerSpec("python", ["python", "-c", code], [dataset.path, plan.path, model.path])


@dsl.container_component
def other_dataset(dataset: dsl.Output[dsl.Dataset]):
    return dsl.ContainerSpec("busybox", ["touch"], [dataset.path])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("theirs")


@pytest.fixture(scope="module")
def backend(folder):
    return Backend(folder, {"trimtab-env": {"TRIMTAB_STORE": folder / "store"}, "trimtab-credentials": {}})


@pytest.fixture(scope="module")
def runs(folder, backend):
    """Two runs from the checked-in YAML, with Kubeflow's caching left on and more rows the second time."""
    packed = trimtab("pack", project(folder / "project", shards=3)).stdout.strip()

    @dsl.pipeline
    def theirs():
        place = {"store": str(folder / "store"), "data": str(folder)}
        dataset = materialize(project=packed, job_id=dsl.PIPELINE_JOB_ID_PLACEHOLDER, **place).outputs["dataset"]
        plan = shard(project=packed, dataset=dataset).outputs["plan"]
        other_trainer(dataset=dataset, plan=plan)
        shard(project=packed, dataset=dataset, settings=["seed=1"])

    found = []
    for rows in (1000, 2003):
        table(rows).to_csv(folder / "data.csv", index=False)
        found.append(backend.run(compiled(theirs)))
        assert found[-1].statuses().get("other-trainer") == 0, found[-1].logs()
    return found


def test_materialize_and_shard_feed_another_trainer(backend, runs):
    tasks = runs[1].tasks
    trained = json.loads(backend.path(tasks["other-trainer"].outputs["model"]).read_text())
    stored = pq.read_table(Path(tasks["trimtab-materialize"].outputs["dataset"]["metadata"]["uri"], "train"))
    sizes = [len(ids) for ids in trained["row_ids"]]
    assert len(sizes) == 3 and max(sizes) - min(sizes) <= 1
    assert sorted(row for ids in trained["row_ids"] for row in ids) == sorted(stored["_row_id"].to_pylist())
    assert trained["accuracy"] > 0.75


def test_caching_left_on_reuses_no_stale_data(backend, runs):
    assert backend.cache
    rows = [run.tasks["trimtab-materialize"].outputs["metrics"]["metadata"] for run in runs]
    assert [counts["rows_source"] for counts in rows] == [1000, 2003]
    trained = json.loads(backend.path(runs[1].tasks["other-trainer"].outputs["model"]).read_text())
    assert sum(map(len, trained["row_ids"])) == rows[1]["rows_train"]


def test_an_input_made_with_other_settings_is_refused(runs):
    task = runs[0].tasks["trimtab-shard-2"]
    assert task.status == 2
    assert "The input 'dataset' is not the current result of materialize" in task.log


def test_a_dataset_from_elsewhere_is_refused(tmp_path, backend):
    steps = Steps(project(tmp_path), Deployment(REGISTRY))

    @dsl.pipeline
    def theirs():
        steps.task("shard", dataset=other_dataset().output)

    task = backend.run(compiled(theirs)).tasks["trimtab-shard"]
    assert task.status == 2
    assert task.log.startswith("The input 'dataset' has no readable trimtab.json.")


def test_scan_and_parity_take_uris_artifacts_and_a_loader(folder, backend, runs):
    (folder / "project/loader.py").write_text(LOADER)
    steps = Steps(folder / "project/pipeline.yaml", Deployment(REGISTRY))
    table(9).assign(**{"<b>": [0, 0, 0, 0, float("inf"), 0, 0, 0, 0]}).to_parquet(folder / "bad.parquet")

    @dsl.pipeline
    def theirs():
        dataset = steps.task("materialize", run_id=runs[1].id, data=str(folder), copy_files=False).outputs["dataset"]
        scan_task(steps.deployment, dataset)
        scan_task(steps.deployment, str(folder / "bad.parquet"), columns=["x", "<b>"])
        steps.parity_of(dataset, loader="loader.py:batches", data=str(folder))
        steps.parity_of(dataset, model=other_dataset().output, data=str(folder), against="absent")

    compiled_text = compiled(theirs)
    (folder / "project/loader.py").unlink()
    run = backend.run(compiled_text)
    ended = {"scan-artifact": 0, "scan": 3, "parity-of": 3, "parity-of-artifact": 2}
    assert run.statuses().items() >= ended.items(), run.logs()
    scanned = run.tasks["trimtab-scan-artifact"].outputs
    assert scanned["metrics"]["metadata"] == {"passed": 1}
    assert "in 2,003 rows" in backend.path(scanned["report"]).read_text()
    assert "Column '<b>' has infinity in 1 row, first in row 4" in run.tasks["trimtab-scan"].log
    assert "&lt;b&gt;" in (folder / "pods" / run.id / "trimtab-scan/outputs/report").read_text()
    assert "labels" in run.tasks["trimtab-parity-of"].log
    assert "the pipeline has no model 'absent'" in run.tasks["trimtab-parity-of-artifact"].log


def materialize_alone(tmp_path, **parameters):
    """The source is missing, so the step opens its run and stops before Spark."""
    packed, store = pack_project(project(tmp_path)), tmp_path / "store"

    @dsl.pipeline
    def theirs():
        given = {"job_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER, "store": str(store), **parameters}
        materialize(project=packed, **given)

    task = Backend(tmp_path, {}).run(compiled(theirs)).tasks["trimtab-materialize"]
    assert task.status == 2 and "Traceback" not in task.log, task.log
    return task.log, [json.loads(file.read_text()) for file in store.glob("runs/test/*/run.json")]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"job_id": f"run-{dsl.PIPELINE_JOB_ID_PLACEHOLDER}"}, "all runs would share one id"),
        ({"as_of": "yesterday"}, "as_of is 'yesterday', not a time"),
        ({"store": ""}, "There is no store"),
        ({"retries": -1}, "The parameter retries is not valid"),
    ],
)
def test_a_bad_parameter_starts_no_run(tmp_path, parameters, message):
    log, records = materialize_alone(tmp_path, **parameters)
    assert message in log
    assert not records


def test_as_of_replaces_the_scheduled_time(tmp_path):
    _, (record,) = materialize_alone(tmp_path, scheduled_at="2026-03-01T03:00:00Z", as_of="2025-01-01")
    assert datetime.fromisoformat(record["as_of"]) == datetime(2025, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("scheduled_at", ["{{$.not_known_to_this_server}}", "", "1970-01-01T00:00:00Z"])
def test_with_no_scheduled_time_a_run_is_as_of_its_start(tmp_path, scheduled_at):
    _, (record,) = materialize_alone(tmp_path, scheduled_at=scheduled_at)
    assert record["as_of"] == record["started"]
