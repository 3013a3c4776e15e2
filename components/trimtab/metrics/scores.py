"""Scores that mean the same for every model, whatever loss it was trained with."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trimtab.errors import InputError
from trimtab.metrics.ranking import ranked_rows, slate_scores
from trimtab.serving import Array, Encoding
from trimtab.serving.encoder import SLATE, deciding_score, is_higher_better, positive_class, row_weights
from trimtab.spec.judging import RANKING_METRICS, Threshold

_MOST_CLASSES_FOR_AUC = 20
"""With more, `auc` and `pr_auc` are worked out only where one of them decides."""
_MOST_BANDS, _LEAST_BANDS, _ALL_BANDS = 1 << 16, 1 << 9, 1 << 18

LOSSES = ("weighted_log_loss", "weighted_rmse", "log_loss", "rmse", "loss")
"""A model's loss is the first of these that it has. Only one with no prediction of the label is left with its own."""

Rank = tuple[int, float, float]

_MOST_LOG_ODDS = 24.0
_LEAST_PREDICTED = 10
"""A precision that rests on fewer predicted rows is luck."""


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
        label, weight = encoding.label, encoding.weight
        mask = label.mask(stored)
        return cls(label.fed(stored[label.name]), mask, stored.get(weight.name) if weight else None, stored.get(SLATE))

    def take(self, rows: Array) -> "Labels":
        return Labels(self.values[rows], *(None if part is None else part[rows] for part in self[1:]))


@dataclass(frozen=True)
class Scoring:
    """How a run scores its models: the pipeline's `metric` and `threshold`."""

    encoding: Encoding
    metric: str | None = None
    aim: Threshold | None = None

    def __post_init__(self) -> None:
        if self.aim and self.encoding.outputs != 2:
            raise InputError(
                f"threshold is for two classes, and '{self.encoding.label.name}' has {self.encoding.outputs:,}. "
                "Remove it, or make the label a yes or no in source.sql."
            )

    @property
    def deciding(self) -> str:
        return deciding_score(self.encoding, self.metric)

    @property
    def ranked_classes(self) -> Array:
        """The ids of the classes whose probabilities are ranked for `auc` and `pr_auc`."""
        count = self.encoding.outputs if self.encoding.is_classification else 0
        if count == 2:
            return np.array([positive_class(self.encoding)])
        return np.arange(count if count <= _MOST_CLASSES_FOR_AUC or self.metric in ("auc", "pr_auc") else 0)

    def scores(self, predicted: Array, truth: Labels, threshold: float | None = None) -> dict[str, float]:
        """As `Scores` gives them, for rows that are all at hand."""
        scores = Scores(self, threshold)
        scores.add(predicted, truth)
        return scores.result()

    def described_threshold(self, validation: Mapping[str, float | None]) -> dict[str, Any] | None:
        """The summary's `threshold`, from a model's validation scores."""
        if not self.aim or "threshold" not in validation:
            return None
        name, least = ("precision", self.aim.precision) if self.aim.precision else ("recall", self.aim.recall)
        return {
            "class": self.encoding.label.values[positive_class(self.encoding)],
            "value": validation["threshold"],
            "aim": f"a {name} of {least:g}" if least else "the best F1",
            "reached": validation["threshold"] is not None and (validation[name] or 0) >= (least or 0),
            "precision": validation["precision"],
            "recall": validation["recall"],
        }


