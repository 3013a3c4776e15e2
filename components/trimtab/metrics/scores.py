"""Scores that mean the same for every model, whatever loss it was trained with."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trimtab.errors import InputError
from trimtab.metrics import odds
from trimtab.serving.columns import Array
from trimtab.serving.encoder import Encoding
from trimtab.serving.scores import deciding_score, positive_class, row_weights
from trimtab.spec.scoring import Threshold

_MOST_CLASSES_FOR_AUC = 20
"""With more, `auc` and `pr_auc` are worked out only where one of them decides."""
_MOST_BANDS, _LEAST_BANDS, _ALL_BANDS = 1 << 16, 1 << 9, 1 << 18


class Labels(NamedTuple):
    """What predictions for some rows are scored against."""

    values: Array
    """As they are fed."""
    mask: Array | None = None
    """Of a sequence label's real steps."""
    weights: Array | None = None
    """The rows' own."""

    @classmethod
    def of(cls, stored: Mapping[str, Array], encoding: Encoding) -> "Labels":
        """`stored` is a batch as the dataset holds it."""
        label, weight = encoding.label, encoding.weight
        mask = label.mask(stored)
        return cls(label.fed(stored[label.name]), mask, stored.get(weight.name) if weight else None)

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

    def add(self, predicted: Array, truth: Labels) -> None:
        """`predicted` is what `Network.read` gives."""
        encoding, (labels, mask, own_weights) = self._scoring.encoding, truth
        second = encoding.target.hits_or_errors(predicted, labels, mask)
        counts = np.ones(len(labels)) if mask is None else mask.sum(axis=1)
        losses, weights = (
            encoding.target.row_losses(predicted, labels, mask),
            row_weights(encoding, labels, own_weights),
        )
        self._totals += counts.sum(), losses.sum(), second.sum(), (weights * counts).sum(), (weights * losses).sum()
        if encoding.is_classification:
            chosen = predicted.argmax(axis=1)
            for row, ids in zip(self._by_class, (labels, chosen, labels[labels == chosen]), strict=True):
                row += np.bincount(ids, minlength=len(row))
            bands = odds.bands_of(predicted[:, self._ranked], self._by_band.shape[2])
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
        return {name: value for name, value in scores.items() if encoding.is_weighted or "weighted" not in name}

    def _areas(self) -> dict[str, float]:
        found = [both for counts in self._by_band if (both := odds.areas(*counts))]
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
            threshold = odds.lowest_probability(odds.best_band(others, own, aim), len(own))
        if threshold is not None and math.isfinite(threshold):
            first = odds.first_band(threshold, len(own))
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
