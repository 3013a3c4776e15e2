"""Users' builders with several outputs, with tags and with a loss for one-hot classes."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax

from support.projects import write_files
from trimtab import open_dataset
from trimtab.serving import Encoding, Recipe
from trimtab.serving.kinds.column import column_of
from trimtab.serving.labels import Head
from trimtab.serving.network import Network
from trimtab.training.evaluation import Evaluator
from trimtab.training.feeding import Feeder

X = column_of("x", "tensor", shape=[3])
SIZE = column_of("size", "class", "integer", values=["0", "1", "2"], stored_as="int32", is_one_hot=True)
SPEND = column_of("spend", "number", mean=100.0, spread=20.0)
TOPICS = column_of("topics", "tags", "text", [2], values=["a", "b"], stored_as="int8")
WEIGHT = column_of("w", "weight")
HEADS = [Head(SPEND, known_share=0.5, loss_weight=2), Head(SIZE, [1, 1, 1], [1, 3, 1], 0.75), Head(TOPICS)]
STORED = {
    "x": np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32),
    "w": np.array([1, 2, 0.5, 1], np.float32),
    "spend": np.array([0.5, np.nan, -1, np.nan], np.float32),
    "size": np.array([-1, 1, 2, 0], np.int32),
    "topics": np.array([[1, 0], [0, 0], [-1, -1], [1, 1]], np.int8),
}
BUILDER = """
import keras
from keras import layers, losses

def build(inputs, outputs):
    def head(label, activation=None, name=None):
        return layers.Dense(outputs[label], activation, name=name or label)(inputs["x"])

    SPARSE, BINARY = losses.SparseCategoricalCrossentropy(from_logits=True), losses.BinaryCrossentropy(from_logits=True)
    model = keras.Model(inputs, {outputs})
    model.compile("sgd", {compiled})
    return model
"""


def built(folder, encoding, outputs, compiled):
    (folder / "own").mkdir()
    (folder / "own" / "models.py").write_text(BUILDER.format(outputs=outputs, compiled=compiled))
    return Network.build(Recipe("own", "models.py:build", {}, "own", 0, 1), encoding, folder)


def logits(network, layer):
    kernel, bias = network.model.get_layer(layer).get_weights()
    return STORED["x"] @ kernel + bias


@pytest.mark.parametrize(
    ("outputs", "compiled", "layers"),
    [
        (
            "{name: head(name) for name in outputs}",
            "{'topics': BINARY, 'spend': 'mse', 'size': SPARSE}, metrics={'spend': 'mae'}",
            ("spend", "size", "topics"),
        ),
        (
            "[head('topics', 'sigmoid'), head('size', 'softmax'), head('spend')]",
            "{'spend': 'mse', 'size': 'categorical_crossentropy', 'topics': 'bce'}, metrics={'spend': 'mae'}",
            ("spend", "size", "topics"),
        ),
        (
            "[head('spend', name='c'), head('size', name='b'), head('topics', 'sigmoid', 'a')]",
            "['mse', losses.CategoricalCrossentropy(from_logits=True), 'bce'], metrics=[['mae'], [], []]",
            ("c", "b", "a"),
        ),
    ],
    ids=["by key", "by layer name", "in order"],
)
def test_a_row_counts_in_the_loss_and_metrics_of_the_labels_that_it_has(tmp_path, outputs, compiled, layers):
    encoding = Encoding([X], SPEND, weight=WEIGHT).with_heads(HEADS)
    network, feeder, w = built(tmp_path, encoding, outputs, compiled), Feeder(encoding), STORED["w"]
    spend, size, topics = (logits(network, layer) for layer in layers)
    size, topics = softmax(size, axis=1), expit(topics)
    predicted = network.predict({"x": STORED["x"]}, 3)
    np.testing.assert_allclose(predicted, np.hstack([100 + 20 * spend, size, topics]), rtol=1e-5)

    errors = spend[[0, 2], 0] - [0.5, -1]
    of_tags = -np.log(np.where(STORED["topics"], topics, 1 - topics)).mean(axis=1)
    loss = 2 / 0.5 * w[[0, 2]] @ errors**2 + w[[0, 1, 3]] @ of_tags[[0, 1, 3]]
    loss -= (w[1:] * [3, 1, 1]) @ np.log(size[[1, 2, 3], [1, 2, 0]]) / 0.75
    logs = network.model.train_step(feeder.batch(network, feeder.block(STORED, 1), 0, training=True))
    assert float(logs["loss"]) == pytest.approx(loss / 4, rel=1e-5)
    assert float(logs[f"{layers[0]}_mae"]) == pytest.approx(np.average(abs(errors), weights=w[[0, 2]]), rel=1e-5)
    assert all(np.isfinite(weights).all() for weights in network.model.get_weights())


@pytest.mark.parametrize("loss", ["categorical_crossentropy", "sparse_categorical_crossentropy"])
def test_a_one_hot_class_reaches_each_loss_in_the_form_that_it_takes(tmp_path, loss):
    encoding, stored = Encoding([X], SIZE, [1, 1, 1]), STORED | {"size": np.array([2, 1, 2, 0], np.int32)}
    network = built(tmp_path, encoding, "layers.Dense(outputs, 'softmax', name='last')(inputs['x'])", repr(loss))
    feeder, wanted = Feeder(encoding), -np.log(softmax(logits(network, "last"), axis=1)[range(4), stored["size"]])
    logs = network.model.test_step(feeder.batch(network, feeder.block(stored, 1), 0, training=False))
    assert float(logs["loss"]) == pytest.approx(wanted.mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("outputs", "said"),
    [
        ("head('spend')", r"has 1 output. It needs one for each label: keras.Model\(inputs, {'spend': ..., 'size'"),
        ("[head('size'), head('spend', name='cost'), head('topics')]", "outputs are named size, cost, topics"),
        ("{name: head('size', name=name) for name in outputs}", r"output for 'spend' has shape \(3,\), but the label"),
    ],
)
def test_outputs_that_are_not_the_labels_are_refused(tmp_path, outputs, said):
    with pytest.raises((TypeError, ValueError), match=said):
        built(tmp_path, Encoding([X], SPEND).with_heads(HEADS), outputs, "'mse'")


@pytest.mark.parametrize("build", ["linear", "mlp"])
def test_the_built_in_models_have_a_head_for_each_label(tmp_path, build):
    network = Network.build(Recipe("m", build, {}, "", 0, 1), Encoding([X], SPEND).with_heads(HEADS), tmp_path)
    predicted = network.predict({"x": STORED["x"]}, 4)
    assert predicted.shape == (4, 6) and network.gives_logits == [False, True, True]
    np.testing.assert_allclose(predicted[:, 1:4].sum(axis=1), 1)


def test_a_label_may_have_a_name_that_tensorflow_refuses_for_an_operation(tmp_path):
    name = "größe in €/m²"
    encoding = Encoding([X], SPEND).with_heads([Head(replace(SPEND, name=name)), Head(TOPICS)])
    network = Network.build(Recipe("m", "linear", {}, "", 0, 1), encoding, tmp_path)
    data = open_dataset(write_files(tmp_path / "rows", STORED | {name: STORED["spend"]}, [4], 4))
    assert Evaluator(network, 4)(data)[f"{name}_mae"] == pytest.approx(20 * (0.5 + 1) / 2)
