"""The best model beside the constant, the baseline and the trees, on real Spark and TensorFlow."""

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from support.jobs import builder
from support.projects import whole
from support.table_runs import best_of, table_run
from trimtab import open_dataset
from trimtab.metrics.scores import Labels, Scoring
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.yardsticks.bench import read_baseline
from trimtab.yardsticks.trees import Trees

QUICK = {"parity": {"enabled": False}, "models": [{"name": "m", "build": "linear", "params": {"learning_rate": 0.05}}]}


def rows(seed=0, count=4000):
    random = np.random.default_rng(seed)
    x, hidden = random.normal(size=(2, count))
    frame = pd.DataFrame({"x": x, "hidden": hidden, "city": random.choice(list("abc"), count)})
    return frame.assign(amount=x + 2 * hidden + random.normal(0, 0.3, count))


def yardstick(summary, name):
    return next(one for one in summary["yardsticks"] if one["name"] == name)


def held_out(summary, split):
    return pd.DataFrame(whole(open_dataset(f"{summary['raw_folder']}/{split}")))


def test_a_model_that_is_worse_than_the_baseline_is_rejected_with_parity_off(spark, tmp_path):
    settings = {"label": "amount", "task": "regression", "exclude": ["hidden"], **QUICK}
    summary = table_run(spark, tmp_path, rows(), baseline="IF(city = 'a', NULL, 2 * hidden)", **settings)
    check, test = summary["checks"]["yardsticks"], held_out(summary, "test").dropna()
    assert (summary["status"], check["details"]["cause"]) == ("rejected", "behind_baseline")
    assert "m is worse than the baseline" in summary["message"] and "parity" not in summary["checks"]
    expected = metrics.root_mean_squared_error(test["amount"], test["_baseline"])
    assert yardstick(summary, "baseline")["test"]["rmse"] == pytest.approx(expected, rel=1e-5)
    assert [one["name"] for one in summary["yardsticks"]] == ["constant", "baseline", "trees"]


def test_trees_that_do_clearly_better_name_the_column_that_the_model_does_not_use(spark, tmp_path):
    frame = rows().eval("y = x + 2 * hidden ** 2 > 2").drop(columns="amount")
    summary = table_run(spark, tmp_path, frame, baseline="x > 0", **QUICK)
    check, constant = summary["checks"]["yardsticks"], yardstick(summary, "constant")["test"]
    assert check["details"]["behind_trees"] and check["details"]["unused_columns"] == ["hidden"]
    assert check["passed"] is not False and "The trees use 'hidden'" in check["message"]
    assert (
        yardstick(summary, "trees")["test"]["log_loss"] < 0.2 < 0.5 < yardstick(summary, "baseline")["test"]["log_loss"]
    )
    assert constant["auc"] == 0.5 and constant["log_loss"] > yardstick(summary, "baseline")["test"]["log_loss"]


def test_the_threshold_is_chosen_on_validation_rows_and_the_served_model_uses_it(spark, tmp_path):
    frame = rows(count=8000).assign(y=lambda f: np.where(f.pop("amount") > 3, "fraud", "ok"))
    frame["risk"] = 1 / (1 + np.exp(2 - frame["hidden"]))
    settings = {"metric": "pr_auc", "threshold": {"recall": 0.98}, "baseline": "risk", "exclude": ["risk"], **QUICK}
    summary = table_run(spark, tmp_path, frame, **settings)
    check, model = summary["checks"]["yardsticks"], mlflow.pyfunc.load_model(summary["model_folder"])
    assert check["passed"] and not check["details"]["behind_trees"], check["message"]
    assert (summary["metric"], summary["threshold"]["class"], summary["threshold"]["reached"]) == (
        "pr_auc",
        "fraud",
        True,
    )
    assert yardstick(summary, "constant")["test"]["accuracy"] > 0.85
    assert summary["threshold"]["value"] < 0.4 and yardstick(summary, "baseline")["test"]["auc"] > 0.9
    for split in ("test", "validation"):
        raw = held_out(summary, split)
        served, is_fraud, scores = (
            model.predict(raw[["x", "hidden", "city"]]),
            raw["y"] == "fraud",
            best_of(summary)[split],
        )
        assert scores["recall"] == pytest.approx(metrics.recall_score(is_fraud, served["prediction"] == "fraud"))
        assert scores["pr_auc"] == pytest.approx(
            metrics.average_precision_score(is_fraud, served["probability_fraud"]), abs=1e-3
        )
    assert scores["recall"] >= 0.98


def test_a_precision_that_no_threshold_gives_rejects(spark, tmp_path):
    frame = rows().eval("y = amount > 3")[["x", "y"]]
    check = table_run(spark, tmp_path, frame, threshold={"precision": 0.95}, **QUICK)["checks"]["yardsticks"]
    assert (check["passed"], check["details"]["cause"]) == (False, "unreached_aim")


def line(activation, loss, optimizer="keras.optimizers.Adam(0.05)", units=1):
    return builder(f"""
        joined = layers.Concatenate()([inputs["x"], inputs["hidden"]])
        model = keras.Model(inputs, layers.Dense({units}, {activation!r}, kernel_initializer="zeros")(joined))
        model.compile({optimizer}, {loss})
        return model
    """)


