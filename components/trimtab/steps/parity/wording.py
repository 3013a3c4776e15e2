"""A comparison and its cause as a verdict."""

import math
from dataclasses import asdict, fields
from typing import Any

from trimtab.checks.causes import Finding
from trimtab.checks.parity import Comparison
from trimtab.checks.reference import Rows
from trimtab.steps.parity.trial import Trial
from trimtab.store.manifest import Verdict


def verdict(
    trial: Trial,
    subject: str,
    comparison: Comparison | None,
    finding: Finding | None = None,
    note: str = "",
    doubt: str = "",
    **details: Any,
) -> Verdict:
    """A finding rejects, whatever the comparison says. `doubt` is a reason for the verdict to be inconclusive."""
    passed = False if finding else None if doubt or not comparison else comparison.passes(trial.min_share)
    sentences = [str(finding or ""), doubt, note]
    known: dict[str, Any] = dict.fromkeys(field.name for field in (*fields(Comparison), *fields(Finding)))
    known |= {"reference_losses": [], "experiments": [], **(asdict(finding) if finding else {})}
    if comparison:
        is_beside_the_point = finding and comparison.passes(trial.min_share) is not False
        sentences = [_reached(trial, subject, comparison), *sentences, _scope(trial)]
        sentences = sentences[1:-1] if is_beside_the_point else sentences
        known |= {**asdict(comparison), "curves": trial.curves()}
    known |= {"train_rows": trial.train.rows, "validation_rows": len(trial.validation)}
    known |= {"test_rows": len(trial.test or ()), **details}
    return Verdict(name="parity", passed=passed, message=" ".join(filter(None, sentences)), details=_storable(known))


def percent(share: float | None) -> str:
    return f"{share:.1%}" if share is not None and math.isfinite(share) else "none"


def _reached(trial: Trial, subject: str, comparison: Comparison) -> str:
    bar, share = trial.min_share, comparison.share
    if share is None:
        return (
            "Inconclusive: in-memory training does not measurably beat a constant prediction, so there is nothing to "
            "compare with. Try more rows, more telling features, or another learning rate or number of epochs."
        )
    if not math.isfinite(share):
        return f"{subject} has a loss that is not finite, where in-memory training learns."
    reached = f"{subject} reaches {share:.1%} of the gain of in-memory training; {bar:.0%} is needed"
    if share >= bar or len(trial.references) == 1:
        return f"{reached}."
    reached += f", less {comparison.noise:.1%} of measured noise."
    if comparison.passes(bar) is None:
        return f"Inconclusive: {reached} That is too much noise to tell: use more rows, or a larger validation split."
    return reached


def _scope(trial: Trial) -> str:
    def some(count: int, available: int, name: str) -> str:
        if count == available:
            return f"all {count:,} {name} rows"
        return f"a uniform sample of {count:,} of the {available:,} {name} rows"

    fits, train = len(trial.references), trial.train
    scope = f"Compared with {fits} fit{'s' * (fits != 1)} on {some(train.rows, train.available, 'training')}"
    scope += f", held in memory in {len(train.ids)} random parts" * (len(train.ids) > 1)
    splits: dict[str, Rows | None] = {"validation": trial.validation, "test": trial.test}
    held_out = [some(len(rows), rows.available, name) for name, rows in splits.items() if rows is not None]
    return f"{scope}, over {' and '.join(held_out)}."


def _storable(value: Any) -> Any:
    """JSON holds no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
