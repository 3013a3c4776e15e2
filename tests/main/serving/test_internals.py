"""The private APIs of Keras and TensorFlow: each still does what we need of it, and only its adapter uses it."""

import ast
import re

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from support.projects import ROOT
from trimtab.serving import keras_internals, tensorflow_internals


def test_layers_are_found_inside_custom_ones():
    block = layers.Layer()
    block.parts = [inner := layers.Dense(2)]
    model = keras.Sequential([block])
    assert keras_internals.all_layers(model) == [model, block, inner]


def test_each_call_of_a_shared_layer_is_known():
    layer, inputs = layers.Dense(2), [keras.Input([3]), keras.Input([3])]
    outputs = [layer(one) for one in inputs]
    calls = [(*map(id, call.inputs), *map(id, call.outputs)) for call in keras_internals.calls_of(layer)]
    assert calls == list(zip(map(id, inputs), map(id, outputs), strict=True))


def test_a_sequential_model_has_a_graph_once_it_is_built():
    model = keras.Sequential([layer := layers.Dense(2)])
    assert keras_internals.graph_of(model) is None
    model.build([None, 3])
    graph = keras_internals.graph_of(model)
    assert graph.operations[-1] is layer and keras_internals.graph_of(graph) is graph


def test_outputs_show_their_mask_and_their_logits():
    for is_so in (True, False):
        assert keras_internals.has_mask(layers.Embedding(3, 2, mask_zero=is_so)(np.int32([[1, 0]]))) is is_so
    for activation, is_so in (("softmax", True), ("sigmoid", True), ("tanh", False)):
        assert keras_internals.has_logits_behind(layers.Dense(2, activation)(np.ones((1, 2)))) is is_so


def test_a_seed_generator_names_its_state():
    assert keras.random.SeedGenerator(0).state.name == keras_internals.SEED_STATE


def test_a_function_runs_on_another_variable():
    traced_with, other = tf.Variable(1.0), tf.Variable(10.0)
    function = tf.function(lambda x: {"sum": traced_with.assign_add(x)}).get_concrete_function(tf.TensorSpec([]))
    result = tensorflow_internals.call_with_captures(function, [tf.constant(2.0)], [other.handle])
    assert [float(value) for value in (result["sum"], other, traced_with)] == [12, 12, 1]


def test_a_graph_has_the_attributes_that_hold_names():
    unchanged, variable = tf.custom_gradient(lambda x: (x, lambda gradient: gradient)), tf.Variable(1.0)

    def step(x):
        with tf.compat.v1.colocate_with(variable):
            return unchanged(x) * variable

    definition = str(tf.function(step, autograph=False).get_concrete_function(tf.TensorSpec([])).function_def)
    assert set(tensorflow_internals.NAMING_ATTRIBUTES) <= set(re.findall(r'key: "(\w+)"', definition))


def test_a_table_is_found_by_its_handle():
    tables = [tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [n]), -1) for n in (1, 2)]
    assert tensorflow_internals.tables_with([tables[1].resource_handle]) == [tables[1]]


def test_a_device_has_a_size_and_a_description():
    facts = tensorflow_internals.device_facts("/device:CPU:0")
    assert facts.memory_bytes > 0 and isinstance(facts.description, str)


def private_names(source):
    """The private modules, and the attributes of other objects, that a file names and does not define."""
    tree = ast.parse(source)
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    used = {node.attr for node in attributes if ast.unparse(node.value) not in ("self", "cls", "os")}
    used |= set(re.findall(r"(?:attr\(.*?, |vars\(.*?\)(?:\.get\(|\[))\"(\w+)\"", source))
    own = {node.attr for node in attributes if ast.unparse(node.value) == "self"} | {"_replace", "_asdict"}
    own |= {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    modules = re.findall(r"\b(?:keras\.src|(?:tensorflow|tf)\.(?:python|core|__internal__))\b", source)
    return {name for name in used - own if re.match("_[a-z]", name)} | set(modules)


def test_only_the_adapters_use_private_names():
    sources = {file: file.read_text() for file in (ROOT / "components/trimtab").rglob("*.py")}
    users = [file for file, text in sources.items() if re.search("(import|from) (keras|tensorflow)", text)]
    found = {file.name: names for file in users if (names := private_names(sources[file]))}
    assert found.keys() == {"keras_internals.py", "tensorflow_internals.py"}, found
