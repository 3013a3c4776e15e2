import threading

import numpy as np
import pytest

from support.jobs import TrainingJob, assert_same_weights, blobs, builder, dense
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.training.group import Group

NUMBERS = Encoding([column_of("x", "number")], column_of("y", "number"))
HALVING = builder("""
    model = keras.Model(inputs, layers.Dense(1, use_bias=False, kernel_initializer="zeros")(inputs["x"]))
    model.compile(keras.optimizers.SGD(0.25), "mse")
    return model
""")


def test_a_replica_trains_on_during_the_exchange_and_keeps_what_it_learnt(tmp_path, monkeypatch):
    """A step goes half of the way to the shard's label, 0 or 8. The outer step doubles the mean change."""
    monkeypatch.setattr(Group, "gather_text", lambda group, text: [text] * 2)
    is_exchanging, has_trained, main = threading.Event(), threading.Event(), threading.current_thread()

    class Link:
        def sum(self, values):
            if threading.current_thread() is not main:
                is_exchanging.set()
                assert has_trained.wait(60)
            return values

    def on_work(doing):
        if "training" in doing and (blocks.append(doing) or len(blocks) == 4):
            assert is_exchanging.wait(60)
            has_trained.set()

    columns, blocks = {"x": np.ones(8, np.float32), "y": np.float32([0] * 4 + [8] * 4)}, []
    averaging = {"steps": 2, "rate": 2, "momentum": 0, "smoothed_rounds": 0, "overlap": True}
    settings = {"epochs": 1, "batch_size": 1, "shuffle": False, "averaging": averaging}
    job = TrainingJob(tmp_path, columns, {"m": (HALVING, {})}, NUMBERS, 2, **settings)
    job.train_here(on_work, group=Group(0, 2, Link()))
    # The replicas reach 0 and 6, so the merged weight is 6. Meanwhile they gain 0 and 1, and then end at 3 and 7.5.
    assert has_trained.is_set() and job.weights("m")[0].item() == 6 + 2 * (5.25 - 6)


@pytest.mark.parametrize("stop_at", [5, 7])
def test_neither_checkpoints_nor_a_resume_change_a_bit(tmp_path, stop_at):
    def job(name, **settings):
        settings |= {"epochs": 1, "batch_size": 4, "averaging": {"steps": 4, "overlap": True}}
        return TrainingJob(tmp_path / name, blobs(113), {"m": (dense(), {})}, shards=2, **settings)

    def stop(doing, blocks=[]):  # noqa: B006
        blocks.append(doing)
        if len(blocks) == stop_at + 1:
            raise KeyboardInterrupt

    saving = job("saving", checkpoint_seconds=1e-9)
    with pytest.raises(KeyboardInterrupt):
        saving.train_here(stop)
    saving.train_here()
    assert saving.resumed["m"].step == {5: 6, 7: 8}[stop_at] and saving.models()["m"]["rows_per_epoch"] == [113]
    assert_same_weights(saving.weights("m"), job("calm").train_here().weights("m"))
