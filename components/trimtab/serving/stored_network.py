"""The network in a model folder. It predicts from its stored graph, and runs its builder only when asked for Keras."""

import random
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .columns import Array
from .encoder import Encoding
from .keras_internals import all_layers
from .kinds.column import Fed
from .network import Network, batches, made_up_inputs
from .outputs import meaning
from .recipe import Recipe, dump_weights, load_weights
from .stored_graph import NoGraph, StoredGraph, save_graph
from .user_code import CODE_FOLDER

WEIGHTS_FILE = "weights.npz"
GRAPH_FOLDER = "graph"
_SAMPLE_FILE = "sample.npy"
_SAMPLE_ROWS = 8
_OF_KERAS = {"model", "layout", "callbacks", "takes_one_hot", "output_labels", "heads", "own_label"}
_ROUNDING, _REDUCED_ROUNDING = 5e-3, 5e-2
"""The share of the largest output by which two kinds of device may differ, in full precision and in less."""


class BuilderChanged(ValueError):
    """The builder now gives another model than the one that was stored."""


def store_network(network: Network, weights: Sequence[Array], imports: Sequence[str], folder: Path) -> dict[str, Any]:
    """Writes all but the builder's code. Returns what the model's description holds under `network`."""
    model = network.model
    model.set_weights(weights)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS_FILE).write_bytes(dump_weights(weights))
    try:
        inputs = save_graph(network, folder / GRAPH_FOLDER)
    except NoGraph:
        traceback.print_exc()
        print("The model is stored without a graph, so its builder runs whenever it loads.")
        inputs = None
    with suppress(tf.errors.InvalidArgumentError):  # The model may refuse made-up rows.
        if np.array_equal(sample := _sample_outputs(network), _sample_outputs(network), equal_nan=True):
            np.save(folder / _SAMPLE_FILE, sample)
    return {"inputs": inputs, "imports": list(imports), **_traits(network)}


class StoredNetwork(Network):
    """The Keras `model`, and all that needs it, is that of `rebuilt`."""

    def __init__(self, folder: Path, encoding: Encoding, description: Mapping[str, Any]) -> None:
        self._folder, self.recipe = folder, Recipe(**description["recipe"])
        vars(self)["encoding"] = encoding  # The fields of `Network` are frozen.
        stored = description.get("network", {})
        self.graph: StoredGraph | None = None
        """None for a model that runs Python code to predict, and for one of release 0.3.0 or earlier."""
        if stored.get("inputs") is None:
            stored = _traits(self.rebuilt)
        else:
            self.graph = StoredGraph(folder / GRAPH_FOLDER, stored["inputs"], stored["imports"])
            self.graph.set_weights(self.stored_weights())
        vars(self).update({name: stored[name] for name in ("fits_label", "gives_logits", "masks_outputs")})
        self.weight_names: list[str] = stored["weight_names"]
        self.precisions: list[str] = stored["precisions"]

    def stored_weights(self) -> list[Array]:
        return load_weights((self._folder / WEIGHTS_FILE).read_bytes())

    def predict(self, features: Fed, batch_size: int) -> Array:
        if not self.graph:
            return self.rebuilt.predict(features, batch_size)
        outputs = map(self.graph, batches(features, batch_size))
        return np.concatenate([meaning(one, self.encoding, self.fits_label, self.gives_logits) for one in outputs])

    @cached_property
    def rebuilt(self) -> Network:
        """Runs the builder, which needs all that it read. Raises `BuilderChanged` if it then gives other outputs."""
        states = random.getstate(), np.random.get_state()
        try:
            network = Network.build(self.recipe, self.encoding, self._folder / CODE_FOLDER)
        finally:  # Building seeds the global generators, which belong to the program that loads the model.
            random.setstate(states[0])
            np.random.set_state(states[1])
        network.model.set_weights(self.stored_weights())
        if (self._folder / _SAMPLE_FILE).exists() and not _reproduces(network, np.load(self._folder / _SAMPLE_FILE)):
            raise BuilderChanged(
                f"{self.recipe.build} no longer builds the model that was stored. A file, a download or an "
                "environment variable that it reads has changed, or it has a random generator with no seed."
            )
        return network

    def __getattribute__(self, name: str) -> Any:
        return getattr(self.rebuilt, name) if name in _OF_KERAS else super().__getattribute__(name)

    def __repr__(self) -> str:
        return f"StoredNetwork({self._folder})"


def _traits(network: Network) -> dict[str, Any]:
    model = network.model
    return {
        "fits_label": network.fits_label,
        "gives_logits": network.gives_logits,
        "masks_outputs": network.masks_outputs,
        "weight_names": [weight.path for weight in model.weights],
        "precisions": _precisions(model),
    }


def _precisions(model: keras.Model) -> list[str]:
    return sorted({str(layer.compute_dtype) for layer in all_layers(model)})


def _reproduces(network: Network, stored: Array) -> bool:
    found, is_reduced = _sample_outputs(network), any("float16" in name for name in _precisions(network.model))
    scale = np.abs(stored[np.isfinite(stored)]).max(initial=1)
    allowed = scale * (_REDUCED_ROUNDING if is_reduced else _ROUNDING)
    return found.shape == stored.shape and np.allclose(found, stored, 0, allowed, equal_nan=True)


def _sample_outputs(network: Network) -> Array:
    """For made-up rows, which are the same under every release of NumPy, as `RandomState` promises."""
    random = np.random.RandomState(0)
    rows = made_up_inputs(
        network.encoding, random.random_sample, lambda bound, shape: random.randint(bound, size=shape)
    )
    parts = network.prediction(network.model(network.arrange(rows), training=False))
    return np.concatenate([np.asarray(part, np.float32).ravel() for part in parts])
