"""The scores of tags and of several labels, against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from trimtab import InputError
from trimtab.metrics.gains import measured
from trimtab.metrics.scores import Labels, Scores, Scoring, rank
from trimtab.models.predictions import score_rows
from trimtab.parity.shortfalls import Aspects, Sides, find_shortfalls
from trimtab.serving import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.labels import Head
from trimtab.spec.judging import Threshold

CLICK = column_of("click", "class", "text", values=["no", "yes"], stored_as="int32")
SPEND = column_of("spend", "number", mean=100.0, spread=20.0)


def tagged(tags, rows=3000):
    """An encoding, each row's tags, and their true probabilities."""
    random = np.random.default_rng(0)
    shares = 1 / (1 + np.exp(-random.normal(-1, 2, (rows, tags))))
    label = column_of("topics", "tags", "text", [tags], values=[f"t{n}" for n in range(tags)], stored_as="int8")
    return Encoding([], label), (random.random(shares.shape) < shares).astype(np.float32), shares


@pytest.mark.parametrize("tags", [2, 7])
def test_tags_score_as_in_scikit_learn(tags):
    encoding, hot, shares = tagged(tags)
    wanted = {
        "log_loss": metrics.log_loss(hot.ravel(), shares.ravel()),
        "accuracy": 1 - metrics.hamming_loss(hot, shares >= 0.5),
        "auc": metrics.roc_auc_score(hot, shares, average="macro"),
        "pr_auc": metrics.average_precision_score(hot, shares, average="macro"),
        "f1": metrics.f1_score(hot, shares >= 0.5, average="micro"),
    }
    scored = score_rows(encoding, shares, Labels(hot))
    assert {name: measured(name, scored).value for name in wanted} == pytest.approx(wanted)
    wanted["precision"] = metrics.precision_score(hot, shares >= 0.5, average="micro")
    wanted["recall"] = metrics.recall_score(hot, shares >= 0.5, average="micro")
    assert Scoring(encoding).scores(shares, Labels(hot)) == pytest.approx(wanted, abs=2e-4)


def test_one_threshold_for_all_tags_reaches_its_aim():
    encoding, hot, shares = tagged(30)
    found = Scoring(encoding, aim=Threshold(precision=0.9)).scores(shares, Labels(hot))
    precision = metrics.precision_score(hot, shares >= found["threshold"], average="micro")
    assert 0.9 <= precision < 0.901 and found["precision"] == pytest.approx(precision)


def test_parity_names_a_lost_tag_that_the_mean_over_tags_hides():
    encoding, hot, shares = tagged(30)
    flat = np.broadcast_to(hot.mean(axis=0), hot.shape)
    constant, ours, theirs = (
        score_rows(encoding, said, Labels(hot)) for said in (flat, np.where(np.arange(30) == 4, flat, shares), shares)
    )
    found = find_shortfalls(Sides(constant, [ours], [theirs]), Aspects(encoding))
    assert [one.part for one in found if not one.passed] == ["tag 't4'"]


def test_each_of_several_labels_is_scored_on_the_rows_that_have_it():
    random, rows = np.random.default_rng(0), 1001
    chance, spend = random.random(rows), random.normal(100, 20, rows)
    click, guess = (random.random(rows) < chance).astype(np.int32), spend + random.normal(0, 5, rows)
    has_click, has_spend = random.random(rows) < 0.7, np.arange(rows) >= 600
    stored = {"click": np.where(has_click, click, -1), "spend": np.where(has_spend, (spend - 100) / 20, np.nan)}
    encoding = Encoding([], CLICK).with_heads([Head(CLICK, metric="auc"), Head(SPEND, loss_weight=3)])
    predicted, truth = np.column_stack([1 - chance, chance, guess]), Labels.of(stored, encoding)
    parts = [Scores(Scoring(encoding)) for _ in range(2)]
    for scores, part in zip(parts, np.split(np.arange(rows), [400]), strict=True):  # The first has no spend at all.
        scores.add(predicted[part], truth.take(part))
    parts[0].sums += parts[1].sums
    found = parts[0].result()

    auc = metrics.roc_auc_score(click[has_click], chance[has_click])
    rmse = metrics.root_mean_squared_error(spend[has_spend], guess[has_spend])
    assert found["click_log_loss"] == pytest.approx(metrics.log_loss(click[has_click], chance[has_click]))
    wanted = {"click_auc": auc, "spend_rmse": rmse, "labels_loss": 1 - auc + 3 * (rmse / 20) ** 2}
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=1e-4)
    assert rank(found | {"loss": 9.0}) < rank(found | {"labels_loss": found["labels_loss"] + 0.01, "loss": 0.0})


def test_a_threshold_for_a_label_of_three_classes_is_refused_before_training():
    size = column_of("size", "class", "text", values=["l", "m", "s"])
    with pytest.raises(InputError, match="threshold is for two classes, and 'size' has 3"):
        Scoring(Encoding([], size).with_heads([Head(CLICK), Head(size, aim={})]))
