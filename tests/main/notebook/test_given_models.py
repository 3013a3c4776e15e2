"""What `fit` is given as a model becomes files that a pipeline can name."""

import runpy
from pathlib import Path

import keras
import numpy as np
import pytest

import trimtab
from support.cells import run_cell
from support.projects import table
from trimtab.errors import InputError
from trimtab.notebook.fitting import project_of
from trimtab.notebook.given_models import given_models
from trimtab.spec.loading import load_pipeline
from trimtab.store.model_code import find_model

CUSTOM_MODEL = """
import keras
import tensorflow as tf

FACTOR = 3.0

@keras.saving.register_keras_serializable("cells")
class Shift(keras.layers.Layer):
    def build(self, shape):
        self.by = self.add_weight(shape=shape[-1:])

    def call(self, x):
        return x + self.by

def times(n):
    return keras.layers.Lambda(lambda x: tf.tanh(x) * n * FACTOR)

def cubed_error(y, predicted):
    return tf.abs(y - predicted) ** 3

model = keras.Sequential([keras.Input((2,)), Shift(), times(2), times(5), keras.layers.Dense(1)])
model.compile("adam", cubed_error)
model.trimtab_callbacks = [keras.callbacks.EarlyStopping(patience=7)]
model.trimtab_callbacks[0].set_model(model)

shift = model.layers[0]

def around_it():
    assert shift.by.shape == (2,)
    return model
"""
ROWS = np.array([[0.1, -0.2], [0.3, 0.05]], np.float32)


def built(model, folder):
    [given] = given_models(model, ["y"])
    file, _, function = given.placed(folder)["build"].rpartition(":")
    return runpy.run_path(file)[function]()


def test_a_model_with_a_cells_layers_lambdas_and_loss_loads_as_it_was(tmp_path):
    names = run_cell(CUSTOM_MODEL)
    model, keras_names = names["model"], keras.saving.get_custom_objects()
    try:
        loaded, closed_over = built(model, tmp_path), built(names["around_it"], tmp_path)
    finally:
        del keras_names["cells>Shift"]
    for one in (loaded, closed_over):
        assert one is not model and np.array_equal(one(ROWS), model(ROWS))
    assert float(loaded.compute_loss(ROWS, ROWS[:, :1], loaded(ROWS))) == float(
        model.compute_loss(ROWS, ROWS[:, :1], model(ROWS))
    )
    assert [callback.patience for one in (loaded, closed_over) for callback in one.trimtab_callbacks] == [7, 7]
    assert model.layers[1].function.__name__ == "<lambda>" and model.trimtab_callbacks[0].model is model


PHASED = """
import keras

class Block(keras.layers.Layer):
    def build(self, shape):
        self.inner = [keras.layers.Dense(2)]
        self.inner[0].build(shape)

    def call(self, x):
        return self.inner[0](x)

base, block, optimizer = keras.Sequential([keras.layers.Dense(2)]), Block(), keras.optimizers.SGD(0.5)
model = keras.Model(x := keras.Input((2,)), block(base(x)))
base.trainable = block.inner[0].trainable = False
model.compile(optimizer, "mse")
inner, bias = block.inner[0], base.weights[1]

def unfreeze(epoch, logs):
    base.trainable = inner.trainable = True
    optimizer.learning_rate = model.optimizer.learning_rate / 2
    bias.assign([3, 4])

model.trimtab_callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=unfreeze)]
model.to_prediction = lambda outputs: outputs + bias

def own():
    return base and model
"""


@pytest.mark.parametrize("given", ["model", "own"])
def test_a_callback_and_to_prediction_act_on_the_parts_of_the_loaded_model(tmp_path, given):
    names = run_cell(PHASED)
    loaded = built(names[given], tmp_path)
    assert not loaded.trainable_weights
    loaded.trimtab_callbacks[0].on_epoch_begin(0, {})
    assert len(loaded.trainable_weights) == 4 and float(loaded.optimizer.learning_rate) == 0.25
    assert list(loaded.get_weights()[1]) == [3, 4] and list(loaded.to_prediction(1.0)) == [4, 5]
    assert not names["model"].trainable_weights


def test_what_is_frozen_inside_a_cells_layer_stays_frozen(tmp_path):
    loaded = built(run_cell(PHASED + "del model.trimtab_callbacks, model.to_prediction")["model"], tmp_path)
    assert loaded.layers[2].trainable and not loaded.layers[2].inner[0].trainable and not loaded.trainable_weights


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("base = keras.Model(x, block.input, name='start')", "'start', which share weights"),
        ("model.compile(optimizer, lambda y, predicted: predicted * bias)", "'bias' is used from outside both"),
    ],
)
def test_a_callback_that_could_only_get_a_copy_is_refused(cell, said):
    with pytest.raises(InputError, match=f"{said}.*Pass a function that builds"):
        given_models(run_cell(cell, run_cell(PHASED))["model"], [])


def test_warm_start_takes_an_object_or_a_function(tmp_path):
    names = run_cell("""
        import keras

        def new():
            model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)], name="old")
            model.compile("adam", "mse")
            return model
    """)
    old, settings = names["new"](), {"label": "y", "task": "regression"}
    for start in (old, lambda: old, {"model": old}):
        project = project_of(names["new"], settings | {"warm_start": start})
        project.write(file := tmp_path / "job/pipeline.yaml", "rows.csv", {}, True)
        for pipeline in (load_pipeline(project.placed(tmp_path).document("rows.csv")), load_pipeline(file)):
            code = find_model(pipeline, pipeline.models[0])
            assert list(code.assets) == [code.existing["weights"]]
            (new := names["new"]()).load_weights(pipeline.resolve(pipeline.warm_start.file))
            assert np.array_equal(new(ROWS), old(ROWS))
    alone = project_of(None, settings | {"warm_start": old}).placed(tmp_path).document("rows.csv")
    assert "warm_start" not in alone
    assert np.array_equal(keras.saving.load_model(alone["models"][0]["file"])(ROWS), old(ROWS))
    with pytest.raises(InputError, match="Pass that as `model`"):
        trimtab.Estimator(warm_start=old, **settings)._state()


