"""One project, run through the real command and then run again in several ways. The tests share its store."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from mlflow import MlflowClient

import trimtab
from remote.servers import free_ports, listens, server
from support.open_ports import served_addresses, watching_sockets
from support.projects import TRIMTAB, project, run_json, table, whole
from trimtab.spec.graph import STEPS

BUILDER = """
import keras
from keras import layers
from sizes import UNITS

def build(inputs, outputs, info, rate):
    colour = layers.Flatten()(layers.Embedding(info["vocabulary_sizes"]["colour"], 2)(inputs["colour"]))
    hidden = layers.Dense(UNITS)(layers.Concatenate()([inputs["x"], inputs["count"], colour]))
    model = keras.Model(inputs, layers.Dense(outputs, activation="softmax")(hidden))
    model.compile(keras.optimizers.SGD(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
"""
PREDICT = """
import json, sys
sys.modules["trimtab"] = None  # Importing it now fails.
import mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model(sys.argv[2])
predicted = model.predict(pandas.read_csv(sys.argv[3]))
print(json.dumps([model.metadata.signature.inputs.input_names(), predicted.to_dict("list")]))
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a project")
    (folder / "models.py").write_text(BUILDER)
    (folder / "sizes.py").write_text("UNITS = 8")
    frame = table(12_001)
    frame.loc[::50, "x"], frame.loc[:4, "y"] = None, None
    models = [{"name": "own", "build": "models.py:build", "grid": {"rate": [0.02, 0.05, 1e30]}}]
    return project(
        folder, frame, exclude=["id"], models=models, shards=3, train={"workers": 2, "epochs": 4, "batch_size": 16}
    )


@pytest.fixture(scope="module")
def watched(file):
    with pytest.MonkeyPatch.context() as patch, watching_sockets() as sockets:
        patch.delenv("SPARK_LOCAL_IP")
        return run_json(file, "--run-id", "manual:1"), sockets


@pytest.fixture(scope="module")
def first(watched):
    return watched[0]


def reused(said):
    return [step.name for step in STEPS if f"{step.name}: reused" in said]


def test_the_summary_keeps_the_contract(first):
    summary, _ = first
    rows, models = summary["dataset"]["rows"], {model["name"]: model for model in summary["models"]}
    assert summary == json.loads(Path(summary["folder"], "summary.json").read_text())
    assert (summary["format"], summary["run_id"], summary["status"]) == (1, "manual:1", "passed")
    assert (rows["source"], rows["dropped"], rows["train"] + rows["validation"] + rows["test"]) == (12_001, 5, 11_996)
    assert summary["dataset"]["shard_rows"] == [len(part) for part in np.array_split(range(rows["train"]), 3)]
    assert [models[f"own-{n}"]["status"] for n in (1, 2, 3)] == ["trained", "trained", "diverged"]
    assert models["own-1"]["rows_per_epoch"] == [rows["train"]] * 4
    trained = [model for model in models.values() if model["status"] == "trained"]
    assert summary["best"] == min(trained, key=lambda model: model["validation"]["log_loss"])["name"]
    assert len({model["weights_sha256"] for model in trained}) == len(trained)
    assert {c["name"]: c["passed"] for c in summary["checks"]} == {
        "scan-data": True,
        "scan-model": True,
        "parity": True,
        "yardsticks": True,
    }
    assert (summary["mlflow"]["registered_version"], summary["mlflow"]["promoted"]) == (1, True)
    assert (summary["comparison"]["outcome"], summary["comparison"]["warnings"]) == ("first", [])
    assert {part["column"] for part in summary["comparison"]["slices"]} == {"colour", "x", "count"}
    assert list(summary["seconds"]) == [step.name for step in STEPS]


def test_workers_open_no_port_and_nothing_listens_beyond_loopback(watched):
    (summary, _), sockets = watched
    ready = Path(summary["folder"]).glob("train/0001-*/events/worker-*-000000.json")
    assert [sockets[json.loads(event.read_text())["pid"]] for event in ready] == [set(), set()]
    addresses = served_addresses(set().union(*sockets.values()))
    assert addresses and all(address.is_loopback for address in addresses)  # Those are Spark's.


def test_the_log_has_plain_lines_and_no_noise(first):
    summary, said = first
    assert all(line.split()[1].removesuffix(":") in {"run", *summary["seconds"]} for line in said.splitlines())
    assert "own-1, epoch 4 of 4" in said and "own-3 diverged" in said
    assert "WARN" in next(Path(summary["folder"]).glob("materialize/*/step.log")).read_text()


def test_mlflow_has_a_parent_and_a_child_for_each_model(first):
    summary, _ = first
    client = MlflowClient(summary["mlflow"]["tracking_uri"])
    parent = client.get_run(summary["mlflow"]["run_id"])
    found = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    children = {run.info.run_name: run for run in found}
    assert sorted(run.info.run_name for run in found) == sorted(model["name"] for model in summary["models"])
    compared = {name for name, run in children.items() if "in_memory_loss" in run.data.metrics}
    assert compared == {summary["checks"][2]["details"]["curves"]["model"]}
    assert "could not be drawn" not in Path(summary["report"]).read_text()
    assert (parent.info.status, parent.data.params["train.epochs"]) == ("FINISHED", "4")
    assert parent.data.tags["trimtab.check.parity"] == "passed"
    assert "data.csv" in parent.inputs.dataset_inputs[0].dataset.source
    assert (children["own-3"].info.status, children["own-3"].data.tags["trimtab.status"]) == ("FAILED", "diverged")
    assert children["own-2"].data.params["rate"] == "0.05"
    curve = client.get_metric_history(children["own-1"].info.run_id, "validation_loss")
    expected = [(entry["epoch"], entry["validation"]["loss"]) for entry in summary["models"][0]["history"]]
    assert sorted((point.step, point.value) for point in curve) == expected
    assert str(client.get_model_version_by_alias("test", "champion").version) == "1"


def test_the_registered_model_reproduces_the_test_metric_from_raw_rows_without_trimtab(file, first, tmp_path):
    import pandas as pd

    summary, _ = first
    raw = whole(trimtab.open_dataset(Path(summary["dataset"]["uri"]).parent / "raw" / "test"))
    pd.DataFrame(raw).to_csv(tmp_path / "rows.csv", index=False)
    where = summary["mlflow"]["tracking_uri"], summary["mlflow"]["model_uri"], tmp_path / "rows.csv"
    done = subprocess.run([sys.executable, "-c", PREDICT, *where], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    inputs, predicted = json.loads(done.stdout)
    reported = next(model["test"] for model in summary["models"] if model["name"] == summary["best"])
    likelihood = np.where(raw["y"] == "yes", predicted["probability_yes"], predicted["probability_no"])
    assert inputs == ["x", "count", "colour"] and np.isnan(raw["x"]).any()
    assert np.mean(predicted["prediction"] == raw["y"]) == pytest.approx(reported["accuracy"], abs=1e-9)
    assert -np.log(likelihood).mean() == pytest.approx(reported["loss"], abs=1e-5)


def test_ui_serves_the_store(file, first, tmp_path):
    [port] = free_ports(1)
    url = f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/get?run_id={first[0]['mlflow']['run_id']}"
    command = [TRIMTAB, "ui", "--port", port]
    with watching_sockets() as sockets, server(command, tmp_path / "ui.log", lambda: listens(port), cwd=file.parent):
        assert httpx.get(url, trust_env=False, timeout=300).json()["run"]["info"]["run_name"] == "manual:1"
    assert list(map(str, served_addresses(set().union(*sockets.values())))) == ["127.0.0.1"]


def test_the_same_run_id_reuses_everything(file, first, capsys):
    assert trimtab.run(file, run_id="manual:1") == first[0]
    assert reused(capsys.readouterr().err) == [step.name for step in STEPS]


def test_above_the_budget_parity_says_what_it_compared_and_the_alias_stays(file, first):
    summary, said = run_json(file, "--run-id", "manual:1", "--set", "parity.max_rows=2000")
    assert reused(said) == ["materialize", "shard", "scan-data", "train", "blend", "scan-model", "compare"]
    rows = summary["dataset"]["rows"]["train"]
    assert f"all {rows:,} training rows, held in memory in" in summary["checks"][2]["message"]
    assert (summary["mlflow"]["registered_version"], summary["mlflow"]["promoted"]) == (2, False)

    # The reused comparison was with an empty alias, so the same run id now compares again.
    again, said = run_json(file, "--run-id", "manual:1", "--set", "parity.max_rows=2000")
    assert summary["mlflow"]["promotion"]["outcome"] == "alias_moved" and "compare" not in reused(said)
    assert (again["mlflow"]["registered_version"], again["mlflow"]["promotion"]["outcome"]) == (2, "not_better")


def test_changed_builder_code_trains_again_and_its_error_is_exit_2(file, first):
    (file.parent / "sizes.py").write_text("\nUNITS = int('eight')")
    try:
        summary, said = run_json(file, "--run-id", "manual:1", status=2)
    finally:
        (file.parent / "sizes.py").write_text("UNITS = 8")
    assert reused(said) == ["materialize", "shard", "scan-data"]
    assert "Model 'own-1' (models.py:build) failed at sizes.py, line 2: ValueError" in said
    assert (summary["status"], summary["mlflow"]["model_uri"]) == ("failed", None)
    client = MlflowClient(summary["mlflow"]["tracking_uri"])
    assert client.get_run(summary["mlflow"]["run_id"]).info.status == "FAILED"
    assert not client.search_runs([summary["mlflow"]["experiment_id"]], "attributes.status = 'RUNNING'")