class Scores:
    """Adds up batches, so a split is never held in memory. Each row counts once, or each real step of a sequence."""

    def __init__(self, scoring: Scoring, threshold: float | None = None) -> None:
        """Where the run has an aim and no `threshold` is given, one is chosen on these rows."""
        self._scoring, self._threshold, self._ranked = scoring, threshold, scoring.ranked_classes
        classes = scoring.encoding.outputs if scoring.encoding.is_classification else 0
        bands = min(_MOST_BANDS, max(_LEAST_BANDS, _ALL_BANDS // max(1, len(self._ranked))))
        self.sums = np.zeros(5 + 3 * classes + 2 * bands * len(self._ranked))
        """Those of a split's parts add up to the whole split's. Change it in place."""
        self._totals, by_class, by_band = np.split(self.sums, [5, 5 + 3 * classes])
        self._by_class = by_class.reshape(3, classes)
        """Rows that have the class, that are given it, and both."""
        self._by_band = by_band.reshape(len(self._ranked), 2, bands)
        """For each ranked class, the other classes' rows and its own."""
        self.slate_rows: list[Array] = []
        """Parts as `ranked_rows` gives them. A slate's rows lie all over a split, so these cannot be added up."""

    def add(self, predicted: Array, truth: Labels) -> None:
        """`predicted` is what `Network.read` gives."""
        encoding, (labels, mask, own_weights, slates) = self._scoring.encoding, truth
        second = encoding.target.hits_or_errors(predicted, labels, mask)
        counts = np.ones(len(labels)) if mask is None else mask.sum(axis=1)
        losses = encoding.target.row_losses(predicted, labels, mask)
        weights = row_weights(encoding, labels, own_weights)
        self._totals += counts.sum(), losses.sum(), second.sum(), (weights * counts).sum(), (weights * losses).sum()
        if slates is not None:
            self.slate_rows.append(ranked_rows(encoding, predicted, labels, slates))
        if encoding.is_classification:
            chosen = predicted.argmax(axis=1)
            for row, ids in zip(self._by_class, (labels, chosen, labels[labels == chosen]), strict=True):
                row += np.bincount(ids, minlength=len(row))
            bands = bands_of(predicted[:, self._ranked], self._by_band.shape[2])
            is_own = (labels[:, None] == self._ranked).astype(np.int64)
            np.add.at(self._by_band, (np.arange(len(self._ranked)), is_own, bands), 1)

    def result(self) -> dict[str, float]:
        """NaN for a score that these rows do not give."""
        encoding = self._scoring.encoding
        with np.errstate(invalid="ignore"):
            first, second, weighted = (self._totals[[1, 2, 4]] / self._totals[[0, 0, 3]]).tolist()
        if encoding.is_classification:
            scores = {"log_loss": first, "accuracy": second, "weighted_log_loss": weighted}
            scores |= self._areas() | (self._of_two_classes() if encoding.outputs == 2 else self._of_many_classes())
            scores = scores if math.isfinite(first) else dict.fromkeys(scores, math.nan)
        else:
            scores = {"rmse": first**0.5, "mae": second, "weighted_rmse": weighted**0.5}
        if self.slate_rows:
            found = slate_scores(np.concatenate(self.slate_rows), encoding.ranked_top)
            is_known = math.isfinite(first) and len(found.first_rows)
            scores |= {name: float(getattr(found, name).mean()) if is_known else math.nan for name in RANKING_METRICS}
        return {name: value for name, value in scores.items() if encoding.is_weighted or "weighted" not in name}

    def _areas(self) -> dict[str, float]:
        found = [both for counts in self._by_band if (both := areas(*counts))]
        auc, pr_auc = np.mean(found, axis=0).tolist() if found else (math.nan, math.nan)
        return {"auc": auc, "pr_auc": pr_auc} if len(self._ranked) else {}

    def _of_many_classes(self) -> dict[str, float]:
        have, given, both = self._by_class[:, self._by_class.any(axis=0)]
        return {"f1": float(np.mean(2 * both / (have + given)))}

    def _of_two_classes(self) -> dict[str, float]:
        (others, own), aim, threshold = self._by_band[0], self._scoring.aim, self._threshold
        have, given, both = self._by_class[:, self._ranked[0]].tolist()
        scores = {}
        if aim and threshold is None and have:
            threshold = lowest_probability(best_band(others, own, aim), len(own))
        if threshold is not None and math.isfinite(threshold):
            first = first_band(threshold, len(own))
            given, both = float((others + own)[first:].sum()), float(own[first:].sum())
            scores["accuracy"] = 1 - (have + given - 2 * both) / float(self._totals[0])
        if aim:
            scores["threshold"] = math.nan if threshold is None else threshold
        return {
            "f1": 2 * both / (have + given) if have + given else math.nan,
            "precision": both / given if given else math.nan,
            "recall": both / have if have else math.nan,
            **scores,
        }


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
    if metric == "mae" and mask is None:
        return encoding.label.own_units(np.median(labels, axis=0))
    weights = weights if mask is None else weights[:, None] * mask
    weights = weights.reshape(weights.shape + (1,) * (labels.ndim - weights.ndim))
    # A step that no training row has gets the label's mean, which is 0 as fed.
    return encoding.label.own_units((labels * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-12))


def bands_of(probabilities: Array, bands: int) -> Array:
    """Each probability's band, from 0. Those within one band count as ties."""
    safe = np.nan_to_num(probabilities).clip(0, 1)
    with np.errstate(divide="ignore"):
        odds = np.log(safe) - np.log1p(-safe)
    return np.asarray(np.floor((odds / _MOST_LOG_ODDS + 1) / 2 * bands).clip(0, bands - 1), np.int64)


def lowest_probability(band: int, bands: int) -> float:
    return 1 / (1 + math.exp(-(2 * band / bands - 1) * _MOST_LOG_ODDS)) if band else 0.0


def first_band(threshold: float, bands: int) -> int:
    """The inverse of `lowest_probability`."""
    return round((math.log(threshold / (1 - threshold)) / _MOST_LOG_ODDS + 1) / 2 * bands) if threshold else 0


def areas(others: Array, own: Array) -> tuple[float, float] | None:
    """AUC and average precision of one class. None where it has no row, or all."""
    if not (others.any() and own.any()):
        return None
    used = np.flatnonzero(others + own)[::-1]
    others, own = others[used], own[used]
    wrong, right = np.cumsum(others), np.cumsum(own)
    auc = np.sum(others * (right - own / 2)) / (wrong[-1] * right[-1])
    return float(auc), float(np.sum(own * right / (right + wrong)) / right[-1])


def best_band(others: Array, own: Array, aim: Threshold) -> int:
    """The first band in which to predict the class. Where no threshold reaches the aim, the nearest to it."""
    used = np.flatnonzero(others + own)[::-1]
    right, predicted = np.cumsum(own[used]), np.cumsum((others + own)[used])
    precision, recall = right / predicted, right / right[-1]
    if aim.precision:
        is_enough = predicted >= min(_LEAST_PREDICTED, right[-1])
        merit = np.where(precision >= aim.precision, 2 + recall, precision) * is_enough
    elif aim.recall:
        merit = precision * (recall >= aim.recall)
    else:
        merit = right / (predicted + right[-1])
    last = int(merit.argmax())
    # Half way to the next row, so that new rows have room on both sides.
    return 0 if last == len(used) - 1 else int(used[last] + used[last + 1] + 1) // 2