def test_a_list_may_mix_every_form(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)], name="old")
    model.compile("adam", "mse")
    names = run_cell(
        "def wide(inputs, outputs, units): pass\ndef own(): return model", {"__name__": "__main__", "model": model}
    )
    searched = {"build": names["wide"], "grid": {"units": (1, 2)}}
    entries = [
        one.placed(tmp_path) for one in given_models([model, searched, names["own"], "mlp", "mlp", "a/b.keras"], [])
    ]
    assert [entry["name"] for entry in entries] == ["old", "wide", "own", "mlp", "mlp_2", "b"]
    assert np.array_equal(keras.saving.load_model(entries[0]["file"])(ROWS), model(ROWS))
    assert entries[1]["grid"] == {"units": [1, 2]} and entries[5]["file"] == "a/b.keras"
    assert [entry.get("own_inputs") for entry in entries[1:3]] == [None, True]
    # Only the model that `own` uses is pickled, and that holds no bytecode.
    assert "def own():" in Path(entries[2]["build"].rpartition(":")[0]).read_text()
    assert np.array_equal(built(names["own"], tmp_path)(ROWS), model(ROWS))


def test_a_builder_has_another_path_once_a_value_that_it_uses_has_changed(tmp_path):
    names = run_cell("UNITS = 4\ndef size(): return UNITS\ndef build(inputs, outputs): return size()")
    paths = []
    for cell in ("", "OTHER = 1", "UNITS = 5", "def size(): return UNITS + 1"):
        paths.append(given_models(run_cell(cell, names)["build"], [])[0].placed(tmp_path)["build"])
    assert paths[0] == paths[1] and len(set(paths)) == 3


def test_the_written_pipeline_has_its_code_and_finds_the_notebooks_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("rows.csv", "words.txt", "beside_the_notebook.py"):
        (tmp_path / name).write_text("N = 1\n")
    build = run_cell("import beside_the_notebook as b\ndef build(inputs, outputs): return b.N")["build"]
    project = project_of({"build": build, "assets": ["words.txt"]}, {"label": "y", "task": "regression"})
    project.write(file := tmp_path / "jobs/daily/pipeline.yaml", "rows.csv", {"schedule": "@daily"}, False)
    pipeline = load_pipeline(file)
    assert (pipeline.name, pipeline.schedule) == ("notebook-y", "@daily")
    assert pipeline.resolve(pipeline.source.path) == str(tmp_path / "rows.csv")
    code = find_model(pipeline, pipeline.models[0])
    assert set(code.files) == {"build_model.py", "beside_the_notebook.py"} and list(code.assets) == ["words.txt"]
    in_the_run = load_pipeline(project.document("rows.csv", [project.models[0].placed(tmp_path / ".trimtab/given")]))
    assert find_model(in_the_run, in_the_run.models[0]).folder_name == code.folder_name
    with pytest.raises(InputError, match=r"pipeline\.yaml exists"):
        project.write(file, "rows.csv", {}, False)
    with pytest.raises(InputError, match=r"tracking\.uri holds a password"):
        project.write(file, "rows.csv", {"tracking": {"uri": "postgresql://me:abcdefgh@host/db"}}, True)
    assert load_pipeline(file) == pipeline


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"frame": "rows.csv"}, "Pass a Spark or pandas DataFrame.*call trimtab.run"),
        ({"frame": table(0)}, "no rows"),
        ({"frame": table(2).assign(x=[1, "a"])}, "Column 'x' cannot be stored"),
        ({"model": 3}, "Pass a compiled Keras model, a function"),
        ({"model": keras.layers.Dense(1)}, "Pass a compiled Keras model, a function"),
        ({"model": []}, "empty list"),
        ({"model": "mpl"}, "Did you mean 'mlp'"),
        ({"model": keras.Sequential([keras.Input((1,))])}, r"Call model.compile\("),
        ({"model": lambda x: x}, r"\(inputs, outputs\)"),
        ({"model": [{"name": name, "build": lambda: 0} for name in ("a-b", "a_b")]}, "too alike"),
        ({"warm_start": lambda inputs, outputs: 0}, "needs arguments. Pass a Keras model, a function with no"),
        ({"warm_start": lambda: 0}, "warm_start: the function returned a int"),
        ({"warm_start": keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])}, "it is fed scaled values"),
        ({"label": "Why"}, "the frame has no column 'Why'"),
        ({"label": None}, "Pass label='COLUMN'"),
        ({"label": None, "lable": "y"}, "Did you mean 'label'"),
        ({"task": "binary"}, "'classification'"),
        ({"epochs": 3, "loss": "mse"}, "Pass train={'epochs': .*\n.*Give it to model.compile"),
        ({"train": {"epoch": 3}}, "Did you mean 'epochs'"),
        ({"source": {"sql": "SELECT 1"}}, "The frame is the source"),
    ],
)
def test_a_wrong_argument_is_told_what_to_pass_and_leaves_nothing(tmp_path, changes, said):
    given = {"frame": table(5), "model": "mlp", "label": "y", "task": "classification"} | changes
    with pytest.raises(InputError, match=said):
        trimtab.fit(store=tmp_path, **{key: value for key, value in given.items() if value is not None})
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == []
