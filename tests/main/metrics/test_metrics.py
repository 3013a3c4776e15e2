"""The scores, the threshold and the ranking, with scikit-learn as the judge."""

import numpy as np
import pytest
from sklearn import metrics

from trimtab import InputError
from trimtab.metrics.gains import measured
from trimtab.metrics.scores import Labels, Scores, Scoring, rank
from trimtab.models.predictions import score_rows
from trimtab.serving.encoder import Encoding, chosen_classes, positive_class
from trimtab.serving.kinds.column import column_of
from trimtab.spec.judging import Threshold


def classes(*names, counts=()):
    return Encoding([], column_of("y", "class", "text", values=list(names), stored_as="int32"), list(counts))


def predictions(seed, shares, rows=3000):
    random = np.random.default_rng(seed)
    labels = random.choice(len(shares), rows, p=shares)
    odds = np.exp(2 * np.eye(len(shares))[labels] + random.normal(size=(rows, len(shares)))) * shares
    return odds / odds.sum(axis=1, keepdims=True), labels


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("shares", "positive"), [([0.9, 0.1], 1), ([0.05, 0.95], 0), ([0.6, 0.3, 0.1], None)])
def test_streamed_and_paired_scores_are_those_of_scikit_learn(seed, shares, positive):
    predicted, labels = predictions(seed, shares)
    encoding, chosen = classes(*"abc"[: len(shares)], counts=np.bincount(labels)), predicted.argmax(axis=1)
    ranked = range(3) if positive is None else [positive]
    expected = {
        "log_loss": metrics.log_loss(labels, predicted),
        "accuracy": metrics.accuracy_score(labels, chosen),
        "auc": np.mean([metrics.roc_auc_score(labels == c, predicted[:, c]) for c in ranked]),
        "pr_auc": np.mean([metrics.average_precision_score(labels == c, predicted[:, c]) for c in ranked]),
        "f1": metrics.f1_score(labels, chosen, labels=ranked, average="macro"),
    }
    parts = [Scores(Scoring(encoding)) for _ in range(2)]
    for part, rows in zip(parts, (slice(700), slice(700, None)), strict=True):
        part.add(predicted[rows], Labels(labels[rows]))
    parts[0].sums += parts[1].sums
    assert {name: parts[0].result()[name] for name in expected} == pytest.approx(expected, abs=2e-4)
    scored = score_rows(encoding, predicted, Labels(labels))
    assert {name: measured(name, scored).value for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("aim", ["f1", {"precision": 0.8}, {"recall": 0.9}])
def test_the_threshold_is_the_best_for_its_aim_and_the_scores_are_at_it(seed, aim):
    (predicted, labels), encoding = predictions(seed, [0.9, 0.1]), classes("no", "yes")
    scoring = Scoring(encoding, aim=Threshold.model_validate(aim))
    found = scoring.scores(predicted, Labels(labels))
    precision, recall, _ = metrics.precision_recall_curve(labels, predicted[:, 1])
    if aim == "f1":
        assert found["f1"] == pytest.approx(np.max(2 * precision * recall / (precision + recall)), abs=2e-3)
    elif "precision" in aim:
        assert found["precision"] >= 0.8 and found["recall"] == pytest.approx(recall[precision >= 0.8].max(), abs=4e-3)
    else:
        assert found["recall"] >= 0.9 and found["precision"] == pytest.approx(precision[recall >= 0.9].max(), abs=2e-3)
    assert scoring.described_threshold(found)["reached"]
    predicted, labels = predictions(seed + 10, [0.9, 0.1])
    later = scoring.scores(predicted, Labels(labels), found["threshold"])
    chosen = chosen_classes(encoding, predicted, found["threshold"])
    assert later["f1"] == pytest.approx(metrics.f1_score(labels, chosen))
    assert later["accuracy"] == pytest.approx(np.mean(labels == chosen))


def test_a_lucky_top_row_does_not_reach_a_precision():
    labels, chance = np.arange(400) % 4 == 3, np.linspace(0.01, 0.99, 400)
    scoring = Scoring(classes("no", "yes"), aim=Threshold(precision=0.9))
    found = scoring.scores(np.column_stack([1 - chance, chance]), Labels(labels.astype(int)))
    assert not scoring.described_threshold(found)["reached"]


def test_a_threshold_needs_two_classes():
    with pytest.raises(InputError, match="two classes, and 'y' has 3"):
        Scoring(classes(*"abc"), aim=Threshold())


@pytest.mark.parametrize(
    ("names", "counts", "positive"),
    [(("0", "1"), (1, 99), "1"), (("No", "Yes"), (1, 99), "Yes"), (("fraud", "ok"), (1, 99), "fraud")],
)
def test_the_positive_class_is_the_yes_or_else_the_rare_one(names, counts, positive):
    assert names[positive_class(classes(*names, counts=counts))] == positive


def test_models_are_ranked_by_the_metric_and_then_by_their_loss():
    models = {
        "not finite": {"log_loss": None, "auc": None},
        "own loss": {"loss": -5.0},
        "calibrated": {"log_loss": 0.1, "auc": 0.8},
        "sharp": {"log_loss": 0.5, "auc": 0.9},
        "sharp and better": {"log_loss": 0.4, "auc": 0.9},
    }
    by_auc = sorted(models, key=lambda name: rank(models[name], "auc"))
    assert by_auc == ["sharp and better", "sharp", "calibrated", "own loss", "not finite"]
    assert min(models, key=lambda name: rank(models[name])) == "calibrated"
