"""Embeddings, frozen weights and buckets: what is averaged how, and what travels."""

import numpy as np
import pytest

from support.jobs import TrainingJob, assert_same_weights, blobs, builder, dense
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.training import weights
from trimtab.training.checkpoints.files import RESULT
from trimtab.training.group import Group

IDS = Encoding([column_of("id", "category", values=list("abcde"), stored_as="int32")], column_of("y", "number"))
TABLE = """
    looked_up = layers.Flatten()(layers.Embedding(params["rows"], 1, "zeros")(inputs["id"]))
    wide = layers.Dense(params["frozen"], use_bias=False, kernel_initializer="ones", trainable=False)(looked_up)
    model = keras.Model(inputs, ops.mean(wide, axis=1, keepdims=True))
    model.compile(keras.optimizers.SGD(0.25, global_clipnorm=1000), "mse")
    return model
"""
LONG_STEP = {"rate": 2, "momentum": 0.5, "smoothed_rounds": 0}


def table_job(folder, rows=8, frozen=1, **averaging):
    """Three shards of two batches of one row. Id 1 is in all, id 2 in two, and id 3 in one."""
    columns = {"id": np.int32([1, 2, 1, 2, 1, 3]), "y": np.float32([2, 4, 4, 8, 6, 10])}
    models = {"m": (builder(TABLE), {"rows": rows, "frozen": frozen})}
    return TrainingJob(folder, columns, models, IDS, 3, epochs=1, batch_size=1, shuffle=False, averaging=averaging)


@pytest.mark.parametrize(
    ("averaging", "rows", "gains"),
    [({"rate": 1, "momentum": 0}, 8, [1, 1, 1]), (LONG_STEP, 8, [3, 2, 1]), (LONG_STEP, 2000, [1, 1, 1])],
)
def test_a_row_is_averaged_over_the_replicas_that_touched_it(tmp_path, averaging, rows, gains):
    """A step takes a row half of the way to its label. In a small table, the outer gain grows with the replicas."""
    table = table_job(tmp_path, rows, steps=2, **averaging).train_here().weights("m")[0].ravel()
    np.testing.assert_allclose(table, [0, *np.multiply([2, 3, 5], gains), *[0] * (rows - 4)], atol=1e-5)


class Counting:
    """A link to a worker that adds nothing."""

    def __init__(self):
        self.sizes, self.bytes = [], []

    def sum(self, values):
        self.sizes.append(values.size)
        self.bytes.append(values.nbytes)
        return values


def test_frozen_weights_and_untouched_rows_do_not_travel(tmp_path, monkeypatch):
    monkeypatch.setattr(Group, "gather_text", lambda group, text: [text] * 2)
    link, job = Counting(), table_job(tmp_path, rows=1000, frozen=5000, steps=2)
    job.train_here(group=Group(0, 2, link))
    # Two counts for each row of the table and for the frozen bucket, and then the three rows that moved.
    assert link.sizes[link.sizes.index(2002) :][:2] == [2002, 3] and max(link.sizes) == 2002


def test_with_16_bits_half_as_many_bytes_travel_and_the_result_is_rounded_to_them(tmp_path, monkeypatch):
    monkeypatch.setattr(Group, "gather_text", lambda group, text: [text] * 2)
    found = {}
    for bits in (32, 16):
        job = TrainingJob(tmp_path / str(bits), blobs(99), {"m": (dense(), {})}, shards=2, averaging={"bits": bits})
        job.train_here(group=Group(0, 2, link := Counting()))
        found[bits] = job.weights("m"), link.bytes[link.sizes.index(83)]  # The trained weights.
    assert (found[32][1], found[16][1]) == (332, 166) and not np.array_equal(found[32][0][0], found[16][0][0])
    assert_same_weights(found[32][0], found[16][0], 0.005)


def test_the_size_of_a_bucket_changes_nothing(tmp_path, monkeypatch):
    before = 'x = layers.Flatten()(layers.Embedding(9, 3)(ops.cast(ops.clip(x + 3, 0, 8), "int32")))'
    models, found = {"m": (dense(before), {})}, []
    for size in (1 << 20, 7):
        monkeypatch.setattr(weights, "BUCKET_VALUES", size)
        job = TrainingJob(tmp_path / str(size), blobs(99), models, shards=3, epochs=2, batch_size=4)
        found.append(job.train_here().weights("m"))
    assert_same_weights(*found, 1e-6)


def test_finished_training_keeps_its_weights_once_and_goes_on_from_them(tmp_path):
    models, settings = {"m": (dense(), {"rate": 0.5})}, {"shards": 2, "batch_size": 8}
    whole = TrainingJob(tmp_path / "whole", blobs(99), models, epochs=9, **settings).train_here()
    best = whole.result()["epochs"]["m"]
    assert best < 9
    first = TrainingJob(tmp_path / "parts", blobs(99), models, epochs=best, **settings).train_here()
    assert first.weights("m") and not list((tmp_path / "parts").rglob(RESULT))
    second = TrainingJob(tmp_path / "parts", blobs(99), models, epochs=9, **settings).train_here()
    assert second.resumed["m"].epoch == best
    assert_same_weights(second.weights("m"), whole.weights("m"))
