"""What a reviewer should know of a model that beats its yardsticks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from trimtab.metrics.gains import compared, measured
from trimtab.serving import TimeColumn
from trimtab.serving.encoder import deciding_score
from trimtab.yardsticks.bench import Bench, Entrant
from trimtab.yardsticks.near_copies import shared_rows
from trimtab.yardsticks.reliance import Shuffling

_LEAST_CLASS_ROWS, _LEAST_RECALL, _MOST_NAMED = 10, 0.05, 3
_FAR_WORSE, _STANDARD_ERRORS = 1.5, 3
_MISSED_AIM = 0.001


def cautions(bench: Bench, own: Entrant, yardsticks: Sequence[Entrant]) -> list[str]:
    """Warnings, which change the headline and not the verdict."""
    checks = _missed_classes, _worse_on_test_rows, _weighted_aim, _reading_ahead
    found = [warning for check in checks for warning in check(bench, own)]
    found += [text for other in yardsticks for text in _lost_slices(bench, own, other)]
    return [*found, *_mixed_times(bench), *shared_rows(bench)]


def _lost_slices(bench: Bench, own: Entrant, other: Entrant) -> Iterator[str]:
    metric, is_known, lost = bench.scoring.deciding, np.isfinite(np.asarray(other.scored.losses)), []
    for part, rows in bench.slices.items():
        ours, theirs = (replace(one.scored.take(rows[is_known[rows]]), groups=None) for one in (own, other))
        found = len(ours.steps) >= _LEAST_CLASS_ROWS and compared(metric, ours, theirs, 1 - 0.01 / len(bench.slices))
        if found and found["interval"] and found["interval"][1] < 0 and -found["gain"] > 0.1 * found["champion"]:
            lost.append(f"{part} ({found['new']:.3g} against {found['champion']:.3g})")
    if lost:
        more = f", and {len(lost) - _MOST_NAMED:,} more" * (len(lost) > _MOST_NAMED)
        yield f"{metric} is worse than that of {other.title} in {', '.join(lost[:_MOST_NAMED])}{more}."


def _weighted_aim(bench: Bench, own: Entrant) -> Iterator[str]:
    """A threshold counts rows, and weights may stand for rows that were sampled away."""
    aim, scored, weights = bench.scoring.aim, own.scored, bench.labels.weights
    if not aim or weights is None or not (least := aim.precision or aim.recall):
        return
    name, among = ("precision", scored.chosen) if aim.precision else ("recall", scored.classes)
    weights = (weights * (np.asarray(among) == scored.positive).T).T  # Tags have a second axis.
    if weights.sum() and (value := np.average(scored.chosen == scored.classes, weights=weights)) < least - 0.1:
        yield (
            f"The threshold counts each row once. With sample_weight, its {name} is {value:.2f} and not {least:g}. "
            "If the weights stand for rows that were left out, train on all rows, or aim higher."
        )


def _reading_ahead(bench: Bench, own: Entrant) -> Iterator[str]:
    """Where the label is the next step, a model that sees the whole sequence copies all steps but the last."""
    label, mask = bench.encoding.label, bench.labels.mask
    if mask is None or not label.follows or len(rows := np.flatnonzero(mask.sum(axis=1) > 1)) < _LEAST_CLASS_ROWS:
        return
    errors = np.square(own.predicted - label.own_units(bench.labels.values)).reshape(*mask.shape, -1).mean(axis=2)
    ends = mask[rows].sum(axis=1) - 1
    last, before = errors[rows, ends], errors[rows, ends - 1]
    if np.median(last) > _FAR_WORSE**4 * np.median(before) and last.mean() > _FAR_WORSE**2 * before.mean():
        yield (
            f"rmse is {last.mean() ** 0.5:.4g} at a row's last step, and {before.mean() ** 0.5:.4g} at the one before, "
            f"so the model may read the label from later steps of '{label.follows}'. To forecast, make the next value "
            "alone the label, or build a model that only looks back."
        )


def _mixed_times(bench: Bench) -> Iterator[str]:
    pipeline, encoding = bench.context.pipeline, bench.encoding
    times = [feature.name for feature in encoding.flat_features if isinstance(feature, TimeColumn)][:_MOST_NAMED]
    if not times or pipeline.split.time or pipeline.split.column or pipeline.source.test:
        return
    shuffling = Shuffling(bench)
    usual = shuffling.own_loss([])
    if leaning := [name for name in times if shuffling.own_loss([name]) > _FAR_WORSE * usual]:
        yield (
            f"The model leans on '{leaning[0]}', and the held-out rows lie among training's times, so the scores may "
            f"be far too good for later rows. To forecast, set split.time: {leaning[0]}."
        )


def _missed_classes(bench: Bench, own: Entrant) -> Iterator[str]:
    """A metric that ranks the rows says that the probabilities are what will be used, and not `prediction`."""
    encoding, classes = bench.encoding, own.scored.classes
    if classes is None or (bench.scoring.metric in ("auc", "pr_auc") and not bench.scoring.aim):
        return
    if encoding.has_tags:
        rows, found = classes.sum(axis=0), (classes & np.asarray(own.scored.chosen)).sum(axis=0)
    else:
        rows = np.bincount(classes, minlength=encoding.outputs)
        found = np.bincount(classes, own.scored.chosen == classes, encoding.outputs)
    missed = np.flatnonzero((rows >= _LEAST_CLASS_ROWS) & (found < _LEAST_RECALL * rows))
    if len(missed):
        named = [f"{found[i]:,.0f} of {rows[i]:,} of '{encoding.label.values[i]}'" for i in missed[:_MOST_NAMED]]
        more = f", and as few of {len(missed) - _MOST_NAMED:,} more" * (len(missed) > _MOST_NAMED)
        setting = (
            "threshold to a higher recall"
            if encoding.has_tags
            else "threshold"
            if encoding.outputs == 2
            else "class_weight"
        )
        yield (
            f"`{encoding.prefix}prediction` all but misses a {'tag' if encoding.has_tags else 'class'}: "
            f"in the held-out rows it finds {', '.join(named)}{more}. "
            f"Set {setting}, or use the probabilities and set metric: pr_auc."
        )


def _worse_on_test_rows(bench: Bench, own: Entrant) -> Iterator[str]:
    name = deciding_score(bench.encoding)
    parts = [own.scored.take(np.flatnonzero(bench.split == split)) for split in ("validation", "test")]
    before, after = (measured(name, part) for part in parts)
    if not (before and after and after.value > _FAR_WORSE * before.value):
        return
    error = math.hypot(parts[0].standard_error(before.influence), parts[1].standard_error(after.influence))
    if after.value - before.value > _STANDARD_ERRORS * error:
        yield (
            f"{name} is {after.value:.4g} on the test rows, against {before.value:.4g} on the validation rows, so new "
            "rows may fare worse still. Look for a trend or a change in the data, and give a baseline."
        )


def missed_aim(bench: Bench, own: Entrant) -> list[str]:
    """A sentence if the test rows fall further below the threshold's aim than chance explains."""
    from scipy.special import bdtr

    aim, test = bench.scoring.aim, own.scored.take(np.flatnonzero(bench.split == "test"))
    if not aim or not (least := aim.precision or aim.recall):
        return []
    name, among = ("precision", test.chosen) if aim.precision else ("recall", test.classes)
    rows = np.asarray(among) == test.positive
    hits = int(np.sum(np.asarray(test.chosen == test.classes)[rows]))
    if not rows.any() or bdtr(hits, int(rows.sum()), least) > _MISSED_AIM:
        return []
    return [f"The threshold aims at a {name} of {least:g}, and gives {hits / rows.sum():.3g} on the test rows."]
