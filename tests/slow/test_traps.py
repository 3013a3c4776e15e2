"""Ordinary tables on which a bad model would be "ready to ship" if only its overall score were looked at."""

import numpy as np
import pandas as pd
import pytest

from support.jobs import builder
from support.table_runs import table_run
from trimtab.tracking.headline import decide

QUICK = {"parity": {"enabled": False}, "models": [{"name": "m", "build": "linear", "params": {"learning_rate": 0.05}}]}
ROWS = 4000


@pytest.fixture
def random():
    return np.random.default_rng(0)


def warnings_of(summary):
    assert summary["status"] == "passed", summary["message"]
    return " ".join(decide({**summary, "checks": list(summary["checks"].values())}).warnings)


def outputs(random, *units):
    x = random.normal(size=(ROWS, len(units)))
    return pd.DataFrame(x).add_prefix("x").assign(y=list((x + random.normal(0, 0.2, x.shape) + 3) * units))


def test_each_output_is_learnt_in_its_own_units(spark, tmp_path, random):
    import mlflow.pyfunc

    frame = outputs(random, 50_000, 0.1)
    summary = table_run(spark, tmp_path, frame, task="regression", **QUICK)
    served = mlflow.pyfunc.load_model(summary["model_folder"]).predict(frame.drop(columns="y"))
    errors = np.square(np.stack(served["prediction"]) - np.stack(frame["y"])).mean(axis=0) ** 0.5
    assert errors == pytest.approx([10_000, 0.02], rel=0.15) and not warnings_of(summary)
    assert summary["yardsticks"][-1]["name"] == "trees"


def with_last_layer(layer):
    return builder(f"""
        model = keras.Model(inputs, {layer}(layers.Dense(2)(layers.Concatenate()(list(inputs.values())))))
        model.compile(keras.optimizers.Adam(0.05), "mse")
        return model
    """)


def test_an_output_that_is_worse_than_a_constant_rejects(spark, tmp_path, random):
    source = with_last_layer("(lambda y: y * ops.array([1.0, 0.0]) + ops.array([0.0, 2.0]))")
    summary = table_run(spark, tmp_path, outputs(random, 1000, 1), source, task="regression", parity=QUICK["parity"])
    assert summary["checks"]["yardsticks"]["details"]["cause"] == "useless_output" and "'y'[1]" in summary["message"]


def test_trees_show_up_a_wrong_last_layer_on_several_outputs(spark, tmp_path, random):
    source = with_last_layer("layers.ReLU()")
    summary = table_run(spark, tmp_path, outputs(random, 1, 1), source, task="regression", parity=QUICK["parity"])
    assert summary["checks"]["yardsticks"]["details"]["behind_trees"]


def test_a_declared_slice_that_is_worse_than_the_constant_is_named(spark, tmp_path, random):
    x, country = random.normal(size=ROWS), random.choice(["US", "JP"], ROWS, p=[0.9, 0.1])
    frame = pd.DataFrame(
        {"x": x, "country": country, "y": np.where(country == "JP", -3, 3) * x > random.logistic(size=ROWS)}
    )
    found = warnings_of(table_run(spark, tmp_path, frame, compare={"slices": ["country"]}, **QUICK))
    assert "worse than that of a constant prediction in the rows where 'country' is JP" in found and "US" not in found


@pytest.mark.parametrize("split", [{}, {"group": "customer_id"}])
def test_an_id_that_repeats_across_a_random_split_is_pointed_out(spark, tmp_path, random, split):
    x = random.normal(size=ROWS)
    frame = pd.DataFrame({"customer_id": np.arange(ROWS) // 8, "x": x, "y": x > random.logistic(size=ROWS)})
    found = warnings_of(table_run(spark, tmp_path, frame, exclude=["customer_id"], split=split, **QUICK))
    assert ("Set split.group: customer_id" in found) == (not split)


def test_a_test_file_that_was_copied_from_training_is_pointed_out(spark, tmp_path, random):
    frame = pd.DataFrame({"x": (x := random.normal(size=ROWS)), "y": x > random.logistic(size=ROWS)})
    frame.head(500).to_parquet(tmp_path / "test.parquet")
    summary = table_run(spark, tmp_path, frame, source={"path": "data.parquet", "test": "test.parquet"}, **QUICK)
    assert "of the 500 rows of source.test are training rows too" in warnings_of(summary)


def test_a_time_that_the_model_leans_on_under_a_random_split_is_pointed_out(spark, tmp_path, random):
    days = pd.date_range("2020-01-01", periods=ROWS, freq="h").astype("datetime64[us]")
    frame = pd.DataFrame({"day": days, "y": np.arange(ROWS) / 100 + random.normal(size=ROWS)})
    assert "set split.time: day" in warnings_of(table_run(spark, tmp_path, frame, task="regression", **QUICK))


def test_a_precision_that_the_weights_do_not_bear_out_is_pointed_out(spark, tmp_path, random):
    x = random.normal(size=ROWS)
    frame = pd.DataFrame({"x": x, "y": (y := 2 * x > random.logistic(size=ROWS)), "w": np.where(y, 1.0, 10.0)})
    summary = table_run(spark, tmp_path, frame, sample_weight="w", threshold={"precision": 0.8}, **QUICK)
    assert "With sample_weight, its precision is 0." in warnings_of(summary)


def test_a_model_that_reads_the_next_step_from_its_input_is_pointed_out(spark, tmp_path, random):
    series = random.normal(size=(ROWS, 13))
    frame = pd.DataFrame({"past": list(series[:, :-1]), "y": list(series[:, 1:])})
    summary = table_run(spark, tmp_path, frame, task="regression", features={"past": "sequence"}, **QUICK)
    assert "may read the label from later steps of 'past'" in warnings_of(summary)
