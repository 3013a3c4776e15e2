"""The built-ins on features that share a vocabulary."""

from pathlib import Path

import keras
import numpy as np

from trimtab.serving import Encoding, Recipe
from trimtab.serving.kinds.column import column_of
from trimtab.serving.network import Network


def test_tabular_learns_that_an_item_is_like_those_of_the_history_from_one_embedding():
    random, rows, tastes, items = np.random.default_rng(0), 4000, 8, 160
    taste, y = random.integers(tastes, size=(rows, 1)), random.integers(2, size=rows)
    offered = (taste + (1 - y[:, None]) * random.integers(1, tastes, (rows, 1))) % tastes
    item, history = (
        (1 + of + tastes * random.integers(items // tastes, size=(rows, count))).astype(np.int32)
        for of, count in ((offered, 1), (taste, 6))
    )
    x = {"item": item, "history": history, "history_mask": np.arange(6) < random.integers(3, 7, (rows, 1))}
    shared = {"values": list(map(str, range(items))), "stored_as": "int32", "vocabulary": "items"}
    features = [column_of("item", "category", **shared), column_of("history", "sequence", shape=[6], **shared)]
    encoding = Encoding(features, column_of("y", "class", values=["0", "1"], stored_as="int32"), [1, 1])
    network = Network.build(Recipe("m", "tabular", {}, "", 0, 28, epochs=6), encoding, Path())
    assert sum(isinstance(layer, keras.layers.Embedding) for layer in network.model.layers) == 1
    train, held = ({name: values[part] for name, values in x.items()} for part in (slice(3500), slice(3500, None)))
    network.model.fit(network.arrange(train), y[:3500], 128, 6, verbose=0)
    assert np.mean(network.predict(held, 500).argmax(axis=1) == y[3500:]) > 0.9
