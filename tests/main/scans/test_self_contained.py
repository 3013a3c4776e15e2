"""The model that ships is the model that was checked, whatever its builder read."""

import functools
import http.server
import shutil
import threading

import keras
import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from in_process import context_for, run_step
from support.parity_runs import ENCODING, raw_rows, trained
from support.projects import project
from support.reading_builders import forks as forks
from support.reading_builders import run_with, source
from trimtab import InputError
from trimtab.preflight.checks import check_builders, check_pipeline
from trimtab.scans.any_model import scan
from trimtab.scans.confined_prediction import predict_alone
from trimtab.scans.confinement import landlock_version
from trimtab.scans.entry import ModelRequest
from trimtab.serving.model import ServedModel
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location
from trimtab.tracking.model_folder import NETWORK_FOLDER, write_model_folder

RAW = raw_rows(20, seed=9)
ROWS = pd.DataFrame({"x": list(RAW["x"]), "age": RAW["age"]})
FED = {"x": RAW["x"], "age": ((RAW["age"][:, None] - 40) / 12.3).astype(np.float32)}
IN_PYTHON = "x = layers.Lambda(lambda x: tf.reshape(tf.numpy_function(np.tanh, [x], x.dtype), (-1, 4)), (4,))(x)"


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Serves the folder `site` on loopback. Gives its address, and the paths that were asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    (tmp_path / "site").mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", asked
        server.shutdown()


def stored(folder, text, encoding=ENCODING, fed=FED):
    """Writes an untrained model's folder. Also returns what Keras predicts with it."""
    (folder / "code/m").mkdir(parents=True)
    (folder / "code/m/models.py").write_text(text)
    recipe = Recipe("m", "models.py:build", {}, "m", 0, 1)
    network = Network.build(recipe, encoding, folder / "code")
    write_model_folder(
        Location.of(folder / "model"), recipe, encoding, network.model.get_weights(), folder / "code", []
    )
    return folder / "model", network.predict(fed, 32)


def save_scaler(file, seed):
    scaler = keras.layers.Normalization()
    scaler.adapt(np.random.default_rng(seed).normal(seed % 2, 1, (50, 4)))
    keras.Sequential([keras.Input((4,)), scaler]).save(file)


def model_of(run):
    return (context_for(run).folder("blend") / "model").path


def probabilities(predictions):
    return predictions.iloc[:, 1:].to_numpy()


def test_a_file_that_is_replaced_or_removed_later_changes_no_prediction(tmp_path, forks):
    save_scaler(file := tmp_path / "scaler.keras", 0)
    run = trained(run_with(tmp_path, source(f"x = keras.saving.load_model({str(file)!r})(x)")))
    assert (verdict := run_step(run, "scan-model").verdict).passed, verdict.message
    loaded = mlflow.pyfunc.load_model(folder := model_of(run))
    before = probabilities(loaded.predict(ROWS))
    np.testing.assert_allclose(before, loaded.get_raw_model().model(FED), atol=1e-6)

    save_scaler(file, 1)
    loaded = mlflow.pyfunc.load_model(folder)
    assert np.array_equal(probabilities(loaded.predict(ROWS)), before)
    with pytest.raises(ValueError, match="no longer builds the model that was stored"):
        loaded.get_raw_model().model.summary()
    file.unlink()
    assert np.array_equal(probabilities(mlflow.pyfunc.load_model(folder).predict(ROWS)), before)
    verdict = scan(ModelRequest(folder, run.store))
    assert verdict.passed and "Gradients were not checked" in verdict.message


@pytest.mark.parametrize("seed", range(3))
def test_a_file_that_is_replaced_between_train_and_blend_rejects_the_run(tmp_path, forks, seed):
    np.save(file := tmp_path / "scale.npy", scale := np.random.default_rng(seed).uniform(1, 2, 4).astype("float32"))
    run = run_with(tmp_path, source("x = x * SCALE", f"SCALE = np.load({str(file)!r})"), seed)
    run_step(run, "train")
    np.save(file, scale * np.float32([1, 1.02, 1, 1]))
    run_step(run, "blend")
    verdict = run_step(run, "scan-model").verdict
    assert (verdict.passed, verdict.details["cause"]) == (False, "not_as_trained"), verdict.message


def pretrained(folder, address):
    keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)]).save_weights(folder / "site/base.weights.h5")
    return f"""
base = keras.Sequential([keras.Input((4,)), layers.Dense(4)])
os.makedirs(cache := os.environ["KERAS_HOME"], exist_ok=True)
base.load_weights(keras.utils.get_file(origin="http://{address}/base.weights.h5", cache_dir=cache))
x = base(x)"""


