"""Metrics that mean the same for any model, and the paired interval of the difference between two models.

Each metric comes with every row's influence on it. Two models' influences are subtracted row by row, so rows that are
hard for both cancel. For a mean that is the paired t-interval, and for AUC it is DeLong's. The influences of a group's
rows are added up first, so that the group counts as one draw.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.metrics.ranking import slate_scores
from trimtab.serving import Array, CategoryColumn, Encoding, NumberColumn, columns
from trimtab.serving.encoder import is_higher_better
from trimtab.spec.judging import RANKING_METRICS

LOSS = "weighted_loss"
"""The mean of `Scored.losses`, weighted as in training."""
_ROUNDING = 1e-6
"""A difference below this share of the metric is float32's, and no gain."""

_MOST_COLUMNS, _MOST_VALUES, _LEAST_ROWS, _FEW_VALUES = 8, 12, 30, 50
_FALSE_ALARMS = 0.05


class Estimate(NamedTuple):
    value: float
    influence: Array


@dataclass(frozen=True)
class Scored:
    """One model's results, with an entry for each row. What a model does not give is None."""

    steps: Array
    """1, or a sequence label's real steps, over which the errors are summed."""
    weights: Array
    losses: Array | None = None
    """Log loss, or squared error."""
    absolute_errors: Array | None = None
    classes: Array | None = None
    chosen: Array | None = None
    """The class that the model predicts. For tags, it and `classes` are bool (rows, tags)."""
    probabilities: Array | None = None
    """(rows, classes)."""
    groups: Array | None = None
    """Equal for rows that are not independent."""
    positive: int | None = None
    """Where there are two classes, the one that `f1` and `pr_auc` are of."""
    slate_rows: Array | None = None
    """As `ranked_rows` gives them."""
    ranked_top: int = 0

    def take(self, rows: Array) -> "Scored":
        return replace(self, **{name: values[rows] for name, values in self._arrays().items()})

    @staticmethod
    def joined(parts: "list[Scored]") -> "Scored":
        arrays: dict[str, Any] = {n: np.concatenate([getattr(part, n) for part in parts]) for n in parts[0]._arrays()}
        return replace(parts[0], **arrays)

    @property
    def draws(self) -> int:
        """How many independent rows or groups there are."""
        return len(self.steps if self.groups is None else np.unique(self.groups))

    def standard_error(self, influence: Array) -> float:
        """Of the estimate, or the difference of estimates, on which these rows have this influence."""
        if self.groups is not None:
            influence = np.bincount(np.unique(self.groups, return_inverse=True)[1], influence)
        count = len(influence)
        return math.sqrt(float(np.square(influence).sum()) * count / (count - 1)) if count > 1 else math.inf

    def _arrays(self) -> dict[str, Any]:
        return {name: values for name, values in vars(self).items() if isinstance(values, np.ndarray)}


def compared(metric: str, new: Scored, champion: Scored | None, confidence: float) -> dict[str, Any] | None:
    """`gain` is positive where the new model is better. None where these rows do not give the metric."""
    if not (ours := measured(metric, new)):
        return None
    if not champion or not (theirs := measured(metric, champion)):
        return {"new": ours.value, "champion": None, "gain": None, "interval": None}
    gain = (ours.value - theirs.value) * (1 if is_higher_better(metric) else -1)
    if abs(gain) <= _ROUNDING * abs(theirs.value):
        gain = 0.0
    interval = None
    draws = new.draws
    if metric in RANKING_METRICS and new.slate_rows is not None:
        draws = min(draws, len(slate_scores(new.slate_rows, new.ranked_top).first_rows))
    if draws > 1:
        margin = t_quantile(draws, (1 + confidence) / 2) * new.standard_error(ours.influence - theirs.influence)
        interval = [gain - margin, gain + margin]
    return {"new": ours.value, "champion": theirs.value, "gain": gain, "interval": interval}


