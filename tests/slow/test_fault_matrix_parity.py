"""Each fault is injected, seen to have fired, and rejected with its own cause."""

import itertools

import numpy as np
import pytest

from in_process import context_for
from support import stream_faults
from support.parity_runs import judged, judged_loader, prepared, trained
from support.projects import whole
from trimtab.dataset.reader import Dataset
from trimtab.training.rounds import Cutting
from trimtab.training.trainee import Trainee

LOADER = """
from support import stream_faults

def load(uri, batch_size):
    for epoch in {epochs}:
        for batch in stream_faults.{fault}(trimtab.open_dataset(uri).batches(batch_size, epoch=epoch)):
            yield {{"x": batch["x"], "age": batch["age"]}}, batch["y"]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("parity"))


def assert_rejected(verdict, cause, *words):
    assert (verdict.passed, verdict.details["cause"]) == (False, cause), verdict.message
    assert verdict.details["evidence"] in verdict.message and verdict.details["remedy"] in verdict.message
    for word in words:
        assert word in verdict.message


def shares(verdict):
    return {experiment["name"]: experiment["share"] for experiment in verdict.details["experiments"]}


@pytest.mark.parametrize("epochs", ["[0]", "range(10**9)"], ids=["one pass", "endless"])
@pytest.mark.parametrize(
    ("fault", "cause", "evidence"),
    [
        ("dropped_last_batch", "lost_rows", "35 of the 4,003 stored rows were never fed"),
        ("lost_file", "lost_rows", "640 of the 4,003"),
        ("repeated_rows", "repeated_rows", "had been fed before"),
        ("one_batch_twice", "repeated_rows", "64 of the 4,067 rows that were fed had been fed before in that epoch"),
        ("shifted_labels", "shifted_labels", "the one 1 row before it"),
        ("reused_buffer", "reused_buffer", "batch 1 were overwritten"),
        ("collected_buffer", "reused_buffer", "the very arrays of the one before"),
        ("altered_rows", "altered_rows", "the column 'x'"),
        ("columns_out_of_step", "altered_rows", "the column 'age'"),
        ("changed_type", "changed_type", "'x' cast to an integer type"),
        ("half_precision", "changed_type", "'age' cast to float16"),
    ],
)
def test_a_fault_in_a_loader_is_named(run, tmp_path, fault, cause, evidence, epochs):
    data = context_for(run).split("train")
    sound, spoilt = list(data.batches(64)), list(getattr(stream_faults, fault)(data.batches(64)))
    pairs = itertools.zip_longest(sound, spoilt, fillvalue=dict.fromkeys(sound[0]))
    assert any(not np.array_equal(one[name], other[name]) for one, other in pairs for name in one)
    assert_rejected(judged_loader(run, tmp_path, LOADER.format(fault=fault, epochs=epochs)), cause, evidence)


@pytest.mark.parametrize("fault", ["repeated_rows", "shifted_labels", "reused_buffer", "altered_rows", "changed_type"])
def test_a_fault_in_our_own_stream_is_named(tmp_path, monkeypatch, fault):
    sound, fired = Dataset.chunks, []

    def chunks(self, sizes, columns, order, *rest, **more):
        batches = sound(self, sizes, columns, order, *rest, **more)
        if not order.shuffle:
            yield from batches
            return
        # One batch is read ahead, as any prefetching does.
        for batch, _ in itertools.pairwise(itertools.chain(getattr(stream_faults, fault)(batches), [None])):
            fired.append(len(batch["y"]))
            yield batch

    run = prepared(tmp_path, shards=2)
    monkeypatch.setattr(Dataset, "chunks", chunks)
    trained(run)
    assert sum(fired) == 5 * 4003
    assert_rejected(judged(run), fault)


def test_a_fault_that_does_the_model_no_harm_is_named_too(run, monkeypatch):
    sound = Dataset.chunks

    def chunks(self, sizes, columns, order, *rest, **more):
        batches = sound(self, sizes, columns, order, *rest, **more)
        return stream_faults.half_precision(batches) if order.shuffle else batches

    monkeypatch.setattr(Dataset, "chunks", chunks)
    verdict = judged(trained(run))
    assert verdict.details["share"] > 0.97
    assert_rejected(verdict, "changed_type", "'age' cast to float16")


def test_a_dropped_last_batch_fails_although_the_model_is_good(tmp_path, monkeypatch):
    sound = Cutting.blocks
    monkeypatch.setattr(Cutting, "blocks", lambda *args: [block for block in sound(*args) if block.batch_size == 64])
    run = trained(prepared(tmp_path))
    assert run.current("train").result["models"][0]["rows_per_epoch"] == [3968] * 5
    verdict = judged(run)
    assert verdict.details["share"] > 0.97
    assert_rejected(verdict, "lost_rows", "fed 3,968 rows in epoch 1", "35 of the 4,003", "the last was dropped")
    monkeypatch.undo()  # A fault that does not come back when the stream is played again.
    assert_rejected(judged(run), "lost_rows", "fed 3,968 rows in epoch 1, and the split has 4,003")


def test_sorted_rows_are_named_also_above_the_memory_budget(tmp_path):
    off = {"shuffle": False}
    run = trained(prepared(tmp_path, by_label=True, shards=2, materialize=off, train=off))
    assert (np.diff(whole(context_for(run).split("train"))["y"]) >= 0).all()
    verdict = judged(run, max_rows=2100)
    assert_rejected(verdict, "row_order", "Set materialize.shuffle and train.shuffle to true", "in 2 random parts")
    assert verdict.details["train_rows"] == 4003
    assert shares(verdict)["one shard"] < 0.9 < shares(verdict)["one shard, rows reshuffled"]


def test_a_loader_that_reads_sorted_rows_through_a_buffer_is_told_of_its_order(tmp_path):
    source = """
def load(dataset):
    rows = dataset.to_tf(64, label="y", shuffle=False).unbatch()
    return rows.shuffle(200, seed=0).batch(64)
"""
    verdict = judged_loader(prepared(tmp_path, by_label=True), tmp_path, source)
    assert_rejected(verdict, "row_order", "bit for bit", "consecutive rows")


def test_skewed_shards_are_told_from_the_order(tmp_path):
    run = trained(prepared(tmp_path, by_label=True, shards=3, materialize={"shuffle": False}))
    assert max(run.current("shard").result["label_mix"]["shard_counts"][0]) > 1250
    verdict = judged(run)
    assert_rejected(verdict, "skewed_shards", "differs between shards", "Set materialize.shuffle to true")
    assert shares(verdict)["one shard"] > 0.95


def test_rounds_that_are_too_long_are_named(tmp_path, monkeypatch):
    sound, rounds = Trainee.exchange, []
    monkeypatch.setattr(Trainee, "exchange", lambda *args: rounds.append(None) or sound(*args))
    train = {"epochs": 2, "batch_size": 16, "xla": False, "averaging": {"steps": "epoch", "rate": 1, "momentum": 0}}
    run = trained(prepared(tmp_path, shards=4, train=train))
    assert len(rounds) == 2
    verdict = judged(run)
    assert_rejected(verdict, "rounds_too_long", "Rounds of 63 steps")
    assert verdict.details["setting"] == "train.averaging.steps"


def test_too_few_rows_a_shard_are_named(tmp_path):
    run = trained(prepared(tmp_path, rows=1000, shards=8, train={"epochs": 3}))
    assert max(run.current("shard").result["shard_rows"]) == 125
    assert_rejected(judged(run), "few_rows", "only 6 steps", "train.strategy: auto or hop, or shards: 1")
