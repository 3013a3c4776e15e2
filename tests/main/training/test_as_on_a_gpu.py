"""The branches that only a GPU takes, with a made-up list of devices, and the graphs against its kernels."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from support.jobs import TrainingJob, blobs, builder, dense
from trimtab import InputError
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe
from trimtab.spec.training import Train
from trimtab.training import graphs
from trimtab.training.devices import checks, choice, verdict
from trimtab.training.feeding import Feeder
from trimtab.training.job import Job
from trimtab.training.trainee import Trainee

NUMBER, LABEL = column_of("x", "number"), column_of("y", "class", values=["a", "b"], stored_as="int32")
COLOUR = column_of("colour", "category", values=["blue", "red"], stored_as="int32")
IMAGE = column_of("image", "tensor", shape=[8, 8, 3], stored_as="uint8", divisor=255)
CLICKS = column_of("clicks", "sparse", shape=[50])
CALLS = {"While", "StatelessWhile", "If", "StatelessIf", "PartitionedCall", "StatefulPartitionedCall"}


@pytest.fixture
def gpu(monkeypatch):
    for name in ("list_physical_devices", "list_logical_devices"):
        real, made_up = getattr(tf.config, name), [tf.config.PhysicalDevice("/device:GPU:0", "GPU")]
        monkeypatch.setattr(
            tf.config, name, lambda kind=None, real=real, one=made_up: one * (kind != "CPU") + real(kind)
        )


def built(folder, body, features):
    (folder / "models.py").write_text(builder(body))
    return Network.build(Recipe("m", "models.py:build", {}, ".", 0, 1), Encoding(features, LABEL), folder)


def test_a_sparse_model_predicts_beside_a_gpu_and_nothing_is_compiled_for_a_request(gpu):
    import keras

    plain = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    plain.compile("sgd", "mse")
    assert plain.jit_compile
    network = Network.build(Recipe("m", "mlp", {}, "", 0, 1), Encoding([CLICKS], LABEL), Path())
    rows = CLICKS.made_up(3, np.ones, lambda bound, shape: np.zeros(shape, int))
    assert not network.model.jit_compile and network.predict(rows, 2).shape == (3, 2)


@pytest.mark.parametrize("layer", ["LSTM", "GRU"])
@pytest.mark.parametrize("is_masked", [False, True])
def test_cudnn_gets_no_sequences_that_may_be_empty(gpu, tmp_path, layer, is_masked):
    body = f"""
        steps = inputs["steps"]
        hidden = layers.{layer}(4)(layers.Masking()(steps) if {is_masked} else steps)
        model = keras.Model(inputs, layers.Dense(outputs, "softmax")(hidden))
        model.compile("sgd", "sparse_categorical_crossentropy")
        return model
    """
    model = built(tmp_path, body, [column_of("steps", "tensor", shape=[5, 2])]).model
    graph = graphs.Graph(lambda steps: model({"steps": steps}, training=True), [tf.TensorSpec([None, 5, 2])])
    assert any("Cudnn" in operation for operation in graph.operations) is not is_masked


def test_an_embedding_that_is_too_small_is_refused_where_a_lookup_raises_nothing(tmp_path, monkeypatch):
    import keras

    def as_on_a_gpu(layer, ids):
        return tf.one_hot(ids, layer.input_dim) @ layer.embeddings

    monkeypatch.setattr(keras.layers.Embedding, "call", as_on_a_gpu)
    body = """
        hidden = layers.Flatten()(layers.Embedding(2, 4, name="small")(inputs["colour"]))
        model = keras.Model(inputs, layers.Dense(outputs, "softmax")(hidden))
        model.compile("sgd", "sparse_categorical_crossentropy")
        return model
    """
    with pytest.raises(ValueError, match="the embedding 'small' has 2 rows, and gets ids up to 2"):
        built(tmp_path, body, [COLOUR])


def test_the_checks_multiply_with_all_of_float32_and_a_fit_as_training_does(monkeypatch):
    monkeypatch.setattr(choice, "use_device", lambda kind: None)
    for trains in (False, True):
        choice.use_available_device("gpu", trains)
        assert tf.config.experimental.tensor_float_32_execution_enabled() is trains


def test_a_gpu_that_cudnn_has_no_code_for_is_refused_only_for_a_model_that_needs_it(monkeypatch):
    def fails(*_):
        raise tf.errors.UnknownError(None, None, "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH")

    verdict.require_cudnn("/device:GPU:0", "m", ["Conv2D"])  # Without a GPU, TensorFlow runs it on the CPU.
    monkeypatch.setattr(checks.Probe, "compute", fails)
    verdict.require_cudnn("/device:GPU:0", "m", ["MatMul"])
    with pytest.raises(InputError, match=r"Model 'm' needs cuDNN.*ARCH_MISMATCH.*V100"):
        verdict.require_cudnn("/device:GPU:0", "m", ["MatMul", "Conv2D"])


def without_gpu_kernel(operations):
    def has_kernel(operation):
        return any(
            one.device_type in ("GPU", "DEFAULT") for one in kernels.get_registered_kernels_for_op(operation).kernel
        )

    return {operation for operation in operations - CALLS if not has_kernel(operation)}


@pytest.mark.parametrize(
    ("build", "features"),
    [("linear", [NUMBER, COLOUR]), ("mlp", [NUMBER, COLOUR, CLICKS]), ("tabular", [NUMBER, COLOUR]), ("cnn", [IMAGE])],
)
def test_a_gpu_has_a_kernel_for_every_operation_of_a_built_in_step(build, features):
    recipe, encoding = Recipe("m", build, {}, "", 0, 10), Encoding(features, LABEL)
    settings = Train(strategy="average")
    job = Job(datasets="", encoding=encoding, recipes=[recipe], settings=settings, shards=2, workers=1, seed=0)
    assert not without_gpu_kernel(Trainee(recipe, job, [0], Path()).trainer.operations())
    assert tf.int32 not in {spec.dtype for spec in Feeder(encoding).specs}  # It would stay in the host's memory.


def test_a_gpu_has_a_kernel_for_every_operation_of_a_round(tmp_path, monkeypatch):
    seen, run = set(), graphs.Graph.plain
    monkeypatch.setattr(graphs.Graph, "plain", lambda graph, *rest: seen.update(graph.operations) or run(graph, *rest))
    before = 'x = layers.Flatten()(layers.Embedding(9, 3)(ops.cast(ops.clip(x + 3, 0, 8), "int32")))'
    TrainingJob(tmp_path, blobs(20), {"m": (dense(before), {})}, shards=2, epochs=1).train_here()
    assert {"IsFinite", "DivNoNan", "Where"} <= seen and without_gpu_kernel(seen | {"AsString"}) == {"AsString"}