def test_downloaded_weights_need_no_network_or_cache(tmp_path, monkeypatch, forks, downloads):
    address, asked = downloads
    monkeypatch.setenv("KERAS_HOME", str(cache := tmp_path / "cache"))
    folder, expected = stored(tmp_path, source(pretrained(tmp_path, address)))
    shutil.rmtree(cache)
    answer = predict_alone(folder, ROWS, tmp_path)
    assert (answer.fault(), answer.refused, asked) == (None, [], ["/base.weights.h5"])
    np.testing.assert_allclose(probabilities(answer.predictions), expected, atol=1e-6)


def test_a_model_that_is_no_graph_and_downloads_is_rejected_with_the_host(tmp_path, monkeypatch, forks, downloads):
    address, asked = downloads
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "cache"))
    folder, _ = stored(tmp_path, source(f"{IN_PYTHON}{pretrained(tmp_path, address)}"))
    fault = predict_alone(folder, ROWS, tmp_path).fault()
    assert (fault.cause, fault.details["place"], len(asked)) == ("reads_outside", address, 1)


@pytest.mark.parametrize(
    ("reading", "named"),
    [
        ("np.load('{folder}/scale.npy')", "{folder}/scale.npy"),
        ("np.load('scale.npy')", "scale.npy"),
        ("float(os.environ.get('GAIN', 1))", "environment variable"),
        pytest.param(
            "float(tf.io.gfile.GFile('{folder}/gain.txt').read())",
            "{folder}/gain.txt",
            marks=pytest.mark.skipif(not landlock_version(), reason="only Landlock stops what compiled code opens"),
        ),
    ],
)
def test_a_model_that_is_no_graph_is_rejected_for_what_it_reads(tmp_path, monkeypatch, forks, reading, named):
    np.save(tmp_path / "scale.npy", np.float32([1, 2, 3, 4]))
    (tmp_path / "gain.txt").write_text("3")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GAIN", "3")
    folder, _ = stored(tmp_path, source(f"{IN_PYTHON}\nx = x * {reading.format(folder=tmp_path)}"))
    verdict = scan(ModelRequest(str(folder), Location.of(tmp_path)))
    assert (verdict.passed, verdict.details["cause"]) == (False, "reads_outside")
    assert named.format(folder=tmp_path) in verdict.message


@pytest.mark.parametrize("layer", [IN_PYTHON, "x = layers.Lambda(lambda x: ops.array(np.tanh(x.numpy())), (4,))(x)"])
def test_a_model_that_is_no_graph_and_reads_nothing_passes(tmp_path, forks, layer):
    folder, expected = stored(tmp_path, source(layer, loss="'sparse_categorical_crossentropy', run_eagerly=True"))
    assert not (folder / NETWORK_FOLDER / "graph").exists()
    answer = predict_alone(folder, ROWS, tmp_path)
    assert (answer.fault(), answer.refused) == (None, [])
    np.testing.assert_allclose(probabilities(answer.predictions), expected, atol=1e-6)


def test_without_landlock_a_model_that_is_no_graph_is_not_said_to_read_nothing(tmp_path, forks, monkeypatch):
    monkeypatch.setattr("trimtab.steps.scan_model.landlock_version", lambda: 0)
    verdict = run_step(trained(run_with(tmp_path, source(IN_PYTHON))), "scan-model").verdict
    assert verdict.passed and verdict.details["confined"] is False and "project folder" not in verdict.message


def test_a_graph_that_opens_a_file_is_rejected_with_the_path(tmp_path, forks):
    (file := tmp_path / "gain.txt").write_text("2")
    layer = f"x = layers.Lambda(lambda x: x * tf.strings.to_number(tf.io.read_file({str(file)!r})), (4,))(x)"
    run = trained(run_with(tmp_path, source(layer)))
    for verdict in (run_step(run, "scan-model").verdict, scan(ModelRequest(model_of(run), run.store))):
        assert (verdict.passed, verdict.details["cause"]) == (False, "reads_outside")
        assert str(file) in verdict.message


TABLES = """
words = layers.IntegerLookup(vocabulary="FOLDER/ids.txt", output_mode="one_hot")
hidden = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([0, 1], np.load("FOLDER/scale.npy")[:2]), 9.0)
own = tf.Variable(float(os.environ["GAIN"]))

class Reads(layers.Layer):
    def call(self, x):
        return x * np.load("FOLDER/scale.npy") * own + hidden.lookup(tf.cast(tf.round(x), tf.int32))

x = layers.Concatenate()([Reads()(x), ops.cast(words(ops.cast(x[:, 0] * 2, "int64")), "float32")])
"""
SUBCLASSED = """
import keras

class Net(keras.Model):
    def __init__(self, outputs):
        super().__init__()
        self.recurrent, self.head = keras.layers.LSTM(3), keras.layers.Dense(outputs)

    def call(self, inputs):
        return self.head(self.recurrent(inputs["x"][..., None]))

def build(inputs, outputs):
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    model = Net(outputs)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.to_prediction = lambda out: -out
    return model
"""