def t_quantile(draws: int, share: float) -> float:
    """How many standard errors cover this share of the outcomes of a mean of so many draws."""
    from scipy.special import stdtrit

    return float(stdtrit(draws - 1, share)) if draws > 1 else math.inf


def measured(metric: str, scored: Scored) -> Estimate | None:
    """None where the rows or the model do not give the metric, or it is not finite."""
    if metric in ("auc", "pr_auc", "f1"):
        return _over_classes(metric, scored)
    if metric in RANKING_METRICS:
        return _over_slates(metric, scored)
    values = scored.absolute_errors if metric == "mae" else scored.losses
    if metric == "accuracy":
        values = None if scored.chosen is None else scored.chosen == scored.classes
        values = values.mean(axis=1) if values is not None and values.ndim > 1 else values
    weights = scored.weights if metric.startswith("weighted_") else 1.0
    if values is None or not (total := float((scored.steps * weights).sum())):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        mean = float((values * weights).sum() / total)
        influence = (values - mean * scored.steps) * weights / total
        if not np.isfinite(np.square(influence).sum()):
            return None
    if metric.endswith("rmse"):
        return Estimate(mean**0.5, influence / (2 * mean**0.5 or 1))
    return Estimate(mean, influence)


def _over_slates(metric: str, scored: Scored) -> Estimate | None:
    """One row of each slate carries that slate's influence, so a slate counts as one draw."""
    if scored.slate_rows is None or not np.isfinite(scored.slate_rows).all():
        return None
    found = slate_scores(scored.slate_rows, scored.ranked_top)
    if (count := len(values := getattr(found, metric))) < 2:
        return None
    influence = np.zeros(len(scored.slate_rows))
    # `standard_error` allows for few draws by their number, which is here that of the slates.
    correction = math.sqrt((1 - 1 / scored.draws) / (1 - 1 / count))
    influence[found.first_rows] = (values - values.mean()) / count * correction
    return Estimate(float(values.mean()), influence)


def _over_classes(metric: str, scored: Scored) -> Estimate | None:
    """The positive class's score; or the mean over the classes that occur, each against the rest."""
    classes, said = scored.classes, scored.chosen if metric == "f1" else scored.probabilities
    if classes is None or said is None or len(present := np.unique(classes)) < 2:
        return None
    if classes.ndim > 1:
        return _over_tags(metric, classes, said)
    if metric == "f1":
        present = np.union1d(present, said)
    values, influence = [], np.zeros(len(classes))
    for index in present if scored.positive is None else [scored.positive]:
        if metric == "f1":
            found = _f1(classes == index, said == index)
        else:
            found = (_auc if metric == "auc" else _average_precision)(classes == index, said[:, index])
        values.append(found.value)
        influence += found.influence
    return Estimate(float(np.mean(values)), influence / len(values))


def _over_tags(metric: str, has_tag: Array, said: Array) -> Estimate | None:
    """F1 over all pairs of a row and a tag; or the mean area over the tags that some rows have and others lack."""
    if metric == "f1":
        return _f1(has_tag, said)
    area, value, influence = _auc if metric == "auc" else _average_precision, 0.0, np.zeros(len(said))
    for index in (present := np.flatnonzero(has_tag.any(axis=0) & ~has_tag.all(axis=0))):
        found = area(has_tag[:, index], said[:, index])
        value, influence = value + found.value, influence + found.influence
    return Estimate(value / len(present), influence / len(present)) if len(present) else None


def _f1(is_own: Array, is_chosen: Array) -> Estimate:
    is_own, is_chosen = is_own.reshape(len(is_own), -1), is_chosen.reshape(len(is_own), -1)
    both, either = 2.0 * (is_own & is_chosen).sum(axis=1), is_own.sum(axis=1) + is_chosen.sum(axis=1)
    value = float(both.sum() / either.sum())
    return Estimate(value, (both - value * either) / either.sum())


