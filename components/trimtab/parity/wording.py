"""A comparison and its cause as a verdict."""

import math
from dataclasses import asdict, fields
from typing import Any

from trimtab.parity.causes import Finding
from trimtab.parity.comparison import Comparison
from trimtab.parity.reference.in_memory import Rows
from trimtab.parity.shortfalls import Shortfall
from trimtab.parity.trial import Trial
from trimtab.runs.results import Verdict
from trimtab.store.json_values import storable

_MOST_NAMED, _MOST_LISTED = 3, 50
_SLACK = 1.5
_NO_REFERENCE = "so there is nothing to compare with"


def verdict(
    trial: Trial,
    subject: str,
    comparison: Comparison | None,
    finding: Finding | None = None,
    note: str = "",
    doubt: str = "",
    proof: str | None = None,
    **details: Any,
) -> Verdict:
    """A finding rejects, whatever the comparison says. `doubt` is a reason for the verdict to be inconclusive.

    `proof` is the run whose figures stand in for fits.
    """
    passed = False if finding else None if doubt or not comparison else comparison.passes(trial.min_share)
    sentences = [str(finding or ""), doubt, note]
    known: dict[str, Any] = dict.fromkeys(field.name for field in (*fields(Comparison), *fields(Finding)))
    known |= {"reference_losses": [], "shortfalls": [], "experiments": [], **(asdict(finding) if finding else {})}
    if comparison:
        is_beside_the_point = finding and comparison.passes(trial.min_share) is not False
        outcome, scope = _outcome(trial, subject, comparison), _scope(trial, comparison, proof)
        sentences = [doubt, outcome, note, scope] if doubt else [outcome, *sentences, scope]
        sentences = sentences[1:-1] if is_beside_the_point else sentences
        unsettled = [one.described() for one in comparison.shortfalls if not one.passed]
        known |= {**vars(comparison), "shortfalls": unsettled[:_MOST_LISTED], "curves": trial.curves()}
    known |= {"train_rows": trial.train.rows, "validation_rows": len(trial.validation)}
    known |= {"test_rows": len(trial.test or ()), "proof": proof, **details}
    known["fits"] = [fit.scale for fit in (*trial.fits.shortened, *trial.fits.whole)]
    return Verdict(name="parity", passed=passed, message=" ".join(filter(None, sentences)), details=storable(known))


def more_time(trial: Trial, fits: int = 1) -> str:
    """The setting under which that many whole fits would be made."""
    whole = trial.fits.costs[-1].whole if trial.fits.costs else trial.budget.seconds
    minutes = math.ceil(max(2 * trial.budget.seconds, trial.budget.seconds + _SLACK * whole * max(1, fits / 2)) / 60)
    return f"To let the check finish, run the same run id again with parity.seconds: {60 * minutes}."


def percent(share: float | None) -> str:
    return f"{share:.1%}" if share is not None and math.isfinite(share) else "none"


def _outcome(trial: Trial, subject: str, comparison: Comparison) -> str:
    """What decided comes first."""
    reached, passed = _reached(trial, subject, comparison), comparison.passes(trial.min_share)
    deciding = [one for one in comparison.shortfalls if one.passed is passed is not True]
    if not deciding:
        return reached
    named = "; ".join(map(_figures, deciding[:_MOST_NAMED]))
    named += f"; and {len(deciding) - _MOST_NAMED:,} more" * (len(deciding) > _MOST_NAMED)
    by_share = comparison.share_passes(trial.min_share)
    if passed is False and by_share is False:
        return f"{reached} It falls short most in {named}."
    if passed is False:
        hidden = f"Its share of the gain in mean loss, {percent(comparison.share)}, hides that."
        return f"{subject} falls short of in-memory training in {named}. {hidden}"
    doubt = f"the held-out rows cannot rule out a large shortfall in {named}. Use more rows, or larger held-out splits."
    if any(one.is_gross for one in deciding):
        doubt = (
            f"{subject} is far behind the usual in-memory fit in {named}, but the fits differ too much between seeds "
            "to tell why. Use fewer shards or more epochs."
        )
    return f"Inconclusive: {doubt} {reached}" if by_share else f"{reached} Also, {doubt}"


def _figures(shortfall: Shortfall) -> str:
    if not shortfall.rows:
        return f"{shortfall.part}, which they lack"
    measure, ours, theirs = shortfall.figures()
    return f"{shortfall.part} ({measure.replace('_', ' ')} {ours:.3g} against {theirs:.3g}, on {shortfall.rows:,} rows)"


def _reached(trial: Trial, subject: str, comparison: Comparison) -> str:
    bar, share = trial.min_share, comparison.share
    if not comparison.reference_losses:
        return f"Inconclusive: every in-memory fit diverged, {_NO_REFERENCE}. Lower the learning rate."
    if share is None:
        return f"Inconclusive: in-memory training does not measurably beat a constant prediction, {_NO_REFERENCE}."
    if not math.isfinite(share):
        return f"{subject} has a loss that is not finite, where in-memory training learns."
    reached = f"{subject} reaches {share:.1%} of the gain of in-memory training; {bar:.0%} is needed"
    if share >= bar or (len(trial.references) <= 1 and comparison.share_passes(bar) is False):
        return f"{reached}."
    reached += f", less {comparison.noise:.1%} of measured noise."
    if comparison.share_passes(bar) is None:
        return f"Inconclusive: {reached} That is too much noise to tell: use more rows, or a larger validation split."
    return reached


def _scope(trial: Trial, comparison: Comparison, proof: str | None) -> str:
    def some(count: int, available: int, name: str) -> str:
        if count == available:
            return f"all {count:,} {name} rows"
        return f"a uniform sample of {count:,} of the {available:,} {name} rows"

    fits, train = len(trial.references), trial.train
    rows = some(train.rows, train.available, "training")
    rows += f", held in memory in {len(train.ids)} random parts" * (len(train.ids) > 1)
    if proof:
        scope = f"No fit was made: this builds on the proof of run {proof}, which had the same recipe. No plain "
        scope += "column has drifted since, and the model scores as that run's did. Compared with that run's fits"
    elif trial.fits.whole:
        scope = f"Compared with {fits} fit{'s' * (fits != 1)} on {rows}"
    else:
        scales = [f"{fit.scale:.0%}" for fit in trial.fits.shortened[-2:]]
        scope = f"A whole fit did not fit the budget of {trial.budget.seconds:,.0f} s. Compared with "
        expected = f"what fits with {' and '.join(scales)} of its steps let one expect of it"
        scope += f"{expected if comparison.is_expected else f'one with {scales[-1]} of its steps'}, on {rows}"
    splits: dict[str, Rows | None] = {"validation": trial.validation, "test": trial.test}
    held_out = [some(len(rows), rows.available, name) for name, rows in splits.items() if rows is not None]
    return f"{scope}, over {' and '.join(held_out)}{', where they have the label' * bool(trial.encoding.heads)}."
