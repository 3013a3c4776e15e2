"""What blend stores for the report's plots, against scikit-learn and NumPy on all rows at once."""

import json

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from support.reviewed_runs import assessed, classes, guesses
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.training.blend.assessment import Assessment

WEIGHT = column_of("w", "weight")


def test_two_classes_match_scikit_learn():
    predicted, labels = guesses(3001, 2)
    found = assessed(classes("ab"), predicted, y=labels)["classes"]
    [curve] = found["curves"]
    assert found["confusion"] == metrics.confusion_matrix(labels, predicted.argmax(axis=1)).tolist()
    assert curve["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, predicted[:, 1]), abs=1e-4)
    assert curve["average_precision"] == pytest.approx(
        metrics.average_precision_score(labels, predicted[:, 1]), abs=1e-3
    )
    assert (curve["roc"][0], curve["roc"][-1]) == ([0, 0], [1, 1])
    assert metrics.auc(*np.transpose(curve["roc"])) == pytest.approx(curve["roc_auc"], abs=2e-3)
    observed, said = calibration_curve(labels, predicted[:, 1], n_bins=10)
    np.testing.assert_allclose(np.array(found["calibration"]["points"])[:, :2], np.column_stack([said, observed]))


def test_rows_count_with_their_weights_and_the_curves_are_of_a_rare_first_class():
    predicted, labels = guesses(2000, 2)
    weights = np.random.default_rng(1).integers(0, 4, 2000) * np.where(predicted[:, 0] > 0.7, 5.0, 0.5)
    encoding = classes("ab", [1, 9], WEIGHT, class_weights=[9, 1])
    found = assessed(encoding, predicted, y=labels, w=weights)["classes"]
    expected = metrics.confusion_matrix(labels, predicted.argmax(axis=1), sample_weight=weights)
    np.testing.assert_allclose(found["confusion"], expected)
    assert found["calibration"]["of"] == "a"
    area = metrics.roc_auc_score(labels == 0, predicted[:, 0], sample_weight=weights)
    assert found["curves"][0]["roc_auc"] == pytest.approx(area, abs=1e-4)


def test_of_a_thousand_classes_the_most_frequent_are_shown_in_a_bounded_size():
    predicted, labels = guesses(3000, 1000)
    labels[:1000] = 990 + labels[:1000] % 10
    result = assessed(classes(map(str, range(1000)), range(1000)), predicted, y=labels)
    found = result["classes"]
    assert (found["names"], found["others"]) == (list(map(str, range(990, 1000))), 990)
    assert np.sum(found["confusion"], axis=1).tolist() == [*np.bincount(labels)[990:], np.sum(labels < 990)]
    area = metrics.roc_auc_score(labels == 995, predicted[:, 995])
    assert found["curves"][5]["roc_auc"] == pytest.approx(area, abs=1e-3)
    assert len(json.dumps(result)) < 60_000


def test_predictions_that_are_not_finite_are_counted_and_one_class_alone_has_no_curve():
    predicted = np.array([[0.0, 1.0], [np.nan, np.nan], [0.3, 0.7]])
    result = assessed(classes("ab"), predicted, y=np.ones(3, np.int32))
    assert (result["rows"], result["not_finite"], result["classes"]["curves"]) == (3, 1, [])
    assert result["classes"]["confusion"] == [[0, 0], [0, 2]]
    assert assessed(classes("ab"), predicted[1:2], y=np.ones(1, np.int32))["classes"] is None
    assert assessed(Encoding([], column_of("y", "number")), predicted[1:2, :1], y=np.ones(1))["residuals"] is None


def test_residuals_are_in_the_labels_units_and_sampled_from_all_rows():
    stored = np.linspace(-1, 1, 150_001, dtype=np.float32)
    actual = stored.astype(np.float64) * 10 + 100
    predicted = actual - np.random.default_rng(0).normal(1, 2, len(stored))
    encoding = Encoding([], column_of("y", "number", mean=100, spread=10))
    found = assessed(encoding, predicted[:, None], y=stored)["residuals"]
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(actual, predicted))
    assert found["mean"] == pytest.approx(np.mean(actual - predicted))
    assert len(found["points"]) == 800 and np.mean(found["points"], axis=0)[0] == pytest.approx(100, abs=0.6)
    assert np.average(np.convolve(found["edges"], [0.5, 0.5], "valid"), weights=found["shares"]) == pytest.approx(
        1, abs=0.03
    )


def test_a_sequences_padding_does_not_count():
    mask = np.arange(4) < np.array([[1], [2], [3]])
    predicted = np.where(mask, np.arange(1.0, 5), np.nan)[..., None]
    encoding = Encoding([], column_of("y", "sequence", shape=[4]))
    result = assessed(encoding, predicted, y=np.zeros((3, 4), np.float32), y_mask=mask)
    assert result["not_finite"] == 0 and len(result["residuals"]["points"]) == 6
    assert result["residuals"]["rmse_by_place"] == [[0, 1], [1, 2], [2, 3]]


def test_a_large_tensor_label_is_summed_up_in_a_bounded_size():
    assessment, labels = (
        Assessment(Encoding([], column_of("y", "tensor", shape=[1000, 50])), "test"),
        np.zeros((30, 1000, 50)),
    )
    for _ in range(6):
        assessment.add(labels + 2, {"y": labels})
    found = assessment.result()["residuals"]
    assert (found["rmse"], len(found["rmse_by_place"]), sum(found["shares"])) == (2, 100, 1)
    assert assessment.first_predictions().shape == ((32 << 20) // 200_000, 1000, 50)
