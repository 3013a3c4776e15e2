"""Where a model does worse than its references: in all rows, in a class, in a slice, or by the deciding metric.

A shortfall rejects if it is large enough to matter and too large to be chance. It leaves the verdict open if the rows
cannot rule out a gross one, or if it is gross and only the references' spread excuses it.

The share of the gain hides whatever is small beside the easy part of the problem, which is why parts are looked at.
What matters is set by each part's `_Margins`, or is a class's recall that is lower by 0.1. Chance is what the rows and
the references' seeds explain 99 times in 100, allowing for the number of parts. Gross is half of the references' loss,
or a recall that is lower by 0.25; the rows must rule out 0.4.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from trimtab.metrics.gains import LOSS, Estimate, Scored, measured, t_quantile
from trimtab.serving import Array, Encoding
from trimtab.serving.encoder import is_higher_better

ALL_ROWS = "all rows"
LEAST_DRAWS = 20
"""No model passes on fewer held-out rows, or groups of them."""
_FALSE_ALARMS, _CONFIDENCE = 0.01, 0.95
_LEAST_SLICE_ROWS, _LEAST_TRAINING_ROWS = 5, 20
_FEW_ROWS, _MOST_SMALL_PARTS = 30, 2
_LOST_RECALL, _GROSS_RECALL, _OPEN_RECALL, _GROSS_SHARE = 0.1, 0.25, 0.4, 0.5
_SMALLEST_PROBABILITY = 1e-7


class _Margins(NamedTuple):
    """What matters is the smaller of the first two, but at least the third."""

    of_own: float
    """A share of the references' loss or, for a score that ends at 1, of their distance from 1."""
    of_gain: float
    """A share of their gain over a constant prediction."""
    floor: float
    """A share of the constant's loss, below which a difference shows nowhere."""
    gross_floor: float
    """The same, for a gross shortfall."""


_LOG_LOSS = _Margins(0.1, math.inf, 0.005, 0.1)
_SQUARED_ERROR = _Margins(0.1, math.inf, 1e-6, 1e-5)
_SCORE = _Margins(0.1, 0.1, 0.01, 0.2)
_ABSOLUTE_ERROR = _Margins(0.05, 0.1, 1e-3, 3e-3)
_CLASS = _Margins(0.2, 0.2, 0.01, 0.15)


@dataclass(frozen=True)
class Shortfall:
    part: str
    measure: str
    ours: float
    theirs: float
    """The references' mean. Both are losses: a score that ends at 1 counts by its distance from 1."""
    rows: int
    margin: float
    by_rows: float
    by_seeds: float
    """These two are the most that chance explains."""
    is_open: bool
    """The rows cannot rule out a gross shortfall."""
    behind_median: float
    """How far ours is behind the median reference, if further than the rows explain; else 0."""
    gross: float
    recalls: tuple[float, float] | None = None
    """Of a class: ours and theirs."""

    @property
    def key(self) -> str:
        return f"{self.measure} in {self.part}"

    def against(self, loss: float, recall: float | None) -> "Shortfall":
        """With other figures in place of the references'."""
        recalls = self.recalls and (self.recalls[0], self.recalls[1] if recall is None else recall)
        behind = self.ours - loss if self.ours - loss > self.by_rows else 0.0
        return replace(self, theirs=loss, recalls=recalls, behind_median=behind)

    @property
    def noise(self) -> float:
        return math.hypot(self.by_rows, self.by_seeds)

    @property
    def is_gross(self) -> bool:
        has_lost_recall = self.recalls is not None and self.recalls[1] - self.recalls[0] > _GROSS_RECALL
        return self.behind_median > (0 if has_lost_recall else self.gross)

    @property
    def matters(self) -> bool:
        has_lost_recall = self.recalls is not None and self.recalls[1] - self.recalls[0] > _LOST_RECALL
        return self.ours - self.theirs > (0 if has_lost_recall else self.margin)

    @property
    def passed(self) -> bool | None:
        if self.matters and self.ours - self.theirs > self.noise:
            return False
        return None if self.is_open or self.is_gross else True

    @property
    def is_close(self) -> bool:
        """It matters, and might prove real with more fits, which shrink both kinds of noise."""
        is_near = self.matters and self.ours - self.theirs > math.hypot(0.75 * self.by_rows, self.by_seeds / 3)
        return (is_near or self.is_gross) and self.passed is not False

    @property
    def quality(self) -> float:
        """The references' loss over ours: 1 for an equal model."""
        return self.quality_at(self.ours)

    def quality_at(self, loss: float) -> float:
        """Losses count as at least the margin, or references with no error at all would make every quality 0."""
        return max(self.theirs, self.margin) / max(loss, self.margin) if loss or self.margin else 1.0

    def figures(self) -> tuple[str, float, float]:
        """The measure that a person would look at, and its value for us and for the references."""
        if self.recalls and self.recalls[1] - self.recalls[0] > _LOST_RECALL / 2:
            return "recall", *self.recalls
        if is_higher_better(self.measure):
            return self.measure, 1 - self.ours, 1 - self.theirs
        return self.measure, self.ours, self.theirs

    def described(self) -> dict[str, Any]:
        measure, ours, theirs = self.figures()
        figures = {"measure": measure, "streamed": ours, "in_memory": theirs}
        return {"part": self.part, **figures, "rows": self.rows, "passed": self.passed}


