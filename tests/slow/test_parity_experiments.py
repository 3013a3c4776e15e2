"""The experiments that explain a rejection, under hopping and from a warm start."""

import pytest

from in_process import context_for
from support.parity_runs import judged, prepared, trained
from trimtab.models.warm_start import WEIGHTS_FILE

OFF = {"shuffle": False}


def test_sorted_rows_are_named_under_hopping_from_a_warm_start(tmp_path):
    earlier = context_for(trained(prepared(tmp_path / "earlier", rows=300, train={"epochs": 1})))
    settings = {"train": OFF | {"strategy": "hop"}, "warm_start": {"run": "earlier"}}
    run = prepared(tmp_path, by_label=True, materialize=OFF, rows=3 * 21 * 64, shards=3, **settings)
    weights = earlier.folder("blend") / "model/data/network/weights.npz"
    (context_for(run).folder("materialize") / WEIGHTS_FILE).write_bytes(weights.read_bytes())
    verdict = judged(trained(run))
    assert (verdict.passed, verdict.details["cause"]) == (False, "row_order"), verdict.message
    shares = {experiment["name"]: experiment["share"] for experiment in verdict.details["experiments"]}
    # Hopping over unshuffled shards is one pass over the stored rows, so this experiment repeats the run.
    assert shares["one shard"] == pytest.approx(verdict.details["share"], abs=1e-4)
    assert shares["one shard, rows reshuffled"] > 0.97
