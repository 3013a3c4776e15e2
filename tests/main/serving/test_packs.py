"""A table's columns travel side by side, and give what they would give one by one."""

import numpy as np
import pyarrow as pa
import pytest

from trimtab.serving import Encoding, Recipe
from trimtab.serving.kinds.column import column_of
from trimtab.serving.network import Network
from trimtab.serving.stored_graph import StoredGraph, save_graph
from trimtab.training.feeding import Feeder

ENCODING = Encoding(
    [
        column_of("colour", "category", "text", values=["red", "blue"], stored_as="int32"),
        column_of("numbers", "number"),
        column_of("steps", "sequence", shape=[2]),
        column_of("when", "time", "timestamp", shape=[7], spread=1e4),
        column_of("shared", "category", "text", values=["a", "b"], stored_as="int32", vocabulary="own"),
        column_of("size", "category", "text", values=["S", "M", "L"], stored_as="int32"),
        column_of("age", "number", mean=30.0, spread=10.0),
    ],
    column_of("y", "number"),
)
RAW = {
    "colour": ["blue", "red", "green", "blue"],
    "numbers": [0.5, -1.0, 2.0, 0.0],
    "steps": [[1.0], [2.0, 3.0], [], [4.0]],
    "when": ["2026-01-01T03:00:00", "2025-06-01T00:00:00", "2020-02-29T12:00:00", "2001-09-09T01:46:40"],
    "shared": ["a", "b", "b", "a"],
    "size": ["L", "S", "M", "L"],
    "age": [21.0, 35.0, 60.0, 44.0],
    "y": [1.0, 2.0, 3.0, 4.0],
}
STORED = {k: v for column in ENCODING.columns for k, v in column.store(pa.array(RAW[column.name])).items()}
FED = ENCODING.inputs(STORED)
CALLING = "from trimtab.serving.builtin import tabular as build\n"


def built(folder, build):
    (folder / "models.py").write_text(CALLING)
    network = Network.build(Recipe("m", build, {}, "", 0, 1, epochs=1), ENCODING, folder)
    random = np.random.default_rng(0)
    network.model.set_weights([random.normal(0, 0.2, weight.shape) for weight in network.model.weights])
    return network


def test_the_default_model_gives_from_two_packs_what_it_gives_from_an_input_a_feature(tmp_path):
    packed, apart = built(tmp_path, "tabular"), built(tmp_path, "models.py:build")
    assert [len(network.model.inputs) for network in (packed, apart)] == [5, 8]
    expected = apart.predict(FED, 4)
    assert len(np.unique(expected)) == 4
    np.testing.assert_allclose(packed.predict(FED, 4), expected, rtol=1e-5)
    inputs = save_graph(packed, tmp_path / "graph")
    assert inputs[-2:] == [["numbers", "when", "age"], ["colour", "size"]]
    (graph := StoredGraph(tmp_path / "graph", inputs, [])).set_weights(packed.model.get_weights())
    np.testing.assert_allclose(graph(FED)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("build", ["tabular", "models.py:build"])
def test_a_blocks_batch_is_the_encoders(tmp_path, build):
    network, feeder = built(tmp_path, build), Feeder(ENCODING)
    x, y = feeder.batch(network, feeder.block(STORED, 2, padded_steps=3), 1, training=True)
    for found, expected in zip(x, network.arrange({name: values[2:] for name, values in FED.items()}), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    assert y.numpy().tolist() == [[3.0], [4.0]]


def test_a_block_comes_apart_into_the_stored_columns_and_back():
    feeder = Feeder(ENCODING)
    arrays = feeder.by_column(block := feeder.block(STORED, 2))
    for found, stored in zip(arrays, STORED.values(), strict=True):
        np.testing.assert_array_equal(found, stored.reshape(2, 2, *stored.shape[1:]))
        assert found.ndim == stored.ndim + 1
    for again, tensor in zip(feeder.of_columns(arrays), block, strict=True):
        np.testing.assert_array_equal(again, tensor, strict=True)
