"""What the report draws of a model's predictions. Batches are added up, so the size does not grow with the rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab.serving import Array, Encoding
from trimtab.serving.encoder import Thresholds, chosen_classes, positive_class

MOST_CLASSES = 10
_MOST_LOG_ODDS, _ODDS_BINS = 16.0, 1 << 15
"""Scores within 0.001 of each other in log odds count as ties."""
_CURVE_POINTS, _CALIBRATION_BINS = 120, 10
_SAMPLE, _SCATTER_POINTS, _RESIDUAL_BINS, _MOST_PLACES = 50_000, 800, 40, 100
_KEPT_ROWS, _KEPT_BYTES = 200_000, 32 << 20


class Assessment:
    """A row counts with its own weight. Class weights are left out, since they only steer training."""

    def __init__(self, encoding: Encoding, split: str, threshold: Thresholds = None) -> None:
        self.split, self._encoding, self._rows = split, encoding, 0
        self._labels = [_OfLabel(view, view.own_threshold(threshold)) for view in encoding.views]
        self._first: list[Array] = []

    def add(self, predicted: Array, stored: Mapping[str, Array]) -> None:
        """`stored` is the batch as the dataset holds it. A row with a prediction that is not finite is only counted."""
        if (room := min(_KEPT_ROWS, _KEPT_BYTES // (4 * predicted[0].size)) - self._rows) > 0:
            with np.errstate(over="ignore"):
                self._first.append(predicted[:room].astype(np.float32))
        self._rows += len(predicted)
        for label in self._labels:
            label.add(predicted, stored)

    def first_predictions(self) -> Array | None:
        """The predictions for the first rows, as many as fit in a fixed size."""
        return np.concatenate(self._first) if self._first else None

    def result(self) -> dict[str, Any]:
        """Has `classes` or `residuals`, which is None if no row counted. Several labels have a list, `labels`."""
        found = [{"format": 1, "split": self.split, **label.result()} for label in self._labels]
        return {"format": 1, "labels": found} if self._encoding.heads else found[0]


class _OfLabel:
    def __init__(self, encoding: Encoding, threshold: float | None) -> None:
        self._encoding, self._rows, self._not_finite = encoding, 0, 0
        kind = _Tags if encoding.has_tags else _Classes
        self._sums = kind(encoding, threshold) if encoding.label.values else _Residuals(encoding)

    def add(self, predicted: Array, stored: Mapping[str, Array]) -> None:
        label, weight = self._encoding.label, self._encoding.weight
        labels = label.fed(stored[label.name])
        if not len(rows := self._encoding.known_rows(labels)):
            return
        predicted, labels = self._encoding.own_predictions(predicted)[rows], labels[rows]
        is_real = np.ones(predicted.shape, bool)
        if (mask := label.mask(stored)) is not None:
            is_real &= mask.reshape(predicted.shape[:2] + (1,) * (predicted.ndim - 2))
        kept = (np.isfinite(predicted) | ~is_real).reshape(len(labels), -1).all(axis=1)
        weights = stored[weight.name][rows].astype(np.float64) if weight else np.ones(len(labels))
        self._rows, self._not_finite = self._rows + len(labels), self._not_finite + int(np.sum(~kept))
        self._sums.add(predicted[kept], labels[kept], weights[kept], is_real[kept])

    def result(self) -> dict[str, Any]:
        encoding = self._encoding
        return {
            "label": encoding.label.name,
            "rows": self._rows,
            "not_finite": self._not_finite,
            "has_row_weights": bool(encoding.weight),
            "has_class_weights": bool(encoding.class_weights),
            "classes" if encoding.label.values else "residuals": self._sums.result(),
        }


class _Classes:
    def __init__(self, encoding: Encoding, threshold: float | None) -> None:
        self._encoding, self._threshold, self._names = encoding, threshold, encoding.label.values
        counts = np.array(encoding.class_counts or [1] * len(self._names))
        self._shown = np.sort(np.argsort(-counts, kind="stable")[:MOST_CLASSES])
        self._place = np.full(len(counts), len(self._shown))
        self._place[self._shown] = np.arange(len(self._shown))
        self._is_binary = len(counts) == 2 and encoding.is_classification
        self._curved = np.array([positive_class(encoding)]) if self._is_binary else self._shown
        self._confusion = np.zeros((self._place.max() + 1,) * 2)
        self._by_odds = np.zeros((len(self._curved), 2, _ODDS_BINS))
        self._calibration = np.zeros((_CALIBRATION_BINS, 3))

    def add(self, predicted: Array, labels: Array, weights: Array, is_real: Array) -> None:
        chosen = chosen_classes(self._encoding, predicted, self._threshold)
        np.add.at(self._confusion, (self._place[labels], self._place[chosen]), weights)
        scores, is_class = predicted[:, self._curved].clip(0, 1), labels[:, None] == self._curved
        said, happened = (
            (scores[:, 0], is_class[:, 0]) if self._is_binary else (predicted.max(axis=1), chosen == labels)
        )
        self._add_curves(scores, is_class, weights)
        self._add_calibration(said, happened, weights)

    def _add_curves(self, scores: Array, is_class: Array, weights: Array) -> None:
        with np.errstate(divide="ignore"):
            odds = (np.log(scores) - np.log1p(-scores)).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)
        bins = np.rint((odds / _MOST_LOG_ODDS + 1) / 2 * (_ODDS_BINS - 1)).astype(int)
        np.add.at(self._by_odds, (np.arange(len(self._curved)), is_class.astype(int), bins), weights[:, None])

    def _add_calibration(self, said: Array, happened: Array, weights: Array) -> None:
        band = (said * _CALIBRATION_BINS).astype(int).clip(0, _CALIBRATION_BINS - 1)
        np.add.at(self._calibration, band, np.column_stack([weights, weights * said, weights * happened]))

    def result(self) -> dict[str, Any] | None:
        weights, said, happened = self._calibration[self._calibration[:, 0] > 0].T
        if not len(weights):
            return None
        curves = [_curves(*sums[:, ::-1]) for sums in self._by_odds]
        return {
            "names": [self._names[index] for index in self._shown],
            "others": len(self._names) - len(self._shown),
            "confusion": self._confusion.tolist(),
            "curves": [
                {"class": int(self._place[c]), **one} for c, one in zip(self._curved, curves, strict=True) if one
            ],
            "calibration": {
                "of": self._names[self._curved[0]] if self._is_binary else None,
                "points": _points(said / weights, happened / weights, weights / weights.sum()),
                "error": float(np.abs(said - happened).sum() / weights.sum()),
            },
        }


class _Tags(_Classes):
    """The commonest tags. In place of `confusion`, each has the rows that have it, that are given it, and both."""

    def __init__(self, encoding: Encoding, threshold: float | None) -> None:
        super().__init__(encoding, threshold)
        self._confusion = np.zeros((len(self._shown), 3))

    def add(self, predicted: Array, labels: Array, weights: Array, is_real: Array) -> None:
        scores, has_tag = predicted[:, self._shown].clip(0, 1), labels[:, self._shown] > 0
        chosen = chosen_classes(self._encoding, scores, self._threshold)
        self._confusion += np.column_stack([weights @ rows for rows in (has_tag, chosen, has_tag & chosen)])
        self._add_curves(scores, has_tag, weights)
        self._add_calibration(scores.ravel(), has_tag.ravel(), np.repeat(weights, len(self._shown)))

    def result(self) -> dict[str, Any] | None:
        if found := super().result():
            found["tags"] = found.pop("confusion")
        return found


def _curves(negatives: Array, positives: Array) -> dict[str, Any] | None:
    """From the weight in each bin, the highest score first. None where the class has no row, or all."""
    if not (negatives.sum() > 0 and positives.sum() > 0):
        return None
    is_used = negatives + positives > 0
    wrong, right = np.cumsum(negatives[is_used]), np.cumsum(positives[is_used])
    fallout, recall, precision = np.r_[0, wrong / wrong[-1]], np.r_[0, right / right[-1]], right / (right + wrong)
    return {
        "share": float(precision[-1]),
        "roc": _thinned(fallout, recall),
        "roc_auc": float(np.sum(np.diff(fallout) * (recall[1:] + recall[:-1]) / 2)),
        "pr": _thinned(recall, np.r_[precision[0], precision]),
        "average_precision": float(np.sum(np.diff(recall) * precision)),
    }


def _thinned(x: Array, y: Array) -> list[list[float]]:
    """Points evenly spread along the curve, with both ends."""
    along = np.r_[0, np.cumsum(np.hypot(np.diff(x), np.diff(y)))]
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _CURVE_POINTS)))
    return _points(x[kept].round(4), y[kept].round(4))


def _points(*columns: Array) -> list[list[float]]:
    points: list[list[float]] = np.column_stack(columns).tolist()
    return points


class _Residuals:
    """Each value of a tensor label counts, and each real step of a sequence."""

    def __init__(self, encoding: Encoding) -> None:
        self._label, self._random = encoding.label, np.random.default_rng(0)
        # A uniform sample is the values with the lowest random keys. Columns: key, actual, predicted, weight.
        self._parts, self._held, self._highest_key = [np.zeros((0, 4))], 0, 1.0
        self._by_place = np.zeros((3, self._label.fed_shape[0]))

    def add(self, predicted: Array, labels: Array, weights: Array, is_real: Array) -> None:
        actual = self._label.own_units(labels)
        weights = is_real * weights.reshape((-1,) + (1,) * (actual.ndim - 1))
        residuals = np.where(is_real, actual - predicted, 0)
        other_axes = (0, *range(2, actual.ndim))
        with np.errstate(over="ignore", invalid="ignore"):
            self._by_place += [np.sum(weights * residuals**power, other_axes) for power in range(3)]
        keys = self._random.random(actual.shape)
        taken = (keys < self._highest_key) & (weights > 0)
        self._parts.append(np.column_stack([part[taken] for part in (keys, actual, predicted, weights)]))
        self._held += len(self._parts[-1])
        if self._held > 2 * _SAMPLE or len(self._parts) > 1000:
            self._sample()

    def _sample(self) -> Array:
        held = np.concatenate(self._parts)
        sample = held[np.argsort(held[:, 0])[:_SAMPLE]]
        self._parts, self._held = [sample], len(sample)
        if len(sample) == _SAMPLE:
            self._highest_key = sample[-1, 0]
        return sample

    def result(self) -> dict[str, Any] | None:
        _, actual, predicted, weights = self._sample().T
        if not len(actual) or not np.isfinite(self._by_place).all():
            return None
        residuals = actual - predicted
        # The outer bins take the tails, so that one wild value does not squeeze all others into one bar.
        low, high = np.quantile(residuals, [0.005, 0.995])
        room = max(1e-6 * max(abs(low), abs(high), self._label.spread) - (high - low), 0)
        counts, edges = np.histogram(
            residuals.clip(low, high), _RESIDUAL_BINS, (low - room, high + room), weights=weights
        )
        total, signed, squared = self._by_place.sum(axis=1)
        starts = np.arange(0, places := self._by_place.shape[1], -(-places // _MOST_PLACES))
        in_group, _, squares = np.add.reduceat(self._by_place, starts, axis=1)
        has_values = in_group > 0
        return {
            "points": _points(actual[:_SCATTER_POINTS], predicted[:_SCATTER_POINTS]),
            "edges": edges.tolist(),
            "shares": (counts / counts.sum()).tolist(),
            "mean": float(signed / total),
            "rmse": float(np.sqrt(squared / total)),
            "place": "step" if self._label.mask_name else "index",
            "rmse_by_place": _points(starts[has_values], np.sqrt(squares[has_values] / in_group[has_values])),
        }