def _auc(is_own: Array, scores: Array) -> Estimate:
    above, below = _share_below(scores[is_own], scores[~is_own]), 1 - _share_below(scores[~is_own], scores[is_own])
    area, influence = float(above.mean()), np.zeros(len(scores))
    influence[is_own], influence[~is_own] = (above - area) / len(above), (below - area) / len(below)
    return Estimate(area, influence)


def _average_precision(is_own: Array, scores: Array) -> Estimate:
    """A row also moves the precision at each of the class's rows that it does not rank below."""
    own = np.sort(scores[is_own])
    predicted = len(scores) - np.sort(scores).searchsorted(own)
    precision = (len(own) - own.searchsorted(own)) / predicted
    value, passed = float(precision.mean()), own.searchsorted(scores, "right")
    influence = -np.r_[0, np.cumsum(precision / predicted)][passed]
    places = passed[is_own] - 1
    influence[is_own] += np.cumsum(1 / predicted)[places] + precision[places] - value
    return Estimate(value, influence / len(own))


def _share_below(values: Array, others: Array) -> Array:
    """A tie counts as half."""
    others = np.sort(others)
    return np.asarray((others.searchsorted(values, "left") + others.searchsorted(values, "right")) / (2 * len(others)))


def usual_columns(encoding: Encoding) -> list[str]:
    """Categories with few values, and then numbers."""
    categories = [f.name for f in encoding.features if isinstance(f, CategoryColumn) and len(f.values) <= _FEW_VALUES]
    return [*categories, *(f.name for f in encoding.features if isinstance(f, NumberColumn))][:_MOST_COLUMNS]


def by_slice(
    by: Mapping[str, pa.Array], metric: str, new: Scored, champion: Scored | None, confidence: float
) -> list[dict[str, Any]]:
    """`worse` allows for the number of slices, of which one in twenty would else look worse by chance."""
    parts = [(name, value, rows) for name, values in by.items() for value, rows in parts_of(values) if len(rows)]
    found = []
    for name, value, rows in parts:
        pair = new.take(rows), champion and champion.take(rows)
        if result := compared(metric, *pair, confidence):
            strict = compared(metric, *pair, 1 - _FALSE_ALARMS / len(parts)) if champion else None
            worse = bool(len(rows) >= _LEAST_ROWS and strict and strict["interval"] and strict["interval"][1] < 0)
            place = {"column": name, "value": value, "rows": len(rows)}
            found.append({**place, "metric": metric, **result, "worse": worse and result["gain"] < 0})
    return found


def parts_of(values: pa.Array, most_values: int = _MOST_VALUES) -> Iterator[tuple[str, Array]]:
    """Each row is in one part: by value, or by quartile where there are many numbers or times."""
    valid = columns.is_valid(values)
    counts = pc.value_counts(values.drop_null())
    if columns.is_text(values.type) or len(counts) <= most_values:
        commonest = counts.field(0).take(pc.array_sort_indices(counts.field(1), "descending")[:most_values]).sort()
        places = pc.index_in(values, commonest).fill_null(-1).to_numpy()
        for index, value in enumerate(commonest.to_pylist()):
            yield _text(value), np.flatnonzero(places == index)
        yield "(other)", np.flatnonzero(valid & (places < 0))
    else:
        numbers = values.to_numpy(zero_copy_only=False)
        edges = np.unique(np.sort(numbers[valid])[valid.sum() * np.arange(1, 4) // 4])
        places = edges.searchsorted(numbers)
        for index in range(len(edges) + 1):
            if len(rows := np.flatnonzero(valid & (places == index))):
                ends = dict.fromkeys(_text(end.item()) for end in (numbers[rows].min(), numbers[rows].max()))
                yield " to ".join(ends), rows
    yield "(missing)", np.flatnonzero(~valid)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}" if value.is_integer() else f"{value:.6g}"
    return str(value)[:80]
