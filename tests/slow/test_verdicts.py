"""Models that an equal share of the gain in mean loss would let through, on real data sizes.

`make test-slow` takes one seed, and `make bench-verdicts` three.
"""

import os

import numpy as np
import pandas as pd
import pytest

from support.jobs import builder
from support.table_runs import best_of, table_run
from trimtab.parity.causes import Finding
from trimtab.parity.experiments import Experiments

pytestmark = pytest.mark.parametrize("seed", range(int(os.environ.get("VERDICT_SEEDS", 1))))
DENSE = builder("""
    hidden = layers.Concatenate()(list(inputs.values()))
    hidden = layers.Dense(64, "relu")(layers.Dense(64, "relu")(hidden))
    model = keras.Model(inputs, layers.Dense(outputs, "softmax")(hidden))
    model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy")
    return model
""")
WEAK = {"steps": 12, "rate": 0.7, "momentum": 0.9, "step_scale": 2.83, "smoothed_rounds": 4, "inner_momentum": 1}
"""The averaging of few shards, under which many fall behind."""


@pytest.fixture(autouse=True)
def no_search_for_the_cause(monkeypatch):
    """It trains several times as long as the run, and has tests of its own."""
    monkeypatch.setattr(Experiments, "explain", lambda _: Finding("unexplained", "", ""))


def numbers(x):
    return pd.DataFrame(x.astype("float32")).add_prefix("x")


def wide_mlp(**params):
    return [{"name": "mlp", "build": "mlp", "params": {"units": [128, 128], **params}}]


def test_a_model_that_misses_the_rare_class_does_not_pass_and_the_class_is_named(spark, tmp_path, seed):
    random = np.random.default_rng(seed)
    x, corner = random.normal(size=(100_000, 8)), random.integers(0, 2, (100_000, 2))
    x[:, :2] = 0.3 * x[:, :2] + 4 * corner - 2
    distance = np.square(x[:, 2:4] - 0.5).sum(axis=1)
    y = np.where(distance < np.quantile(distance, 0.005), "fraud", np.array(list("abcd"))[corner @ [1, 2]])
    summary = table_run(spark, tmp_path, numbers(x).assign(y=y), DENSE, shards=16, seed=seed, train={"averaging": WEAK})
    parity = summary["checks"]["parity"]
    assert not parity["passed"] and parity["details"]["share"] > 0.97, parity["message"]
    assert "in class 'fraud' (recall" in parity["message"]


def test_a_multiple_of_the_in_memory_error_does_not_pass_beside_an_easy_trend(spark, tmp_path, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(60_000, 6))
    waves = np.sin(3 * x[:, 1]) + np.sin(2 * x[:, 2]) * np.cos(2 * x[:, 3])
    frame = numbers(x).assign(y=100 + 10 * x[:, 0] + 1.5 * waves + random.normal(0, 0.1, len(x)))
    settings = {
        "task": "regression",
        "shards": 16,
        "models": wide_mlp(),
        "train": {"epochs": 10, "averaging": WEAK},
        "seed": seed,
    }
    parity = table_run(spark, tmp_path, frame, **settings)["checks"]["parity"]
    assert not parity["passed"] and parity["details"]["share"] > 0.99, parity["message"]
    assert "all rows (squared error" in parity["message"]


def test_a_reference_that_overfits_counts_with_its_best_epoch(spark, tmp_path, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(12_000, 16))
    scores = 1.5 * np.tanh(x @ random.normal(size=(16, 24)) / 2) @ random.normal(size=(24, 4))
    frame = numbers(x).assign(y=(scores + random.gumbel(size=scores.shape)).argmax(axis=1))
    settings = {
        "shards": 32,
        "models": wide_mlp(learning_rate=0.002),
        "train": {"epochs": 20, "averaging": WEAK},
        "seed": seed,
    }
    parity = table_run(spark, tmp_path, frame, **settings)["checks"]["parity"]
    details = parity["details"]
    curves = np.array([[entry["validation"]["log_loss"] for entry in fit] for fit in details["curves"]["in_memory"]])
    assert (curves[:, -1] > 1.1 * curves.min(axis=1)).all()
    if not details["test_rows"]:  # The curves are of the validation rows alone.
        assert details["reference_losses"] == pytest.approx(curves.min(axis=1), rel=1e-4)
    assert np.mean(details["reference_losses"]) < (curves.min(axis=1).mean() + curves[:, -1].mean()) / 2
    assert parity["passed"] is False, parity["message"]


def test_a_slice_that_falls_short_is_named_where_it_is_declared(spark, tmp_path, seed):
    random = np.random.default_rng(seed)
    x, is_island = random.normal(size=(30_000, 2)), random.uniform(size=30_000) < 0.02
    y = np.where(is_island, 1.2 * np.sin(2 * x[:, 1]) + random.normal(0, 0.1, len(x)), random.normal(size=len(x)))
    frame = numbers(x).assign(y=y + 2 * x[:, 0], region=np.where(is_island, "island", "mainland"))
    settings = {"task": "regression", "shards": 16, "models": wide_mlp(), "compare": {"slices": ["region"]}}
    parity = table_run(spark, tmp_path, frame, train={"epochs": 8, "averaging": WEAK}, seed=seed, **settings)["checks"][
        "parity"
    ]
    assert not parity["passed"] and parity["details"]["share"] > 0.97, parity["message"]
    assert "the rows where 'region' is island" in parity["message"]


def test_the_last_epoch_of_a_model_that_overfits_is_rejected_and_its_best_one_passes(spark, tmp_path, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(3000, 30))
    frame = numbers(x).assign(y=x[:, 0] + x[:, 1] + random.logistic(size=len(x)) > 0)
    models, checks = wide_mlp(learning_rate=0.003), {}
    for keep in ("best", "last"):
        summary = table_run(spark, tmp_path / keep, frame, models=models, train={"epochs": 12, "keep": keep}, seed=seed)
        losses = [entry["validation"]["log_loss"] for entry in best_of(summary)["history"]]
        assert best_of(summary)["validation"]["log_loss"] == (min(losses) if keep == "best" else losses[-1])
        checks[keep] = [(check["passed"], check["details"].get("cause")) for check in summary["checks"].values()][1:]
    assert checks == {"best": [(True, None)] * 2, "last": [(False, "kept_epoch"), (False, "overfit")]}