@dataclass(frozen=True)
class Sides:
    """Models' results on the same rows. Each side counts by its mean."""

    constant: Scored
    ours: Sequence[Scored]
    references: Sequence[Scored]

    def mapped(self, change: Callable[[Scored], Scored]) -> "Sides":
        return Sides(change(self.constant), [*map(change, self.ours)], [*map(change, self.references)])


@dataclass(frozen=True)
class Aspects:
    """What is looked at, beside the loss over all rows."""

    encoding: Encoding
    metric: str | None = None
    slices: dict[str, Array] = field(default_factory=dict)
    """Each slice's rows, by its description."""
    is_split_by_time: bool = False
    """A class that the held-out rows lack has then died out, and leaves nothing open."""


def find_shortfalls(sides: Sides, aspects: Aspects) -> list[Shortfall]:
    """One for each part and measure that the rows give, whether it passes or not."""
    encoding, metric = aspects.encoding, aspects.metric
    name, margins = ("log_loss", _LOG_LOSS) if encoding.label.values else ("squared_error", _SQUARED_ERROR)
    found = [_shortfall(ALL_ROWS, name, LOSS, sides, margins)]
    if metric and metric not in ("log_loss", "rmse"):
        found.append(_shortfall(ALL_ROWS, metric, metric, sides, _ABSOLUTE_ERROR if metric == "mae" else _SCORE))
    found = [one and replace(one, is_open=one.is_open or sides.constant.draws < LEAST_DRAWS) for one in found]
    if encoding.is_classification:
        found += (one for one in class_shortfalls(sides, encoding) if one.rows or not aspects.is_split_by_time)
    if encoding.has_tags:
        found += _tag_shortfalls(sides, encoding)
    slices = {part: rows for part, rows in aspects.slices.items() if len(rows) >= _LEAST_SLICE_ROWS}
    has_many_small = sum(len(rows) < _FEW_ROWS for rows in slices.values()) > _MOST_SMALL_PARTS
    for part, rows in slices.items():
        within = sides.mapped(partial(Scored.take, rows=rows))
        if within.constant.draws < _LEAST_SLICE_ROWS:  # Such as a slice by the group's own column.
            within = within.mapped(lambda scored: replace(scored, groups=None))
        if one := _shortfall(part, name, LOSS, within, margins._replace(of_own=0.2), len(slices)):
            found.append(replace(one, is_open=one.is_open and not (has_many_small and len(rows) < _FEW_ROWS)))
    return [one for one in found if one]


def class_shortfalls(sides: Sides, encoding: Encoding) -> Iterator[Shortfall]:
    """Each class against the rest, by a loss over all rows: recall alone moves with the smallest change of bias.

    Among many classes with few rows, some would always leave the verdict open. So those are also judged together, and
    only that can leave it open.
    """
    assert sides.constant.classes is not None
    held_out = np.bincount(sides.constant.classes, minlength=encoding.outputs)
    trained = np.array(encoding.class_counts or held_out)
    parts = {f"class '{name}'": np.array([index]) for index, name in enumerate(encoding.label.values)}
    small = np.flatnonzero(held_out < _FEW_ROWS)
    if is_pooled := len(small) > _MOST_SMALL_PARTS:
        parts[f"the {len(small):,} classes with the fewest rows"] = small
    for part, ids in parts.items():
        apart = sides.mapped(partial(_against_the_rest, ids=ids))
        if not (found := _shortfall(part, "log_loss", LOSS, apart, _CLASS, len(parts))):
            continue
        recalls, is_open = _recalls(sides.mapped(partial(_rows_of, ids=ids)))
        may_be_open = trained[ids].sum() >= _LEAST_TRAINING_ROWS and not (is_pooled and len(ids) == 1 and ids in small)
        is_open = bool(may_be_open and (is_open or found.is_open))
        yield replace(found, rows=int(held_out[ids].sum()), recalls=recalls, is_open=is_open)


