"""A network's forward pass as a TensorFlow SavedModel, which runs without the builder and all that it read."""

import importlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from . import graph_inputs
from .builder_call import input_specs
from .columns import Array
from .keras_internals import all_layers
from .kinds.column import Fed
from .network import Network
from .packs import Pack
from .tensorflow_internals import tables_with

_PYTHON_OPERATIONS = {"EagerPyFunc", "PyFunc", "PyFuncStateless"}


class NoGraph(Exception):
    """The network runs Python code whenever it predicts."""


def save_graph(network: Network, folder: Path) -> list[str | list[str]]:
    """Returns what the graph takes, in its order: a feature's name, or the names of features side by side.

    The values of the model's weights are left out where they are its only state, since the model has a file of them.
    """
    model, keys = network.model, network.fed_keys
    root = tf.Module()
    try:
        root.forward = _traced(network, keys)
        root.weights = [weight.value for weight in model.weights]
        root.state = _other_state(root.forward, root.weights)
        # With no signatures and no gradients, TensorFlow need not trace the function again.
        tf.saved_model.save(root, str(folder), {}, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
    except (MemoryError, OSError, tf.errors.ResourceExhaustedError):
        raise
    except Exception as error:  # Code that needs a tensor's value may raise anything for a symbolic one.
        shutil.rmtree(folder, ignore_errors=True)
        raise NoGraph(f"{type(error).__name__}: {error}") from error
    if not root.state:
        shutil.rmtree(folder / tf.saved_model.VARIABLES_DIRECTORY)
    return [key if isinstance(key, str) else list(key.names) for key in keys]


class StoredGraph:
    def __init__(self, folder: Path, inputs: Sequence[str | list[str]], imports: Sequence[str]) -> None:
        """`imports` are the builder's packages. They are imported only if an operation is not TensorFlow's own."""
        has_state = (folder / tf.saved_model.VARIABLES_DIRECTORY).exists()
        options = tf.saved_model.LoadOptions(experimental_skip_checkpoint=not has_state)
        try:
            self._root = tf.saved_model.load(str(folder), options=options)
        except (FileNotFoundError, RuntimeError) as error:
            if "Op type not registered" not in str(error):
                raise
            for package in imports:
                importlib.import_module(package)
            self._root = tf.saved_model.load(str(folder), options=options)
        self._keys = [one if isinstance(one, str) else Pack(tuple(one)) for one in inputs]

    def count_weights(self) -> int:
        return sum(variable.shape.num_elements() for variable in self._root.weights)

    def set_weights(self, weights: Sequence[Array]) -> None:
        for variable, values in zip(self._root.weights, weights, strict=True):
            variable.assign(values)

    def __call__(self, features: Fed) -> list[tf.Tensor]:
        """What `Network.prediction` gives for one batch."""
        fed = (graph_inputs.under(key, features) for key in self._keys)
        return list(self._root.forward(*(tf.constant(x) if isinstance(x, np.ndarray) else x for x in fed)))

    def files_read(self) -> list[str]:
        """What the graph's own operations open whenever it runs: each path, or the operation where that is computed."""
        graph, places = self._root.forward.graph.as_graph_def(), []
        for nodes in _node_lists(graph):
            constants = {node.name: node.attr["value"].tensor.string_val for node in nodes if node.op == "Const"}
            for node in (node for node in nodes if node.op in ("ReadFile", "MatchingFiles")):
                paths = [path.decode(errors="replace") for path in constants.get(node.input[0].partition(":")[0], ())]
                places += paths or [f"the file of the operation {node.name}"]
        return places


def _traced(network: Network, keys: Sequence[str | Pack]) -> Any:
    def forward(*tensors: Any) -> list[Any]:
        x = network.arrange(dict(zip(keys, tensors, strict=True)))
        return [*map(tf.convert_to_tensor, network.prediction(network.model(x, training=False)))]

    specs = [
        (tf.SparseTensorSpec if spec.get("sparse") else tf.TensorSpec)((None, *spec["shape"]), spec["dtype"])
        for spec in map(input_specs(network.encoding).__getitem__, keys)
    ]
    with _without_cudnn(network.model):
        function = tf.function(forward, autograph=False).get_concrete_function(*specs)
    if any(node.op in _PYTHON_OPERATIONS for nodes in _node_lists(function.graph.as_graph_def()) for node in nodes):
        raise ValueError("the model calls tf.py_function or tf.numpy_function")
    return function


def _node_lists(graph: Any) -> list[Any]:
    return [graph.node, *(function.node_def for function in graph.library.function)]


@contextmanager
def _without_cudnn(model: keras.Model) -> Iterator[None]:
    """Where there is a GPU, Keras would trace a recurrent layer to an operation that no CPU can run."""
    before = [(layer, layer.use_cudnn) for layer in all_layers(model) if hasattr(layer, "use_cudnn")]
    for layer, _ in before:
        layer.use_cudnn = False
    try:
        yield
    finally:
        for layer, value in before:
            layer.use_cudnn = value


def _other_state(function: Any, weights: Sequence[tf.Variable]) -> list[Any]:
    """The variables and lookup tables that the function uses, apart from the weights."""
    known = {id(weight) for weight in weights}
    state = [variable for variable in function.variables if id(variable) not in known]
    of_variables = {id(variable.handle) for variable in function.variables}
    # A graph knows only a table's handle, and the table may be held by anything, such as a closure.
    handles = [one for one in function.captured_inputs if one.dtype == tf.resource and id(one) not in of_variables]
    return state + tables_with(handles) if handles else state
