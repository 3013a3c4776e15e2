"""One compiled pipeline, scheduled twice. The source goes bad between the two runs."""

import html
import json
import shutil

import numpy as np
import pytest
from mlflow import MlflowClient

from kubeflow_suite.backend import Backend
from kubeflow_suite.projects import REGISTRY, project, table, trimtab
from trimtab.spec.graph import STEPS
from trimtab.store.location import Location

BUILDER = """
import os
import keras

def build(inputs, outputs, note):
    assert note == "{{$.pipeline_job_uuid}} $(HOME) {{workflow.name}}"
    assert os.environ["WAREHOUSE_PASSWORD"] == "from-a-secret"
    hidden = keras.layers.Concatenate()(list(inputs.values()))
    model = keras.Model(inputs, keras.layers.Dense(outputs, activation="softmax")(hidden))
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
"""
SETTINGS = {
    "models": [
        {
            "name": "own",
            "build": "models.py:build",
            "params": {"note": "{{$.pipeline_job_uuid}} $(HOME) {{workflow.name}}"},
        }
    ],
    "kubernetes": {"secrets": ["warehouse"]},
}
MARKUP = "<img src=x>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a cluster")
    (folder / "data").mkdir()
    return folder


@pytest.fixture(scope="module")
def backend(folder):
    environment = {
        "TRIMTAB_STORE": folder / "store",
        "TRIMTAB_DATA": folder / "data",
        "TRIMTAB_MLFLOW_URL": "https://mlflow.example.com",
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
    }
    secrets = {"ml-credentials": {}, "warehouse": {"WAREHOUSE_PASSWORD": "from-a-secret"}}
    return Backend(folder, {"ml-env": environment, **secrets})


@pytest.fixture(scope="module")
def pipeline(folder):
    file = project(folder / "project", **SETTINGS)
    (file.parent / "models.py").write_text(BUILDER)
    done = trimtab("kubeflow", "compile", file, "--registry", REGISTRY, "--release", "ml", "--set", "train.epochs=4")
    assert done.returncode == 0, done.stderr
    shutil.rmtree(file.parent)  # Pods have only what was compiled.
    return done.stdout


@pytest.fixture(scope="module")
def passed(folder, backend, pipeline):
    table(4000).to_csv(folder / "data/data.csv", index=False)
    run = backend.run(pipeline, "2026-03-01T03:00:00Z")
    assert run.statuses() == {step.name: 0 for step in STEPS} | {"publish-2": 0}, run.logs()
    assert "publish: reused" in run.tasks["trimtab-publish"].log
    return run


@pytest.fixture(scope="module")
def rejected(folder, backend, pipeline, passed):
    frame = table(1000).rename(columns={"noise": MARKUP})
    frame.loc[7, MARKUP] = np.inf
    frame.to_csv(folder / "data/data.csv", index=False)
    return backend.run(pipeline, "2026-03-02T03:00:00Z")


def summary_of(folder, run):
    return json.loads((folder / "store/runs/test" / run.id / "summary.json").read_text())


def output(run, step, name):
    return run.tasks[f"trimtab-{step}"].outputs[name]


def test_the_commands_end_in_a_registered_model(folder, passed):
    summary, client = summary_of(folder, passed), MlflowClient(f"sqlite:///{folder}/mlflow.db")
    version = client.get_model_version_by_alias("test", "champion")
    assert version.tags["trimtab.run_id"] == passed.id
    assert version.tags["trimtab.as_of"] == "2026-03-01T03:00:00+00:00"
    assert client.get_run(version.run_id).info.status == "FINISHED"
    assert summary["models"][0]["rows_per_epoch"] == [summary["dataset"]["rows"]["train"]] * 4
    assert output(passed, "publish", "registered")["metadata"]["uri"] == f"models:/test/{version.version}"