def _tag_shortfalls(sides: Sides, encoding: Encoding) -> Iterator[Shortfall]:
    """Each tag that enough rows have. In the mean over all tags, the loss of one would hardly show."""
    has_tag = np.asarray(sides.constant.classes)

    def alone(scored: Scored, index: int) -> Scored:
        said = np.asarray(scored.probabilities)[:, index].astype(np.float64)
        return replace(scored, losses=-np.log(np.where(has_tag[:, index], said, 1 - said).clip(_SMALLEST_PROBABILITY)))

    for index in (common := np.flatnonzero(has_tag.sum(axis=0) >= _FEW_ROWS).tolist()):
        part, apart = f"tag '{encoding.label.values[index]}'", sides.mapped(partial(alone, index=index))
        if found := _shortfall(part, "log_loss", LOSS, apart, _CLASS, len(common)):
            yield replace(found, rows=int(has_tag[:, index].sum()), is_open=False)


def _shortfall(
    part: str, measure: str, metric: str, sides: Sides, margins: _Margins, parts: int = 1
) -> Shortfall | None:
    """`parts` is how many of its kind are looked at, any of which may look worse by chance."""
    rows = sides.constant
    constant, ours, theirs = (_losses(metric, side) for side in ([rows], sides.ours, sides.references))
    if not (constant and ours and theirs):
        return None
    we, they, values = mean_of(ours), mean_of(theirs), [one.value for one in theirs]
    gain, error = constant[0].value - they.value, rows.standard_error(we.influence - they.influence)
    # Where the references gain next to nothing, a share of that would be no margin at all.
    of_gain = margins.of_gain * max(gain, margins.of_own * they.value) if math.isfinite(margins.of_gain) else math.inf
    margin = max(min(margins.of_own * they.value, of_gain), margins.floor * constant[0].value)
    # Our own model is one more draw among the seeds.
    seeds = len(values)
    by_seed = t_quantile(seeds, 1 - _FALSE_ALARMS) * np.std(values, ddof=1) * (1 + 1 / seeds) ** 0.5 if seeds > 1 else 0
    by_rows, median = t_quantile(rows.draws, 1 - _FALSE_ALARMS / parts) * error, float(np.median(values))
    gross = max(_GROSS_SHARE * median, margins.gross_floor * constant[0].value)
    is_open = we.value - max(values) + t_quantile(rows.draws, _CONFIDENCE) * error > gross
    behind = we.value - median if we.value - median > by_rows else 0.0
    chance = by_rows, float(by_seed), bool(is_open)
    return Shortfall(part, measure, we.value, they.value, len(rows.steps), margin, *chance, behind, gross)


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    values, influences = zip(*estimates, strict=True)
    return Estimate(float(np.mean(values)), np.mean(influences, axis=0))


def _losses(metric: str, side: Sequence[Scored]) -> list[Estimate]:
    found = [one for scored in side if (one := measured(metric, scored))]
    return [Estimate(1 - one.value, -one.influence) for one in found] if is_higher_better(metric) else found


def _against_the_rest(scored: Scored, ids: Array) -> Scored:
    """With the log loss of telling each of these classes from all others; or the errors, given no probabilities."""
    assert scored.classes is not None and scored.chosen is not None
    is_own = scored.classes[:, None] == ids
    if scored.probabilities is None:
        return replace(scored, losses=np.sum(is_own != (scored.chosen[:, None] == ids), axis=1))
    said = scored.probabilities[:, ids].astype(np.float64)
    return replace(scored, losses=-np.log(np.where(is_own, said, 1 - said).clip(_SMALLEST_PROBABILITY)).sum(axis=1))


def _rows_of(scored: Scored, ids: Array) -> Scored:
    assert scored.classes is not None
    return replace(scored, probabilities=None).take(np.flatnonzero(np.isin(scored.classes, ids)))


def _recalls(within: Sides) -> tuple[tuple[float, float] | None, bool]:
    """Ours and the references', and whether the rows leave a gross loss of recall open."""
    ours, theirs = (_losses("accuracy", side) for side in (within.ours, within.references))
    if not (ours and theirs):
        return None, True
    we, they, draws = mean_of(ours), mean_of(theirs), within.constant.draws
    # One more row on which the models differ, or a handful that agree would look like certainty.
    error = math.hypot(within.constant.standard_error(we.influence - they.influence), 1 / (draws + 1))
    return (1 - we.value, 1 - they.value), we.value - max(one.value for one in theirs) + 2 * error > _OPEN_RECALL
