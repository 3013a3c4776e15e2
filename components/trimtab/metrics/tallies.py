"""For each kind of label: the sums that its scores need, and the scores from them. The caller keeps the sums."""

import math
from dataclasses import dataclass

import numpy as np

from trimtab.metrics.bands import areas, bands_of, best_band, first_band, lowest_probability
from trimtab.serving import Array, Encoding
from trimtab.serving.encoder import row_weights
from trimtab.spec.judging import Threshold

_TOTALS = 5
_MOST_BANDS, _LEAST_BANDS, _ALL_BANDS = 1 << 16, 1 << 9, 1 << 18


@dataclass(frozen=True)
class Tally:
    """Of a regression. Each row counts once, or each real step of a sequence."""

    encoding: Encoding
    ranked: Array
    """The ids of the classes or tags that have an `auc` and a `pr_auc`."""
    aim: Threshold | None
    threshold: float | None
    """Where there is an aim and no threshold, one is chosen on the rows."""

    @property
    def size(self) -> int:
        return _TOTALS

    def add(self, sums: Array, predicted: Array, labels: Array, mask: Array | None, own_weights: Array | None) -> None:
        target = self.encoding.target
        second = target.hits_or_errors(predicted, labels, mask)
        counts = np.ones(len(labels)) if mask is None else mask.sum(axis=1)
        losses, weights = target.row_losses(predicted, labels, mask), row_weights(self.encoding, labels, own_weights)
        sums[:_TOTALS] += counts.sum(), losses.sum(), second.sum(), (weights * counts).sum(), (weights * losses).sum()

    def result(self, sums: Array) -> dict[str, float]:
        """NaN for a score that the rows do not give."""
        with np.errstate(invalid="ignore"):
            scores = self._scores(sums, *(sums[[1, 2, 4]] / sums[[0, 0, 3]]).tolist())
        return {name: value for name, value in scores.items() if self.encoding.is_weighted or "weighted" not in name}

    def _scores(self, sums: Array, loss: float, second: float, weighted: float) -> dict[str, float]:
        return {"rmse": loss**0.5, "mae": second, "weighted_rmse": weighted**0.5}


class ClassTally(Tally):
    @property
    def size(self) -> int:
        return _TOTALS + self._counted + 2 * self._bands * len(self.ranked)

    def add(self, sums: Array, predicted: Array, labels: Array, mask: Array | None, own_weights: Array | None) -> None:
        super().add(sums, predicted, labels, mask, own_weights)
        counts, by_band = self._parts(sums)
        is_own = self._count(counts, predicted, labels).astype(np.int64)
        np.add.at(by_band, (np.arange(len(self.ranked)), is_own, bands_of(predicted[:, self.ranked], self._bands)), 1)

    @property
    def _bands(self) -> int:
        return min(_MOST_BANDS, max(_LEAST_BANDS, _ALL_BANDS // max(1, len(self.ranked))))

    @property
    def _counted(self) -> int:
        """For each class: the rows that have it, that are given it, and both."""
        return 3 * self.encoding.outputs

    def _parts(self, sums: Array) -> tuple[Array, Array]:
        """The counts; and for each ranked class, the other classes' rows and its own in each band."""
        counts, by_band = np.split(sums[_TOTALS:], [self._counted])
        return counts, by_band.reshape(len(self.ranked), 2, self._bands)

    def _count(self, counts: Array, predicted: Array, labels: Array) -> Array:
        """Returns which of the ranked classes each row has."""
        chosen = predicted.argmax(axis=1)
        for row, ids in zip(counts.reshape(3, -1), (labels, chosen, labels[labels == chosen]), strict=True):
            row += np.bincount(ids, minlength=len(row))
        return np.asarray(labels[:, None] == self.ranked)

    def _scores(self, sums: Array, loss: float, second: float, weighted: float) -> dict[str, float]:
        counts, by_band = self._parts(sums)
        scores = {"log_loss": loss, "accuracy": second, "weighted_log_loss": weighted}
        if len(self.ranked):
            found = [both for one in by_band if (both := areas(*one))]
            scores["auc"], scores["pr_auc"] = np.mean(found, axis=0).tolist() if found else (math.nan, math.nan)
        scores |= self._of_choices(counts, by_band)
        return scores if math.isfinite(loss) else dict.fromkeys(scores, math.nan)

    def _of_choices(self, counts: Array, by_band: Array) -> dict[str, float]:
        by_class = counts.reshape(3, -1)
        if self.encoding.outputs == 2:
            return self._of_yes_and_no(*by_band[0], *by_class[1:, self.ranked[0]].tolist())
        have, given, both = by_class[:, by_class.any(axis=0)]
        return {"f1": float(np.mean(2 * both / (have + given))) if len(have) else math.nan}

    def _of_yes_and_no(self, others: Array, own: Array, given: float, both: float) -> dict[str, float]:
        """`given` and `both` are the yeses that are predicted, and rightly so, where there is no threshold."""
        threshold, have, scores = self.threshold, float(own.sum()), {}
        if self.aim and threshold is None and have:
            threshold = lowest_probability(best_band(others, own, self.aim), len(own))
        if threshold is not None and math.isfinite(threshold):
            first = first_band(threshold, len(own))
            given, both = float((others + own)[first:].sum()), float(own[first:].sum())
            scores["accuracy"] = 1 - (have + given - 2 * both) / (float(others.sum()) + have or math.nan)
        if self.aim:
            scores["threshold"] = math.nan if threshold is None else threshold
        return {
            "f1": 2 * both / (have + given) if have + given else math.nan,
            "precision": both / given if given else math.nan,
            "recall": both / have if have else math.nan,
            **scores,
        }


class TagTally(ClassTally):
    """The areas are means over the tags. Each pair of a row and a tag counts once in all other scores."""

    @property
    def _counted(self) -> int:
        """In each band: the pairs where the row lacks the tag, and those where it has it."""
        return 2 * _MOST_BANDS

    def _count(self, counts: Array, predicted: Array, labels: Array) -> Array:
        np.add.at(counts, bands_of(predicted, _MOST_BANDS) + _MOST_BANDS * (labels > 0), 1)
        return np.asarray(labels[:, self.ranked] > 0)

    def _of_choices(self, counts: Array, by_band: Array) -> dict[str, float]:
        others, own = counts.reshape(2, -1)
        likely = slice(_MOST_BANDS // 2, None)
        return self._of_yes_and_no(others, own, float((others + own)[likely].sum()), float(own[likely].sum()))


TALLIES = {"regression": Tally, "classification": ClassTally, "multilabel": TagTally}