BALANCING = "lambda y, p: keras.losses.binary_crossentropy(y, p) * (1 + 300 * ops.reshape(y, (-1,)))"
CAUSES = {
    "misfit_loss": (line("sigmoid", "'binary_crossentropy'"), "regression"),
    "miscalibrated": (line("sigmoid", BALANCING), "classification"),
    "not_learning": (line("sigmoid", "'binary_crossentropy'", "keras.optimizers.SGD(-0.01)"), "classification"),
}


@pytest.mark.parametrize("cause", CAUSES)
@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_is_no_use_is_rejected_with_its_own_cause(spark, tmp_path, cause, seed):
    frame, (source, task) = rows(seed).assign(y=lambda f: (f.pop("amount") > 3) * 1), CAUSES[cause]
    frame["hidden"] += np.random.default_rng(9).normal(size=len(frame))
    summary = table_run(spark, tmp_path, frame, source, task=task, parity={"enabled": False}, seed=seed)
    details = summary["checks"]["yardsticks"]["details"]
    assert (summary["status"], details["cause"]) == ("rejected", cause) and details["remedy"] in summary["message"]


def test_a_class_that_is_never_predicted_is_pointed_out(spark, tmp_path):
    frame = rows(count=8000).eval("y = amount > 3")[["x", "y"]]
    check = table_run(spark, tmp_path, frame, **QUICK)["checks"]["yardsticks"]
    [warning] = check["details"]["warnings"]
    assert check["passed"] and "of 'true'. Set threshold" in warning


@pytest.mark.parametrize("leak", ["oversampled", "windows"])
def test_held_out_rows_that_were_made_from_training_rows_are_pointed_out(spark, tmp_path, leak):
    random = np.random.default_rng(0)
    if leak == "windows":
        windows = np.lib.stride_tricks.sliding_window_view(
            np.sin(np.arange(2000) / 3) + random.normal(0, 0.1, 2000), 13
        )
        frame = pd.DataFrame({"past": list(windows[:, :12]), "y": windows[:, 12] > 0})
        settings, said = {"features": {"past": "sequence"}}, "'past' overlaps that of a training row"
    else:
        x = np.r_[random.normal(size=(1000, 5)), np.tile(random.normal(0.5, 1, (50, 5)), (20, 1))]
        frame = pd.DataFrame(x + random.normal(0, 0.02, x.shape)).add_prefix("x").assign(y=np.arange(2000) >= 1000)
        settings, said = {}, "of class 'true' are near-copies of training rows"
    [warning] = table_run(spark, tmp_path, frame, **QUICK, **settings)["checks"]["yardsticks"]["details"]["warnings"]
    assert said in warning


def test_a_model_that_ages_between_validation_and_test_is_pointed_out(spark, tmp_path):
    frame = rows().assign(day=pd.date_range("2020-01-01", periods=4000, freq="h").astype("datetime64[us]"))
    frame.loc[3600:, "amount"] += frame["x"]
    settings = {"label": "amount", "task": "regression", "split": {"time": "day"}, "exclude": ["day"], **QUICK}
    check = table_run(spark, tmp_path, frame, **settings)["checks"]["yardsticks"]
    assert check["passed"] and "on the test rows, against 0.3" in check["details"]["warnings"][0]


def test_a_prediction_that_is_not_finite_for_one_test_row_rejects(spark, tmp_path):
    frame = rows().rename(columns={"amount": "y"})
    frame.head(200).assign(x=np.r_[-50, frame["x"][1:200]]).to_parquet(tmp_path / "test.parquet")
    source = line(None, "'mse'").replace('[inputs["x"]', '[ops.sqrt(inputs["x"] + 6)')
    settings = {"source": {"path": "data.parquet", "test": "test.parquet"}, "parity": {"enabled": False}}
    check = table_run(spark, tmp_path, frame, source, task="regression", **settings)["checks"]["yardsticks"]
    assert (check["passed"], check["details"]["cause"]) == (False, "not_finite") and "for 1 of" in check["message"]


@pytest.mark.parametrize(
    ("names", "value_type", "flags"),
    [
        (["0", "1"], "integer", [0, 1]),
        (["no", "yes"], "text", [0, 1]),
        (["fraud", "ok"], "text", [1.0, 0.0]),
        (["2026-01-01", "2026-02-01"], "date", pd.to_datetime(["2026-01-01", "2026-02-01"])),
    ],
)
def test_a_baseline_of_two_values_has_one_log_loss_however_they_are_spelt(names, value_type, flags):
    labels, encoding = np.arange(2000) % 2, Encoding([], column_of("y", "class", value_type, values=names))
    said = np.where(np.arange(2000) % 40 < 2, 1 - labels, labels)
    found = read_baseline(pd.Series(flags).iloc[said], Labels(labels), np.arange(2000) < 1000, encoding)
    assert np.array_equal(found.chosen, said)
    assert metrics.log_loss(labels, found.predicted) == pytest.approx(0.1985, abs=1e-3)


def test_the_size_of_the_weights_does_not_change_the_trees():
    frame, features = rows(), [column_of("x", "number"), column_of("hidden", "number")]
    scoring = Scoring(Encoding(features, column_of("y", "class", values=["a", "b"]), weight=column_of("w", "weight")))
    splits = [(frame, Labels((frame["amount"] > 0).to_numpy(int), None, np.full(4000, size))) for size in (1, 2.0**-20)]
    usual, small = (Trees.fit(scoring, 0, split, split).predict(frame) for split in splits)
    assert np.array_equal(usual, small) and usual.std() > 0.4