def test_the_model_output_is_the_model_folder(backend, passed):
    model = output(passed, "blend", "model")
    copy, stored = Location.of(backend.path(model)), Location.of(model["metadata"]["uri"])
    assert set(copy.files()) == {*stored.files(), "trimtab.json"}
    assert "MLmodel" in stored.files()
    assert all((copy / name).read_bytes() == (stored / name).read_bytes() for name in stored.files())


def test_the_dataset_is_named_and_not_copied(folder, backend, passed):
    dataset = output(passed, "materialize", "dataset")
    assert [file.name for file in backend.path(dataset).iterdir()] == ["trimtab.json"]
    assert dataset["metadata"]["uri"] == summary_of(folder, passed)["dataset"]["uri"]


def test_metrics_and_reports_agree_with_the_summary(folder, backend, passed):
    summary = summary_of(folder, passed)
    (model,), checks = summary["models"], {check["name"]: check for check in summary["checks"]}
    metrics = {step.name: output(passed, step.name, "metrics")["metadata"] for step in STEPS}
    assert metrics["materialize"]["rows_source"] == 4000
    assert metrics["shard"]["most_rows"] == summary["dataset"]["rows"]["train"]
    assert metrics["train"]["own_validation_loss"] == model["validation"]["loss"]
    assert metrics["blend"]["test_accuracy"] == model["test"]["accuracy"] > 0.75
    assert (metrics["parity"]["passed"], metrics["parity"]["share"]) == (1, checks["parity"]["details"]["share"])
    assert metrics["publish"]["registered_version"] == 1
    assert html.escape(checks["parity"]["message"]) in backend.path(output(passed, "parity", "report")).read_text()
    compared = backend.path(output(passed, "compare", "report")).read_text()
    assert html.escape(summary["comparison"]["message"]) in compared
    mlflow, page = summary["mlflow"], backend.path(output(passed, "publish", "report")).read_text()
    assert f'href="https://mlflow.example.com/#/experiments/{mlflow["experiment_id"]}/runs/{mlflow["run_id"]}"' in page
    assert html.escape(mlflow["promotion"]["reason"]) in page


def test_the_next_run_reads_the_source_again_under_its_own_id_and_time(folder, rejected):
    summary = summary_of(folder, rejected)
    assert (summary["run_id"], summary["as_of"]) == (rejected.id, "2026-03-02T03:00:00+00:00")
    assert summary["dataset"]["rows"]["source"] == 1000


def test_publish_closes_a_rejected_run(folder, rejected):
    assert rejected.statuses() == {"materialize": 0, "shard": 0, "scan-data": 3, "publish": 3}, rejected.logs()
    assert MARKUP in rejected.tasks["trimtab-publish"].log
    assert "Traceback" not in rejected.logs()
    assert len(list((folder / "store/runs/test" / rejected.id / "scan-data").iterdir())) == 1, "it was tried again"
    client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
    closed = client.get_run(summary_of(folder, rejected)["mlflow"]["run_id"])
    assert (closed.info.status, closed.data.tags["trimtab.status"]) == ("FAILED", "rejected")
    assert len(client.search_model_versions("name = 'test'")) == 1


@pytest.mark.parametrize("step", ["scan-data", "publish"])
def test_a_column_name_stays_text_in_the_report(folder, rejected, step):
    page = (folder / "pods" / rejected.id / f"trimtab-{step}/outputs/report").read_text()
    assert "&lt;img src=x&gt;" in page
    assert "<img" not in page


def test_run_id_resumes_an_earlier_run_at_its_own_time(folder, backend, pipeline, rejected):
    again = backend.run(pipeline, "2026-03-09T00:00:00Z", run_id=rejected.id)
    assert again.statuses() == rejected.statuses(), again.logs()
    assert "materialize: reused" in again.tasks["trimtab-materialize"].log
    assert output(again, "materialize", "dataset")["metadata"]["as_of"] == "2026-03-02T03:00:00+00:00"
