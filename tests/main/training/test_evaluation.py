"""Scoring a model on a split."""

import numpy as np
import pytest

from support.jobs import TrainingJob, blobs, builder
from trimtab import open_dataset

COUNTING = """
    class Counting(keras.Model):
        passes = 0

        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(outputs, activation="softmax")

        def call(self, features):
            Counting.passes += 1
            return self.dense(features["x"])

    class Doubling(Counting):
        def test_step(self, data):
            return super().test_step(({"x": 2 * data[0]["x"]}, data[1]))

    model = Doubling() if params["doubles"] else Counting()
    model.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True)
    return model
"""


@pytest.mark.parametrize(("doubles", "passes"), [(False, 1), (True, 2)])
def test_a_batch_takes_one_forward_pass_unless_the_test_step_is_the_users(tmp_path, doubles, passes):
    from trimtab.training.evaluation import Evaluator

    rows = blobs(60)
    network = TrainingJob(tmp_path, rows, {"own": (builder(COUNTING), {"doubles": doubles})}).network()
    model = network.model

    def loss_of(x):
        return -np.log(model({"x": x}).numpy()[np.arange(60), rows["y"]]).mean()

    expected = {"loss": loss_of(rows["x"] * (1 + doubles)), "log_loss": loss_of(rows["x"])}
    before = model.passes
    scores = Evaluator(network, 64)(open_dataset(tmp_path / "data/validation"))
    assert model.passes - before == passes
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert "compute_metrics" not in vars(model)
