"""Scores that mean the same for every model, whatever loss it was trained with."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trimtab.errors import InputError
from trimtab.metrics.ranking import ranked_rows, slate_scores
from trimtab.metrics.tallies import TALLIES
from trimtab.serving import Array, Encoding
from trimtab.serving.encoder import SLATE, Thresholds, deciding_score, is_higher_better, positive_class, row_weights
from trimtab.serving.labels import LABELS_LOSS
from trimtab.spec.judging import RANKING_METRICS, Threshold

_MOST_CLASSES_FOR_AUC = 20
"""With more, `auc` and `pr_auc` are worked out only where one of them decides."""

LOSSES = (LABELS_LOSS, "weighted_log_loss", "weighted_rmse", "log_loss", "rmse", "loss")
"""A model's loss is the first of these that it has. Only one with no prediction of the label is left with its own."""
MOST_HARM = 0.02
"""The share by which more training may raise a model's loss and count as harmless."""

Rank = tuple[int, float, float]


class Labels(NamedTuple):
    """What predictions for some rows are scored against."""

    values: Array
    """As they are fed."""
    mask: Array | None = None
    """Of a sequence label's real steps."""
    weights: Array | None = None
    """The rows' own."""
    slates: Array | None = None
    """Equal for rows that are ranked against each other."""

    @classmethod
    def of(cls, stored: Mapping[str, Array], encoding: Encoding) -> "Labels":
        """`stored` is a batch as the dataset holds it."""
        mask, weight = encoding.label.mask(stored), encoding.weight
        return cls(encoding.fed_labels(stored), mask, stored.get(weight.name) if weight else None, stored.get(SLATE))

    def take(self, rows: Array) -> "Labels":
        return Labels(self.values[rows], *(None if part is None else part[rows] for part in self[1:]))

    def of_label(self, view: Encoding) -> tuple[Array, "Labels"]:
        """From those of `view.whole`: the places of the rows that have this label, and the label in those rows."""
        own = self._replace(values=view.own_labels(self.values))
        return (rows := view.known_rows(own.values)), own.take(rows)


@dataclass(frozen=True)
class Scoring:
    """How a run scores its models: the pipeline's `metric` and `threshold`."""

    encoding: Encoding
    metric: str | None = None
    aim: Threshold | None = None

    def __post_init__(self) -> None:
        if self.encoding.heads:
            _ = self.views  # Each checks its own label's aim.
        if self.aim and self.encoding.outputs != 2 and not self.encoding.has_tags:
            raise InputError(
                f"threshold is for two classes, and '{self.encoding.label.name}' has {self.encoding.outputs:,}. "
                "Remove it, or make the label a yes or no in source.sql."
            )

    @property
    def views(self) -> list["Scoring"]:
        """One for each of the encoding's views. Each of several labels has a metric and an aim of its own."""
        pairs = zip(self.encoding.views, self.encoding.heads, strict=False)
        each = [Scoring(view, head.metric, None if head.aim is None else Threshold(**head.aim)) for view, head in pairs]
        return each or [self]

    @property
    def deciding(self) -> str:
        return deciding_score(self.encoding, self.metric)

    @property
    def ranked_classes(self) -> Array:
        """The ids of the classes or tags whose probabilities are ranked for `auc` and `pr_auc`."""
        count = len(self.encoding.label.values)
        if count == 2 and self.encoding.is_classification:
            return np.array([positive_class(self.encoding)])
        return np.arange(count if count <= _MOST_CLASSES_FOR_AUC or self.metric in ("auc", "pr_auc") else 0)

    def scores(self, predicted: Array, truth: Labels, threshold: Thresholds = None) -> dict[str, float]:
        """As `Scores` gives them, for rows that are all at hand."""
        scores = Scores(self, threshold)
        scores.add(predicted, truth)
        return scores.result()

    def together(self, of_labels: Sequence[Mapping[str, float]]) -> dict[str, float]:
        """Several labels' scores under their prefixes, after the sum that ranks the models.

        With the default metrics, that sum is the loss that the built-in models train by.
        """
        total, named = 0.0, dict[str, float]()
        for one, head, scores in zip(self.views, self.encoding.heads, of_labels, strict=True):
            named |= {one.encoding.prefix + name: value for name, value in scores.items()}
            name = one.deciding if math.isfinite(scores.get(one.deciding, math.nan)) else deciding_score(one.encoding)
            cost = 1 - scores[name] if is_higher_better(name) else scores[name] / head.label.spread
            total += head.loss_weight * (cost * cost if name.endswith("rmse") else cost)
        return {LABELS_LOSS: total, **named}

    def thresholds(self, validation: Mapping[str, float | None]) -> Thresholds:
        """Those that a model's validation scores have."""
        found = {view.label.name: validation.get(f"{view.prefix}threshold") for view in self.encoding.views}
        return found if self.encoding.heads else found[self.encoding.label.name]

    def described_labels(self, validation: Mapping[str, float | None]) -> dict[str, dict[str, Any]]:
        """The summary's `labels`."""
        return {
            head.label.name: {
                "task": one.encoding.target.task,
                "weight": head.loss_weight,
                "metric": one.deciding,
                "threshold": one.described_threshold(validation),
            }
            for one, head in zip(self.views, self.encoding.heads, strict=False)
        }

    def described_threshold(self, scores: Mapping[str, float | None]) -> dict[str, Any] | None:
        """The summary's `threshold`, from a model's validation scores. Its `class` is None for tags."""
        encoding, prefix = self.encoding, self.encoding.prefix
        validation = {name.removeprefix(prefix): value for name, value in scores.items() if name.startswith(prefix)}
        if not self.aim or "threshold" not in validation:
            return None
        name, least = ("precision", self.aim.precision) if self.aim.precision else ("recall", self.aim.recall)
        return {
            "class": None if encoding.has_tags else encoding.label.values[positive_class(encoding)],
            "value": validation["threshold"],
            "aim": f"a {name} of {least:g}" if least else "the best F1",
            "reached": validation["threshold"] is not None and (validation[name] or 0) >= (least or 0),
            "precision": validation["precision"],
            "recall": validation["recall"],
        }


