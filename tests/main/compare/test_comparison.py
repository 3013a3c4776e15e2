"""The arithmetic of a comparison."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from trimtab.compare.leaks import find_leaks
from trimtab.metrics import drift
from trimtab.metrics.gains import Scored, by_slice, compared
from trimtab.metrics.scores import Labels
from trimtab.models import predictions
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of

YES_NO = Encoding([], column_of("y", "class", "text", values=["no", "yes"]))


def classifier(labels, random, skill=1.0):
    chance = 1 / (1 + np.exp(-skill * (labels - 0.5) - random.normal(size=len(labels))))
    return predictions.score_rows(YES_NO, np.stack([1 - chance, chance], 1), Labels(labels))


@pytest.mark.parametrize("metric", ["log_loss", "accuracy", "auc", "pr_auc", "f1", "weighted_rmse"])
def test_the_interval_of_two_equal_models_holds_0_as_often_as_it_says(metric):
    random, held = np.random.default_rng(0), []
    for _ in range(600):
        labels, weights = random.integers(0, 2, 300), random.uniform(size=300)
        pair = [classifier(labels, random) for _ in range(2)]
        if metric == "weighted_rmse":
            pair = [Scored(np.ones(300), weights, random.normal(size=300) ** 2) for _ in range(2)]
        low, high = compared(metric, *pair, 0.95)["interval"]
        held.append(low <= 0 <= high)
    assert 0.92 < np.mean(held) < 0.98  # 3.3 standard errors.


@pytest.mark.parametrize("seed", range(3))
def test_the_interval_over_groups_holds_0_where_one_over_rows_would_not(seed):
    random, groups, held = np.random.default_rng(seed), np.repeat(np.arange(40), 25), []
    for _ in range(400):
        losses = random.exponential(size=(2, 40))[:, groups] + random.exponential(size=(2, 1000)) / 4
        for by in (groups, None):
            pair = [Scored(np.ones(1000), np.ones(1000), side, groups=by) for side in losses]
            low, high = compared("log_loss", *pair, 0.95)["interval"]
            held.append(low <= 0 <= high)
    assert 0.91 < np.mean(held[::2]) < 0.99 and np.mean(held[1::2]) < 0.5


def test_classes_are_matched_by_their_values():
    label = column_of("y", "class", "integer", values=["0", "1", "2"])
    result = pd.DataFrame({"probability_7": [0.6], "probability_1.0": [0.3], "probability_0.0": [0.1]})
    aligned = predictions._probabilities(result, label)
    assert aligned.tolist() == [[0.1, 0.3, 0, 0.6]]
    scored = predictions.score_rows(Encoding([], label), aligned, Labels(np.array([1])))
    assert scored.losses == pytest.approx([-np.log(0.3)]) and scored.chosen[0] != 1


def test_a_sequence_label_counts_its_real_steps():
    label = column_of("y", "sequence", shape=[3], follows="x")
    stored = {"y": np.array([[1, 2, 0], [1, 1, 1]], "f"), "y_mask": np.array([[1, 1, 0], [1, 1, 1]], bool)}
    result = pd.DataFrame({"prediction": [np.array([1.0, 5.0]), np.array([1.0, 1.0, 0.0, 9.0])]})
    scored = predictions._score_result(result, stored, Encoding([], label))
    assert compared("rmse", scored, None, 0.95)["new"] == pytest.approx(2**0.5)


def test_slices_cover_each_row_once_and_only_the_worse_one_is_marked():
    random = np.random.default_rng(0)
    city, losses = random.integers(0, 20, 4000), random.exponential(size=(2, 4000))
    by = {"city": pa.array(city.astype(str))}
    by["day"] = pa.array(city * 86_400, pa.timestamp("s"), mask=city == 3)
    by["age"] = pa.array(random.normal(size=4000), mask=city == 0)
    new, old = (Scored(np.ones(4000), np.ones(4000), row) for row in losses + [[0.0], [0.3]] + [[1], [0]] * (city == 3))
    found = pd.DataFrame(by_slice(by, "log_loss", new, old, 0.95))
    assert found.groupby("column")["rows"].sum().tolist() == [4000] * 3
    assert found.query("worse and column in ('day', 'age')")[["column", "value"]].values.tolist() == [
        ["day", "(missing)"]
    ]


def test_a_leak_is_found_in_any_form_and_a_good_feature_or_an_id_is_not():
    random = np.random.default_rng(0)
    x = random.normal(size=3000)
    label = np.sort(3 * x + random.logistic(size=3000) > 5)
    features = {
        "threshold": label + random.uniform(size=3000),
        "status": np.where(label, "closed", random.choice(["open", "new"], 3000)),
        "good": 3 * label + x,
        "id": random.permutation(3000).astype(str),
        "constant": np.ones(3000),
    }
    found = find_leaks({name: pa.array(values) for name, values in features.items()}, pa.array(label.astype(str)))
    assert {leak["column"] for leak in found} == {"threshold", "status"}
    found = find_leaks({"squared": pa.array(x), "related": pa.array(x**2 + random.normal(size=3000))}, pa.array(x**2))
    assert [leak["column"] for leak in found] == ["squared"]


def test_drift_needs_more_than_few_rows_give_by_chance():
    random = np.random.default_rng(0)
    draws = [[{"x": pa.array(random.normal(size=40))} for _ in range(2)] for _ in range(50)]
    found = [drift.between_rows(*pair)[0] for pair in draws]
    assert np.median([entry["value"] for entry in found]) > 0.2 and not any(entry["drifted"] for entry in found)

    before = {"x": pa.array(random.normal(size=900)), "kind": pa.array(["a", "b"] * 450)}
    now = {"x": pa.array(random.normal(size=900), mask=np.arange(900) < 300), "kind": pa.array(["a", "b", "c"] * 300)}
    assert [entry["drifted"] for entry in drift.between_rows(before, now)] == [True, True]
    known = [column_of("x", "number", mean=2.0), column_of("kind", "category", "text", values=["a", "b"])]
    found = {entry["measure"]: entry for entry in drift.from_encoding(Encoding(known, YES_NO.label), now)}
    assert found["mean_shift"]["value"] == pytest.approx(-2, abs=0.15) and found["unknown_share"]["value"] == 1 / 3
