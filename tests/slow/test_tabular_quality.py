"""The default model of a table, through the real steps, against the true probabilities."""

from pathlib import Path

import numpy as np
import pytest

from in_process import run_step
from support.parity_runs import trained
from support.tabular_runs import TABLE, table_rows, table_run
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.model import ServedModel
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe
from trimtab.spec.graph import MODEL_FOLDER
from trimtab.tracking.model_folder import NETWORK_FOLDER


def predicted(run):
    """For new rows: the model's probability of `yes`, and the true one."""
    rows, chance = table_rows(20_000, 99)
    with (run.folder("blend", run.current("blend").attempt) / MODEL_FOLDER / NETWORK_FOLDER).on_disk() as folder:
        return ServedModel(folder).network.predict(TABLE.inputs(rows), 4000)[:, 1], chance


def log_loss(said, chance):
    return -np.mean(chance * np.log(said) + (1 - chance) * np.log1p(-said))


def share_of_possible_gain(said, chance):
    constant = log_loss(chance.mean(), chance)
    return (constant - log_loss(said, chance)) / (constant - log_loss(chance, chance))


EARLY = pytest.mark.xfail(strict=True, reason="Its 37 validation rows choose epoch 5 of 40, which has 36% of the gain.")


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=EARLY), 2])
def test_300_rows_give_half_of_the_possible_gain(tmp_path, seed):
    assert share_of_possible_gain(*predicted(trained(table_run(tmp_path, 300, seed=seed)))) > 0.5


@pytest.mark.parametrize(("seed", "shards", "xla"), [(0, 1, True), (2, 16, False)])
def test_it_is_calibrated_and_passes_parity(tmp_path, seed, shards, xla):
    run = trained(table_run(tmp_path, 16_000, seed=seed, shards=shards, train={"xla": xla, "epochs": 12}))
    said, chance = predicted(run)
    assert share_of_possible_gain(said, chance) > 0.93
    for tenth in np.array_split(np.argsort(said), 10):
        assert said[tenth].mean() == pytest.approx(chance[tenth].mean(), abs=0.04)
    verdict = run_step(run, "parity").verdict
    assert verdict.passed, verdict.message


def test_it_finds_one_useful_number_among_2000():
    x = np.random.default_rng(0).normal(size=(2600, 2000)).astype(np.float32)
    y, encoding = (x[:, 0] > 0).astype(np.int32), Encoding([column_of("x", "number", shape=[2000])], TABLE.label)
    network = Network.build(Recipe("m", "tabular", {"rows": 1600}, "", 0, 25, 64, 10), encoding, Path())
    network.model.fit(x[:1600], y[:1600], batch_size=64, epochs=10, verbose=0)
    assert log_loss(network.predict({"x": x[1600:]}, 1000)[:, 1], y[1600:]) < 0.3
