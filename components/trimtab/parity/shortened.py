"""The verdict where a whole fit would break the budget: against what two shortened fits let one expect of it.

A learning curve is not extrapolated instead: measured ones flatten too late for a power law to be safe, and a fit that
is merely cut off has not annealed its learning rate.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trimtab.parity.causes import Finding
from trimtab.parity.comparison import Comparison
from trimtab.parity.fits import LEAST_SCALE, MOST_SCALE, Fit
from trimtab.parity.shortfalls import ALL_ROWS
from trimtab.parity.suspects import suspected, suspects
from trimtab.parity.trial import Contender, Trial
from trimtab.parity.wording import more_time
from trimtab.training.job import Job

_LEAST_GROWTH = 1.5
"""Between two shortened fits. With less, their difference is mostly noise."""
_LEAST_PACE, _GAIN_AT_PACE = 0.8, 0.5


class Judged(NamedTuple):
    comparison: Comparison | None
    finding: Finding | None = None
    doubt: str = ""


def against_shortened(trial: Trial, job: Job, streamed: Contender) -> Judged | None:
    """None if it has made a whole fit after all."""
    fits, budget, reason = trial.fits, trial.budget, _why_only_a_whole_fit_proves(trial, job)
    for seconds in (lambda: budget.left, lambda: budget.left_in_doubt):
        if not (reason or fits.shortened):
            fits.add_pair_within(seconds)
    trial.add_test_rows()
    while True:
        expected = _against_the_expected(trial, streamed) if len(fits.shortened) > 1 else None
        if expected and not reason and expected.passes(trial.min_share) and not expected.has_close_calls:
            return Judged(expected)
        if fits.add_whole_within(budget.left_in_doubt):
            return None
        if fits.shortened and (plain := trial.compare(streamed)).is_far_behind(trial.min_share):
            return Judged(plain, suspected(trial, job, "It is behind even a fit with fewer steps."))
        least = max([LEAST_SCALE, *(_LEAST_GROWTH * fit.scale for fit in fits.shortened)])
        scales = (min(MOST_SCALE, fits.costs[-1].scale_within(one)) for one in (budget.left, budget.left_in_doubt))
        scales_to_try = [scale for scale in scales if scale >= least and fits.can_shorten_to(scale)]
        if not (scales_to_try and trial.fits_label):
            break
        fits.add_shortened(scales_to_try[-1 if reason else 0])
    reason = reason or f"shortened ones {'cannot rule out that it does better' if expected else 'would be too short'}"
    doubt = f"Inconclusive: there is no time for a whole in-memory fit, and {reason}. {more_time(trial)}"
    return Judged(expected, doubt=doubt)


def _why_only_a_whole_fit_proves(trial: Trial, job: Job) -> str:
    """Shortened fits do not show what is learnt late, so they may pass only a run that has no known way to miss it."""
    if not trial.fits_label:
        return "only that can judge a model by its own loss"
    if found := [one for one in suspects(trial, job) if one.setting != "train.keep"]:
        return f"only that can pass a run where {found[0].reason}"
    if trial.train.is_sample:
        return "only that can pass a run that is judged on a sample"
    if trial.least_fits > 1:
        return "only that can pass a model on several shards that trees clearly beat"
    return ""


def _against_the_expected(trial: Trial, streamed: Contender) -> Comparison | None:
    """Each further doubling of the steps is taken to gain as much as the last did.

    Most curves flatten sooner. So for a model that has been seen to keep pace, it is taken to gain half as much.
    """
    pair = trial.fits.shortened[-2:]
    shorter, longer = (trial.compare_with([streamed], [trial.reference(fit)]) for fit in pair)
    if longer.share is None or not shorter.reference_losses:
        return None
    further = math.log(1 / pair[1].scale) / math.log(pair[1].scale / pair[0].scale)
    further *= _GAIN_AT_PACE if _has_kept_pace(trial, *pair) else 1

    def lowest(before: float, after: float) -> float:
        return max(0.0, min(before, after) - further * max(0.0, before - after))

    loss = lowest(shorter.reference_losses[0], longer.reference_losses[0])
    usual, earlier, parts = loss / (longer.reference_losses[0] or 1), {one.key: one for one in shorter.shortfalls}, []
    for one in longer.shortfalls:
        if not (before := earlier.get(one.key)):
            return None
        missed = [1 - each.recalls[1] if each.recalls else 0.0 for each in (before, one)]
        own = one.against(lowest(before.theirs, one.theirs), 1 - lowest(*missed))
        # A part's own gain is mostly chance, so it counts only where it shows a gross shortfall.
        pooled = one.against(usual * one.theirs, 1 - usual * missed[1])
        parts.append(own if one.part == ALL_ROWS or own.is_gross else pooled)
    return replace(longer, shortfalls=parts).against(loss)


def _has_kept_pace(trial: Trial, shorter: Fit, longer: Fit) -> bool:
    """Whether, after an epoch that ends between the two fits' lengths, training was about as far as they."""
    [history] = (one["history"] for one in trial.context.trained["models"] if one["name"] == trial.recipe.name)
    view = trial.judged.encoding
    name = view.prefix + ("log_loss" if view.label.values else "rmse")
    own = {entry["epoch"] / len(history): entry["validation"].get(name) for entry in history}
    places = [place for place, loss in own.items() if loss is not None and shorter.scale <= place <= longer.scale]
    if not places:
        return False
    theirs = [trial.fits.scores(fit.network, trial.validation)[name] for fit in (shorter, longer)]
    reached = np.interp(math.log(_LEAST_PACE * max(places)), np.log([shorter.scale, longer.scale]), theirs)
    return bool(min(own[place] for place in places) <= reached)
