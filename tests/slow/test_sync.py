import numpy as np
import pytest

from support.jobs import TrainingJob, assert_same_weights, builder
from trimtab import InputError, open_dataset
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.training.group import Group
from trimtab.training.trainee import Trainee

ENCODING = Encoding(
    [
        column_of("x", "tensor", shape=[4]),
        column_of("id", "category", values=list(map(str, range(50))), stored_as="int32"),
    ],
    column_of("y", "number"),
)
BODY = """
    embedded = layers.Flatten()(layers.Embedding(60, 8)(inputs["id"]))
    hidden = layers.Dense(8, "tanh", kernel_regularizer="l2")(layers.Concatenate()([inputs["x"], embedded]))
    model = keras.Model(inputs, layers.Dense(1)(layers.BatchNormalization(momentum=0.5)(hidden)))
    model.compile(keras.optimizers.SGD(0.02, momentum=0.9, global_clipnorm=1.0), "mse")
    return model
"""
POISON = 'keras.Model(inputs, layers.Dense(1)(ops.log(ops.abs(layers.Dense(1, use_bias=False)(inputs["x"])))))'
MODELS = {
    "sgd": (builder(BODY), {}),
    "adam": (builder(BODY.replace("SGD(0.02, momentum=0.9,", "Adam(0.01, epsilon=0.001,")), {}),
    "bad": (builder(f"model = {POISON}\nmodel.compile('sgd', 'mse')\nreturn model"), {}),
}
ROWS, SHARDS, BATCH, BAD_ROW = 97, 3, 8, 50
"""Shards of 33, 32 and 32 rows, so that only the first has a fifth batch."""


def columns():
    random = np.random.default_rng(0)
    x, ids = random.normal(size=(ROWS, 4)).astype(np.float32), random.integers(0, 50, ROWS).astype(np.int32)
    x[BAD_ROW] = 0
    return {"x": x, "id": ids, "y": x[:, 0] + ids.astype(np.float32) / 50}


def in_one_process(job, index):
    """Plain Keras, on batches that join those of all shards."""
    model, data, losses = job.network(index).model, open_dataset(job.root / "data/train"), []
    for epoch in range(2):
        shards = [list(data.batches(BATCH, epoch=epoch, shard=shard, num_shards=SHARDS)) for shard in range(SHARDS)]
        total = 0
        for step in range(len(shards[0])):
            parts = [batches[step] for batches in shards if step < len(batches)]
            rows = {name: np.concatenate([part[name] for part in parts]) for name in ("x", "id", "y")}
            y = rows.pop("y")[:, None]
            model.reset_metrics()
            total += model.train_on_batch(rows, y) * len(y)
        losses.append(total / ROWS)
    return model.get_weights(), losses


@pytest.mark.parametrize("way", ["train_here", "train_in_workers", "train_as_pods"])
def test_it_equals_one_process_with_the_joined_batch_and_finds_a_bad_row(tmp_path, way):
    settings = {"strategy": "sync", "epochs": 2, "batch_size": BATCH, "keep": "last"}
    job = TrainingJob(tmp_path, columns(), MODELS, ENCODING, SHARDS, 1 if way == "train_here" else 2, **settings)
    ended = getattr(job, way)()
    assert way != "train_as_pods" or ended[0] == [0, 0], ended[1]
    for index, name in enumerate(["sgd", "adam"]):
        weights, losses = in_one_process(job, index)
        assert_same_weights(job.weights(name), weights, 1e-5)
        assert job.models()[name]["rows_per_epoch"] == [ROWS, ROWS]
        assert [entry["loss"] for entry in job.models()[name]["history"]] == pytest.approx(losses, abs=1e-5)
    fault = job.models()["bad"]["fault"]
    assert (fault["row_ids"], fault["shard"], fault["reproduced"], fault["operation"]) == ([BAD_ROW], 1, True, "Log")


def test_a_step_that_goes_past_the_optimizer_is_refused_since_workers_would_drift_apart(tmp_path):
    body = """
        class Model(keras.Model):
            def train_step(self, data):
                self.weights[0].assign_add(ops.mean(data[1]) * ops.ones_like(self.weights[0]))
                return {"loss": 0.0}

        model = Model(inputs, layers.Dense(1)(inputs["x"]))
        model.compile("sgd", "mse")
        return model
    """
    job = TrainingJob(tmp_path, columns(), {"m": (builder(body), {})}, ENCODING, 2, 2, strategy="sync")
    with pytest.raises(InputError, match="gives no optimizer any gradients"):
        Trainee(job.job.recipes[0], job.job, [0], job.code, Group(0, 2))
