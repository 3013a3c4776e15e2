"""The example notebook runs in Jupyter's kernel, with cells added that look at what it left."""

import html
import json
import re
from pathlib import Path
from types import SimpleNamespace

import mlflow
import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

import trimtab
from support import projects
from trimtab.preflight.checks import check_before_start
from trimtab.spec.loading import load_pipeline
from trimtab.store.model_code import find_model

BEFORE = """
import os, mlflow
mlflow.set_tracking_uri(f"sqlite:///{os.getcwd()}/theirs.db")

def state():
    settings = {name: value for name, value in os.environ.items() if name.startswith(("MLFLOW", "PYSPARK"))}
    views, is_active = [one.name for one in spark.catalog.listTables()], SparkSession.getActiveSession() is spark
    return [spark.conf.getAll, settings, mlflow.get_tracking_uri(), views, customers.is_cached, is_active]

def counted(collect):
    def counting(self, *arguments):
        rows = collect(self, *arguments)
        collected.append(len(rows))
        return rows
    return counting

before, collected = state(), []
for name in ("collect", "toPandas", "toArrow"):
    setattr(type(customers), name, counted(getattr(type(customers), name)))
"""
AFTER = """
import json

found = {"before": before, "after": state(), "collected": max(collected), "summary": fitted.summary}
found |= {"accuracy": accuracy, "stage": loaded.stages[1].summary, "model_uri": fitted.model_uri}
scored.limit(200).write.parquet("scored")

# The same name and store as the first fit, with other rows.
spoil = F.udf(lambda x: x if x < 70 else float("inf"), "double", useArrow=False)
spoilt = customers.withColumn("spend", spoil("spend"))
Pipeline(stages=[trimtab.Estimator(gated, name="churn", label="left", task="classification")]).save("unfitted")
try:
    Pipeline.load("unfitted").fit(spoilt)
except trimtab.Rejected as error:
    found["refusal"] = str(error)
with open("found.json", "w") as file:
    json.dump(found, file)
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    assert projects.trimtab("init", folder, "--example", "notebook").returncode == 0
    notebook = nbformat.read(folder / "churn.ipynb", 4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    [place] = [index for index, cell in enumerate(notebook.cells) if "trimtab.fit(" in cell.source]
    notebook.cells.insert(place, nbformat.v4.new_code_cell(BEFORE))
    notebook.cells.append(nbformat.v4.new_code_cell(AFTER))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYSPARK_PYTHON")
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")  # Or Java mostly compiles.
        patch.setenv("IPYTHONDIR", str(folder / ".ipython"))
        NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()
    shown = notebook.cells[place + 1].outputs[-1].data
    return SimpleNamespace(folder=folder, shown=shown, **json.loads((folder / "found.json").read_text()))


def test_the_run_has_every_check_and_shows_its_report(ran):
    checks = {check["name"]: check["passed"] for check in ran.summary["checks"]}
    assert {"scan-data", "scan-model", "parity", "yardsticks"} <= checks.keys() and set(checks.values()) == {True}
    assert ran.summary["dataset"]["rows"]["source"] == 4000 and ran.model_uri == "models:/churn/1"
    assert json.loads(Path(ran.summary["folder"], "summary.json").read_text()) == ran.summary
    assert html.escape(Path(ran.summary["report"]).read_text()) in ran.shown["text/html"]


def test_the_session_is_left_as_it_was_and_the_driver_gets_no_table(ran):
    assert ran.after == ran.before and ran.before[0]["spark.sql.session.timeZone"] == "America/New_York"
    assert ran.collected < 200
    assert not Path(ran.summary["folder"], "given").exists()


def test_transform_gives_what_the_registered_model_does(ran):
    scored = pd.read_parquet(ran.folder / "scored").set_axis(range(500, 700))
    rows = scored[["plan", "spend", "complaints", "last_seen"]]
    mlflow.set_tracking_uri(theirs := f"sqlite:///{ran.folder}/theirs.db")
    assert np.allclose(mlflow.pyfunc.load_model(ran.model_uri).predict(rows), scored.iloc[:, -3:], 0, 1e-6)
    found = trimtab.predict(ran.model_uri, rows, overrides={"tracking.uri": theirs})
    pd.testing.assert_frame_equal(found, scored.drop(columns="left"), rtol=0, atol=1e-6)


def test_the_written_project_has_the_code_that_was_trained(ran):
    pipeline = load_pipeline(ran.folder / "nightly/pipeline.yaml")
    check_before_start(pipeline)
    [trained] = Path(ran.summary["folder"]).glob("train/*/builders/*/gated_model.py")
    assert find_model(pipeline, pipeline.models[0]).files == {trained.name: trained.read_bytes()}
    assert "UNITS = 16" in trained.read_text() and "class Gate(keras.layers.Layer):" in trained.read_text()
    assert (pipeline.name, pipeline.schedule, pipeline.train.epochs) == ("churn", "@daily", 4)


def test_a_saved_pipeline_model_scores_as_its_run_did(ran):
    [best] = [model for model in ran.stage["models"] if model["name"] == ran.stage["best"]]
    assert ran.stage["status"] == "passed" and ran.accuracy > 0.75
    assert ran.accuracy == pytest.approx(best["test"]["accuracy"], abs=0.06)  # Three standard errors of 400 rows.


def test_an_estimator_gives_no_model_for_a_rejected_run(ran):
    assert "was rejected. scan-data: " in ran.refusal and "spend" in ran.refusal
    row, file = re.search(r"in the source is row (\d+) of (\S+\.parquet)", ran.refusal).groups()
    assert pd.read_parquet(file)["spend"][int(row)] == np.inf


def test_a_rejected_fit_on_pandas_says_so_and_predicts_nothing(tmp_path):
    frame = projects.table(300)
    frame.loc[17, "x"] = np.inf
    fitted = trimtab.fit(frame, "linear", label="y", task="classification", store=tmp_path)
    assert not fitted.passed and fitted.model_uri is None and fitted.summary["dataset"]["rows"]["source"] == 300
    assert str(fitted).startswith("Rejected: do not ship") and "Rejected: do not ship" in fitted._repr_html_()
    with pytest.raises(trimtab.Rejected, match="'x'"):
        fitted.predict(frame)
    with pytest.raises(trimtab.Rejected, match="'x'"):  # It ended before it had a model.
        fitted.despite_rejection().predict(frame)
