"""What parity concludes from given shares, for outcomes that no real run gives dependably."""

from types import SimpleNamespace

import pytest

from trimtab.parity.budget import Budget
from trimtab.parity.comparison import Comparison
from trimtab.parity.experiments import Experiments
from trimtab.spec.training import Averaging, Train
from trimtab.training.strategies.rule import Rule

EVEN = {"groups": ["a", "b"], "shard_counts": [[25_000, 25_000]] * 4, "stretch_distance": 0.0}
ONE, MIXED, DEFAULT = "one shard", "rows reshuffled", "the default averaging"
ONE_MIXED = "one shard, rows reshuffled"


def comparison(share):
    return Comparison(1.0, 1 - share / 2, [0.5] * 3, share, 0.02)


@pytest.mark.parametrize(("share", "fits"), [(0.98, 1), (0.96, 3), (0.94, 6), (0.92, 3)])
def test_only_a_close_rejection_gets_more_than_three_seeds(share, fits):
    assert comparison(share).references_needed(0.97) == fits


@pytest.mark.parametrize(
    ("shards", "settings", "shares", "cause", "setting"),
    [
        (1, {}, {ONE_MIXED: 1.0}, "chance", "seed"),
        (1, {}, {ONE_MIXED: 0.8}, "unexplained", None),
        (1, {"shuffle": False}, {ONE_MIXED: 1.0}, "row_order", "train.shuffle"),
        (4, {}, {ONE: 1.0, MIXED: 1.0}, "chance", "seed"),
        (4, {"shuffle": False}, {ONE: 1.0, MIXED: 1.0}, "row_order", "train.shuffle"),
        (4, {}, {ONE: 1.0, MIXED: 0.8}, "averaging", "train.strategy"),
        (4, {"strategy": "hop"}, {ONE: 1.0, MIXED: 0.8}, "unexplained", "shards"),
        (
            4,
            {"averaging": Averaging(steps=5, rate=0.01)},
            {ONE: 1.0, MIXED: 0.8, DEFAULT: 1.0},
            "averaging_rule",
            "train.averaging",
        ),
    ],
)
def test_the_cause_follows_from_what_closes_the_gap(shards, settings, shares, cause, setting):
    train, results = Train(**settings), iter(shares.values())
    pipeline = SimpleNamespace(materialize=SimpleNamespace(shuffle=True), train=train)
    context = SimpleNamespace(pipeline=pipeline, sharded={"label_mix": EVEN}, say=print)
    rows = SimpleNamespace(rows=200_000)
    trial = SimpleNamespace(context=context, train=rows, min_share=0.97, batch_size=64, compare=comparison)
    trial.fits, trial.budget = SimpleNamespace(epochs=5), Budget()
    job = SimpleNamespace(shards=shards, settings=train, averaging=train.averaging, first_epochs=5)
    job.rule = lambda steps: Rule.of(train.averaging, shards, steps)
    reruns = SimpleNamespace(train=lambda *_, **__: next(results))
    experiments = Experiments(trial, job, reruns, comparison(0.8))
    finding = experiments.explain()
    assert (finding.cause, finding.setting) == (cause, setting)
    assert [experiment["name"] for experiment in experiments.done] == list(shares)
