"""Scans what training will read, before any worker starts."""

from trimtab.dataset.format.layout import SPLITS
from trimtab.runs.context import Outcome, StepContext
from trimtab.scans.data import scan_splits


def run(context: StepContext) -> Outcome:
    splits = {name: context.split(name) for name in SPLITS}
    for dataset in splits.values():
        dataset.verify()
    return Outcome(verdict=scan_splits(splits, context.encoding(), context.materialized["first_bad_rows"]))
