"""Real runs, in this process, on data that once gave a bad model or a wrong promotion."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from in_process import run_step
from support.projects import project
from trimtab import InputError
from trimtab.models.locating import model_folder
from trimtab.models.saved_model import SavedModel
from trimtab.prediction.entry import Request
from trimtab.prediction.job import score
from trimtab.prediction.scored_table import ScoredTable
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import current_manifests, summarise
from trimtab.spec.loading import load_pipeline, load_prediction
from trimtab.steps import materialize
from trimtab.store.location import Location

TRAINING = ("materialize", "shard", "scan-data", "train", "blend")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))


def run(spark, folder, frame, steps=TRAINING, run_id="one", **settings):
    file = project(folder, **{"source": "d.parquet", **settings})
    frame.to_parquet(folder / "d.parquet")
    opened = RunFolder.open(load_pipeline(file), Location.of(folder / "store"), run_id)
    for step in steps:
        run_step(opened, step, spark if step == "materialize" else None)
    return summarise(opened, current_manifests(opened))


def on_test_rows(summary):
    return next(model["test"] for model in summary["models"] if model["name"] == summary["best"])


def test_a_constant_and_sentinels_leave_the_model_accurate(spark, tmp_path):
    random = np.random.default_rng(0)
    x, amount = random.normal(size=6000), random.uniform(0, 100, 6000)
    y = (amount - 50) / 29 + 0.5 * x + 0.2 * random.normal(size=6000) > 0
    amount[:3] = 999_999_999
    summary = run(
        spark, tmp_path, pd.DataFrame({"x": x, "amount": amount, "loaded_at_ns": 1709251200123456789, "y": y})
    )
    assert on_test_rows(summary)["accuracy"] > 0.9 and "999999999" in summary["dataset"]["warnings"][0]


def test_a_coin_toss_stays_one_in_repeated_rows(spark, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(600, 20))).add_prefix("x").assign(y=random.integers(0, 2, 600))
    models = [{"name": "mlp", "build": "mlp", "params": {"learning_rate": 0.01}}]
    summary = run(spark, tmp_path, pd.concat([frame] * 8), models=models, train={"epochs": 15})
    assert abs(on_test_rows(summary)["accuracy"] - 0.5) < 0.2  # Three standard errors for 60 different rows.


@pytest.mark.parametrize(("seed", "split"), [(0, {"time": "at"}), (2, {})])
def test_an_hourly_series_beats_its_last_value_and_is_no_leak(spark, tmp_path, seed, split):
    random, hours = np.random.default_rng(seed), np.arange(8025)
    level = 1000 + 150 * np.sin(hours / 300) + 60 * np.sin(hours * np.pi / 12) + random.normal(0, 12, len(hours))
    past = np.lib.stride_tricks.sliding_window_view(level[:-1], 24)
    at = pd.Timestamp("2025-01-01") + pd.to_timedelta(hours[24:], "h")
    frame = pd.DataFrame({"at": at, "now": past[:, -1], "past": past.tolist(), "y": level[24:]})
    features = {"at": None, "now": None, "past": "sequence"}
    summary = run(spark, tmp_path, frame, (*TRAINING, "compare"), task="regression", features=features, split=split)
    assert on_test_rows(summary)["rmse"] <= np.sqrt(np.mean(np.square(frame["y"] - frame["now"])))
    assert not summary["comparison"]["leaks"]


@pytest.mark.parametrize(("seed", "carries_its_query"), [(0, True), (2, False)])
def test_the_champion_is_scored_through_its_own_sql(spark, tmp_path, monkeypatch, seed, carries_its_query):
    random = np.random.default_rng(seed)
    size, x = random.lognormal(5, 1, 4000), random.normal(size=4000)
    frame = pd.DataFrame({"size": size, "x": x, "y": np.log(size) - 5 + x + random.logistic(size=4000) > 0})
    real = materialize.materialize

    def as_release_0_3_0(*arguments):
        encoding, result = real(*arguments)
        return replace(encoding, query=None), result

    def compared(run_id, sql, steps=(*TRAINING, "compare")):
        settings = {"source": {"path": "d.parquet", "sql": sql}, "parity": {"enabled": False}}
        return run(spark, tmp_path, frame, steps, run_id, promote={"confidence": 0}, **settings)

    with monkeypatch.context() as patch:
        patch.setattr(materialize, "materialize", real if carries_its_query else as_release_0_3_0)
        steps = (*TRAINING, "scan-model", "parity", "compare", "publish")
        first = compared("first", "SELECT ln(size) AS size, x, y FROM source", steps)
    assert first["mlflow"]["promoted"]
    table, output = tmp_path / "d.parquet", ScoredTable(Location.of(tmp_path / "out"), overwrite=False)
    source, store = load_prediction({"path": str(table)}, {}), Location.of(tmp_path / "store")
    request = Request("models:/test@champion", source, store, output, "", print)
    with model_folder(request.model_uri, source, store) as folder:
        if carries_its_query:
            score(spark, request, SavedModel(Path(folder.path)))
            written = pd.read_parquet(tmp_path / "out")
            assert len(written) == 4000 and roc_auc_score(written["y"], written["probability_true"]) > 0.78
        else:
            with pytest.raises(InputError, match="feature 'size' was derived in training"):
                score(spark, request, SavedModel(Path(folder.path)))
    own = on_test_rows(first)["log_loss"]
    worse = compared("worse", "SELECT size, y FROM source")["comparison"]
    assert worse["outcome"] == "not_better" and abs(worse["metrics"]["log_loss"]["champion"] - own) < 0.1
    assert "gets size, x as its own source.sql" in " ".join(worse["notes"])
    if seed != 1:
        wider = compared("wider", "SELECT ln(size) size, x, x * x square, y FROM source WHERE x > -3")["comparison"]
        assert abs(wider["metrics"]["log_loss"]["champion"] - own) < 0.1
    else:
        lost = compared("lost", "SELECT DISTINCT sqrt(size) AS size, x, y FROM source")["comparison"]
        assert lost["outcome"] == "incomparable" and "its feature 'size' is ln(`size`)" in lost["message"]
