"""A whole run with a label of every kind on two workers, and then a model that is bad at one of them."""

from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from in_process import run_step
from support.labelled_rows import TOPICS, visits
from support.projects import project, table_in
from support.served_models import scored
from support.table_runs import best_of
from support.whole_runs import whole_run
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import current_manifests
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location

LABELS = {
    "click": {"task": "classification", "metric": "pr_auc", "threshold": "f1"},
    "spend": {"task": "regression", "weight": 2, "baseline": "500 + 20 * z"},
    "topics": {"task": "multilabel", "threshold": {"precision": 0.85}},
    "size": "classification",
    "place": "regression",
}
# No standardised spend can come out below 1.
BAD_AT_SPEND = """
import keras

def build(inputs, outputs):
    colour = keras.layers.Flatten()(keras.layers.Embedding(4, 3)(inputs["colour"]))
    x = keras.layers.Concatenate()([inputs["x"], inputs["z"], colour])
    heads = {name: keras.layers.Dense(units)(x) for name, units in outputs.items()}
    heads["spend"] = 1 + keras.ops.softplus(heads["spend"])
    classes = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    losses = {"click": classes, "spend": "mse", "place": "mse"}
    losses["topics"] = keras.losses.BinaryCrossentropy(from_logits=True)
    losses["size"] = keras.losses.CategoricalCrossentropy(from_logits=True)
    model = keras.Model(inputs, heads)
    model.compile(keras.optimizers.Adam(0.05), losses)
    return model
"""


def hot(cells):
    return [[topic in list(cell) for topic in TOPICS] for cell in cells]


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    """The pipeline file, the run's summary, the registered model, and the raw test rows."""
    folder = tmp_path_factory.mktemp("shop")
    visits(5000, lacking=0.3).to_parquet(folder / "data.parquet")
    file = project(
        folder, source="data.parquet", label="", task=None, labels=LABELS, shards=2, train={"epochs": 8, "workers": 2}
    )
    summary = whole_run(spark, file)
    mlflow.set_tracking_uri(summary["mlflow"]["tracking_uri"])
    rows = table_in(Path(summary["dataset"]["uri"]).with_name("raw") / "test")
    return file, summary, mlflow.pyfunc.load_model(summary["mlflow"]["model_uri"]), rows.to_pandas()


def test_every_label_passes_each_check_and_is_in_mlflow_and_the_report(shop):
    _, summary, _, _ = shop
    checks = {check["name"]: check for check in summary["checks"]}
    for name in ("parity", "yardsticks"):
        assert {label: one["passed"] for label, one in checks[name]["details"]["labels"].items()} == dict.fromkeys(
            LABELS, True
        )
    assert "Label 'spend': tabular beats a constant" in checks["yardsticks"]["message"]
    assert checks["yardsticks"]["message"].count("beats the baseline") == 1
    logged = mlflow.get_run(summary["mlflow"]["run_id"]).data
    assert logged.tags["trimtab.verdict"] == "Passed: ready to ship"
    assert logged.metrics["test_spend_rmse"] == best_of(summary)["test"]["spend_rmse"]
    assert {"yardstick_trees_test_topics_auc", "click_threshold", "size_parity_share"} <= logged.metrics.keys()
    report = Path(summary["report"]).read_text()
    assert all(f"predictions of '{label}'" in report for label in LABELS) and "Traceback" not in report
    assert "By tag" in report and "could not be drawn" not in report


def test_the_summary_s_scores_are_the_served_model_s_on_the_rows_that_have_each_label(shop):
    _, summary, model, rows = shop
    said, scores = model.predict(rows[["x", "z", "colour"]]), best_of(summary)["test"]
    (click, of_click), (spend, of_spend), (topics, of_topics), (size, of_size) = (
        (rows[label].dropna(), said[rows[label].notna()]) for label in ("click", "spend", "topics", "size")
    )
    wanted = {
        "click_pr_auc": metrics.average_precision_score(click == "yes", of_click["click_probability_yes"]),
        "click_f1": metrics.f1_score(click, of_click["click_prediction"], pos_label="yes"),
        "spend_rmse": metrics.root_mean_squared_error(spend, of_spend["spend_prediction"]),
        "topics_f1": metrics.f1_score(hot(topics), hot(of_topics["topics_prediction"]), average="micro"),
        "topics_auc": metrics.roc_auc_score(hot(topics), of_topics[[f"topics_probability_{t}" for t in TOPICS]]),
        "size_accuracy": metrics.accuracy_score(size, of_size["size_prediction"]),
    }
    assert {name: scores[name] for name in wanted} == pytest.approx(wanted, rel=1e-3)
    assert wanted["spend_rmse"] < 1.1 * 30  # The noise that the rows were made with.
    threshold = summary["labels"]["click"]["threshold"]["value"]
    assert (said["click_prediction"] == "yes").equals(said["click_probability_yes"] >= threshold)


def test_spark_gives_the_same_columns(shop, spark, tmp_path):
    _, summary, model, _ = shop
    [folder] = Path(summary["folder"]).glob("blend/*/model")
    rows = visits(50, seed=1)[["x", "z", "colour"]]
    rows.to_parquet(tmp_path / "new.parquet")
    scored(spark, folder, tmp_path / "new.parquet", tmp_path / "scored")
    udf = mlflow.pyfunc.spark_udf(spark, str(folder))
    by_udf = spark.createDataFrame(rows).coalesce(1).select(udf(*rows.columns).alias("said")).select("said.*")
    wanted = model.predict(rows)
    for found in (pd.read_parquet(tmp_path / "scored").drop(columns=rows.columns), by_udf.toPandas()):
        assert sorted(found.columns) == sorted(wanted.columns)
        assert list(map(list, found["topics_prediction"])) == list(map(list, wanted["topics_prediction"]))
        np.testing.assert_allclose(found["spend_prediction"], wanted["spend_prediction"], rtol=1e-5)


def test_a_model_that_is_bad_at_one_label_is_rejected_for_that_label(shop, spark):
    file = shop[0]
    (file.parent / "models.py").write_text(BAD_AT_SPEND)
    changes = {"models": [{"name": "own", "build": "models.py:build"}], "train": {"workers": 1, "epochs": 3}}
    run = RunFolder.open(
        load_pipeline(file, changes | {"parity.enabled": False}), Location.of(file.parent / ".trimtab"), "b"
    )
    run_step(run, "materialize", spark)
    for name in ("shard", "scan-data", "train", "blend", "parity", "compare"):
        run_step(run, name)
    manifests = current_manifests(run)
    [verdict], comparison = manifests["parity"].verdicts, manifests["compare"].result
    passed = {label: one["passed"] for label, one in verdict.details["labels"].items()}
    assert passed == dict.fromkeys(LABELS, True) | {"spend": False}
    assert manifests["parity"].message.startswith("Label 'spend': own is worse than a constant prediction")
    assert comparison["outcome"] == "not_better" and "Label 'spend': Worse than version 1" in comparison["message"]
    champion = {name: found["champion"] for name, found in comparison["metrics"].items()}
    # The summary counts close probabilities as ties, which can move a rare tag's precision. A comparison is exact.
    rows = shop[3].dropna(subset="topics")
    said = shop[2].predict(rows[["x", "z", "colour"]])[[f"topics_probability_{topic}" for topic in TOPICS]]
    wanted = best_of(shop[1])["test"] | {"topics_pr_auc": metrics.average_precision_score(hot(rows["topics"]), said)}
    assert champion == pytest.approx({name: wanted[name] for name in champion}, rel=1e-3)
