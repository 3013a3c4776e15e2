"""`refit` on a series whose newest rows follow another rule than the older ones."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from in_process import run_step
from support.jobs import TrainingJob, assert_same_weights, blobs, dense
from support.projects import project
from trimtab.runs.context import Outcome
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import current_manifests, shipped_model, summarise
from trimtab.serving.model import ServedModel
from trimtab.spec.loading import load_pipeline
from trimtab.spec.training import Blend
from trimtab.store.location import Location
from trimtab.tracking.headline import decide
from trimtab.training.blend.refitting import Refitter

WILD_IN_THE_REFIT = """
import keras

def build(inputs, outputs, info):
    model = keras.Model(inputs, keras.layers.Dense(outputs)(keras.layers.Concatenate()(list(inputs.values()))))
    model.compile(keras.optimizers.Adam(0.03 if info["steps_per_epoch"] > 30 else 30.0), "mse")
    return model
"""


def series(days):
    """From day 2,500 on, `x` counts for more. The first rows are the same however many there are."""
    x, noise = np.random.default_rng(0).normal(size=(days, 2)).T
    day = np.arange(days)
    return pd.DataFrame({"day": day, "x": x, "y": np.where(day < 2500, 2, 3) * x + 0.2 * noise})


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))


def run(spark, folder, days, run_id, **settings):
    models = [{"name": "m", "build": "linear", "params": {"learning_rate": 0.03}}]
    usual = {"task": "regression", "features": ["x"], "split": {"time": "day"}, "refit": True, "models": models}
    file = project(folder, source="d.parquet", **usual | settings)
    series(days).to_parquet(folder / "d.parquet")
    opened = RunFolder.open(load_pipeline(file), Location.of(folder / "store"), run_id)
    run_step(opened, "materialize", spark)
    for name in ("shard", "scan-data", "train", "blend", "scan-model", "parity", "compare", "publish"):
        run_step(opened, name, function=(lambda _: Outcome()) if name in ("scan-model", "parity") else None)
    manifests = current_manifests(opened)
    return summarise(opened, manifests), Path(shipped_model(opened, manifests).path)


def future_error(folder):
    future = series(4000)[3500:]
    predicted = ServedModel(folder / "data/network").predict(future)["prediction"]
    return float(np.sqrt(np.mean(np.square(predicted - future["y"]))))


def test_the_refitted_model_knows_the_new_rule_and_later_runs_meet_it_fairly(spark, tmp_path):
    first, folder = run(spark, tmp_path, 3000, "first")
    assert first["refit"]["shipped"] and first["mlflow"]["promoted"]
    assert future_error(folder) < 0.75 * future_error(folder / "checked")

    # The first 120 or so of these test rows were the first run's too.
    alone = run(spark, tmp_path, 3200, "alone", refit=False)[0]["comparison"]
    assert alone["outcome"] == "not_better" and 100 < alone["seen_rows"] < 140
    assert alone["metrics"]["rmse"]["champion"] == pytest.approx(future_error(folder), rel=0.15)
    # These training rows reach into the new rule. That beats the first model as it was, but not as it shipped.
    both = run(spark, tmp_path, 3400, "both")[0]["comparison"]
    assert both["outcome"] == "better" and "as they were before their refit" in " ".join(both["notes"])
    assert both["metrics"]["rmse"]["champion"] == pytest.approx(future_error(folder / "checked"), rel=0.15)


def test_an_optimizer_that_has_taken_steps_refits_as_a_new_one(tmp_path):
    stepped = "model.optimizer.apply([ops.ones_like(w) for w in model.trainable_weights], model.trainable_weights)"
    job = TrainingJob(tmp_path, blobs(30), {"new": (dense(), {}), "used": (dense(after=stepped), {})}, epochs=1)
    job.train_here()
    best = SimpleNamespace(weights=job.weights("new"), entry=job.models()["new"])
    refitter = Refitter(job.job, job.folder, job.code, Blend(), lambda *_: None)
    new, used = (refitter._trained_on(best, recipe, 1, ["validation"], "")[0] for recipe in job.job.recipes)
    assert np.abs(new[0] - best.weights[0]).max() > 1e-3
    assert_same_weights(used, new)


def test_a_refit_that_does_harm_does_not_ship(spark, tmp_path):
    (tmp_path / "models.py").write_text(WILD_IN_THE_REFIT)
    summary, folder = run(spark, tmp_path, 3000, "wild", models=[{"name": "m", "build": "models.py:build"}])
    assert not summary["refit"]["shipped"] and folder.name == "model"
    assert any("ships as it was checked" in warning for warning in decide(summary).warnings)