@pytest.mark.parametrize(
    "text",
    [
        source(TABLES),
        SUBCLASSED,
        source(
            "x = layers.Lambda(lambda x: x * np.load('FOLDER/scale.npy'))(x)",
            loss="'sparse_categorical_crossentropy', run_eagerly=True",
        ),
    ],
    ids=["tables, closures and a layer that reads", "subclassed, in mixed precision", "eager"],
)
def test_the_stored_graph_predicts_as_keras_did_with_no_builder_and_no_input_of_it(tmp_path, monkeypatch, text):
    (inputs := tmp_path / "inputs").mkdir()
    (inputs / "ids.txt").write_text("2\n0\n1\n")
    np.save(inputs / "scale.npy", np.float32([1, 2, 3, 4]))
    monkeypatch.setenv("GAIN", "3")
    folder, expected = stored(tmp_path, text.replace("FOLDER", str(inputs)))
    monkeypatch.delenv("GAIN")
    for gone in (inputs, tmp_path / "code", folder / NETWORK_FOLDER / "builders"):
        shutil.rmtree(gone)
    found = ServedModel(folder.rename(tmp_path / "moved") / NETWORK_FOLDER).predict(ROWS)
    assert np.ptp(expected[:, 0]) > 0.01
    np.testing.assert_allclose(probabilities(found), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("def build(x): ...", {}, r"takes \(x\), but .* Write `def build\(inputs, outputs\):`"),
        ("def build(): ...", {}, None),
        ("def build(info, units, rate=0.1): ...", {"params": {"units": 2}}, None),
        ("def build(units=1): ...", {"params": {"unit": 2}}, "has no argument 'unit'"),
        ("def build(inputs, **more): ...", {}, r"takes \(inputs, more\)"),
        ("def build(inputs, info): ...", {}, r"takes \(inputs, info\)"),
        ("build = lambda x: None", {}, r"takes \(x\)"),
        ("from other import make as build", {}, r"takes \(shape\)"),
        ("class build:\n    def __init__(self, x): ...", {}, r"takes \(x\)"),
        ("async def build(inputs, outputs): ...", {}, "Remove `async`"),
        ("def build(inputs, outputs, units): ...", {}, "needs the argument 'units'"),
        ("def build(inputs, outputs, *, batch_size, **more): ...", {}, "needs the argument 'batch_size'"),
        ("def build(inputs, outputs, units, /): ...", {}, "only by position"),
        ("def build(inputs, outputs, **more): ...", {"params": {"outputs": 2}}, "itself gives .* 'outputs'"),
        ("def build(x, n, info, units, *, batch_size): ...", {"grid": {"units": [1], "batch_size": [8]}}, None),
        ("def build(*given, **more): ...", {"params": {"units": 2}}, None),
        ("def build(): ...\nif True:\n    build = print", {}, None),
        ("@print\ndef build(): ...", {}, None),
    ],
)
def test_check_refuses_a_builder_that_cannot_be_called(tmp_path, text, settings, message):
    pipeline = load_pipeline(project(tmp_path, ROWS, models=[{"name": "m", "build": "models.py:build", **settings}]))
    (tmp_path / "models.py").write_text(text)
    (tmp_path / "other.py").write_text("def make(shape): ...")
    if message is None:
        check_builders(pipeline)
        return
    with pytest.raises(InputError, match=message):
        check_pipeline(pipeline)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("gone.keras", "warm_start: .*gone.keras does not exist"),
        ("foreign", "foreign is no model that Trimtab made"),
        ("absent", "absent does not exist"),
    ],
)
def test_check_refuses_a_warm_start_that_is_no_model_of_ours(tmp_path, start, message):
    pipeline = load_pipeline(project(tmp_path, ROWS, warm_start=start))
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign/MLmodel").write_text("flavors: {sklearn: {}}")
    with pytest.raises(InputError, match=message):
        check_pipeline(pipeline)


def test_the_builders_packages_are_imported_for_an_operation_that_tensorflow_lacks(tmp_path, monkeypatch):
    """A package's own operation cannot be compiled here, so importing this package mends the graph instead."""
    folder, expected = stored(tmp_path, source("x = ops.softsign(x)"))
    graph, description = folder / NETWORK_FOLDER / "graph/saved_model.pb", folder / NETWORK_FOLDER / "model.json"
    shutil.copy(graph, whole := tmp_path / "whole.pb")
    graph.write_bytes(graph.read_bytes().replace(b"Softsign", b"Unheard0"))
    (tmp_path / "own_operations.py").write_text(f"import shutil\nshutil.copy({str(whole)!r}, {str(graph)!r})")
    monkeypatch.syspath_prepend(tmp_path)
    description.write_text(description.read_text().replace('"imports": []', '"imports": ["own_operations"]'))
    np.testing.assert_allclose(probabilities(ServedModel(folder / NETWORK_FOLDER).predict(ROWS)), expected, atol=1e-6)