class Scores:
    """Adds up batches, so a split is never held in memory. A row counts for the labels that it has."""

    def __init__(self, scoring: Scoring, threshold: Thresholds = None) -> None:
        """Where a label has an aim and no `threshold` is given, one is chosen on these rows."""
        self._scoring = scoring
        self._tallies = [
            TALLIES[view.target.task](view, one.ranked_classes, one.aim, view.own_threshold(threshold))
            for one, view in zip(scoring.views, scoring.encoding.views, strict=True)
        ]
        sizes = [tally.size for tally in self._tallies]
        self.sums = np.zeros(sum(sizes))
        """Those of a split's parts add up to the whole split's. Change it in place."""
        self._parts = np.split(self.sums, np.cumsum(sizes)[:-1])
        self.slate_rows: list[Array] = []
        """Parts as `ranked_rows` gives them. A slate's rows lie all over a split, so these cannot be added up."""

    def add(self, predicted: Array, truth: Labels) -> None:
        """`predicted` is what `Network.read` gives."""
        encoding = self._scoring.encoding
        if truth.slates is not None:
            self.slate_rows.append(ranked_rows(encoding, predicted, truth.values, truth.slates))
        for tally, sums in zip(self._tallies, self._parts, strict=True):
            own, labels = predicted, truth
            if encoding.heads:
                rows, labels = truth.of_label(tally.encoding)
                own = tally.encoding.own_predictions(predicted[rows])
            if len(own):
                tally.add(sums, own, labels.values, labels.mask, labels.weights)

    def result(self) -> dict[str, float]:
        """NaN for a score that these rows do not give."""
        encoding = self._scoring.encoding
        found = [tally.result(sums) for tally, sums in zip(self._tallies, self._parts, strict=True)]
        if encoding.heads:
            return self._scoring.together(found)
        [scores] = found
        if self.slate_rows:
            slates = slate_scores(np.concatenate(self.slate_rows), encoding.ranked_top)
            is_known = math.isfinite(scores[encoding.target.default_metric]) and len(slates.first_rows)
            scores |= {name: float(getattr(slates, name).mean()) if is_known else math.nan for name in RANKING_METRICS}
        return scores


def rank(scores: Mapping[str, float | None], metric: str | None = None) -> Rank:
    """Lower is better. The loss breaks ties of `metric`, and stands in where the rows do not give it.

    A model's own loss cannot be set against a common score, so it comes after those. One that is not finite is last.
    """
    name = loss_name(scores)
    if (loss := scores[name]) is None or not math.isfinite(loss):
        return len(LOSSES), math.inf, math.inf
    value = scores.get(metric or name)
    if value is None or not math.isfinite(value):
        return LOSSES.index(name), math.inf, loss
    return LOSSES.index(name), -value if is_higher_better(metric or name) else value, loss


def loss_name(scores: Mapping[str, float | None]) -> str:
    return next(name for name in LOSSES if name in scores)


def constant_prediction(encoding: Encoding, truth: Labels, metric: str | None = None) -> Array:
    """One row as `Network.read` gives it: the class shares or the mean of these training labels, as they are fed.

    For `mae` it is the median.
    """
    labels, mask = truth.values, truth.mask
    weights = row_weights(encoding, labels, truth.weights)
    weights /= weights.mean() or 1.0
    if encoding.is_classification:
        counts = np.bincount(labels, weights, encoding.outputs) + 0.5  # A class with no row is not impossible.
        return np.asarray(counts / counts.sum())
    if encoding.has_tags:
        return np.asarray((weights @ labels + 0.5) / (weights.sum() + 1))
    if metric == "mae" and mask is None:
        return encoding.label.own_units(np.median(labels, axis=0))
    weights = weights if mask is None else weights[:, None] * mask
    weights = weights.reshape(weights.shape + (1,) * (labels.ndim - weights.ndim))
    # A step that no training row has gets the label's mean, which is 0 as fed.
    return encoding.label.own_units((labels * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-12))
