"""What a reviewer should know of a model that beats its yardsticks."""

import math
from collections.abc import Iterator

import numpy as np

from trimtab.checks.gains import measured
from trimtab.serving.scores import deciding_score
from trimtab.steps.yardsticks.bench import Bench, Entrant

_LEAST_CLASS_ROWS, _LEAST_RECALL, _MOST_NAMED = 10, 0.05, 3
_FAR_WORSE, _STANDARD_ERRORS = 1.5, 3
_MISSED_AIM = 0.001


def cautions(bench: Bench, own: Entrant) -> list[str]:
    """Warnings, which change the headline and not the verdict."""
    return [*_missed_classes(bench, own), *_worse_on_test_rows(bench, own)]


def _missed_classes(bench: Bench, own: Entrant) -> Iterator[str]:
    """A metric that ranks the rows says that the probabilities are what will be used, and not `prediction`."""
    encoding, classes = bench.encoding, own.scored.classes
    if classes is None or (bench.scoring.metric in ("auc", "pr_auc") and not bench.scoring.aim):
        return
    rows = np.bincount(classes, minlength=encoding.outputs)
    found = np.bincount(classes, own.scored.chosen == classes, encoding.outputs)
    missed = np.flatnonzero((rows >= _LEAST_CLASS_ROWS) & (found < _LEAST_RECALL * rows))
    if len(missed):
        named = [f"{found[i]:,.0f} of {rows[i]:,} of '{encoding.label.values[i]}'" for i in missed[:_MOST_NAMED]]
        more = f", and as few of {len(missed) - _MOST_NAMED:,} more" * (len(missed) > _MOST_NAMED)
        setting = "threshold" if encoding.outputs == 2 else "class_weight"
        yield (
            f"`prediction` all but misses a class: in the held-out rows it finds {', '.join(named)}{more}. "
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
