"""Scans what training will read, before any worker starts."""

from trimtab.checks.data import scan_splits
from trimtab.dataset.layout import SPLITS
from trimtab.steps.context import Outcome, StepContext


def run(context: StepContext) -> Outcome:
    splits = {name: context.split(name) for name in SPLITS}
    for dataset in splits.values():
        dataset.verify()
    return Outcome(verdict=scan_splits(splits, context.encoding(), context.result("materialize")["first_bad_rows"]))
