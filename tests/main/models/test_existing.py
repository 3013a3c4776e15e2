"""An existing model goes on exactly as it was saved. Keras itself, on the source's rows, is the oracle."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers

from in_process import context_for, run_step
from support.existing_models import ANIMALS, NUMBERS, by_name, named_inputs, of_one_array, one_hot, people
from support.projects import project, table_in
from trimtab import InputError
from trimtab.preflight.checks import check_builders
from trimtab.runs.run_folder import RunFolder
from trimtab.serving import ColumnError, Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.model import ServedModel
from trimtab.serving.own_inputs import bind
from trimtab.serving.own_label import OwnLabel
from trimtab.serving.unscaled import TEXT, Copy, with_copy
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location
from trimtab.tracking.model_folder import NETWORK_FOLDER

FRAME = people()
STILL = {"name": "old", "file": "old.keras", "params": {"learning_rate": 0}}
TRAIN = {"epochs": 1, "xla": False}


def opened(folder, **settings):
    return RunFolder.open(load_pipeline(project(folder, train=TRAIN, **settings)), Location.of(folder / "store"), "one")


def prepared(spark, folder, **settings):
    FRAME.to_parquet(folder / "data.parquet")
    run = opened(folder, source="data.parquet", **settings)
    run_step(run, "materialize", spark)
    run_step(run, "shard")
    assert run_step(run, "scan-data").verdict.passed
    return run, table_in(str(context_for(run).folder("materialize") / "raw/validation")).to_pandas()


def served(run):
    run_step(run, "blend")
    with (context_for(run).folder("blend") / "model" / NETWORK_FOLDER).on_disk() as folder:
        return ServedModel(folder)


def test_a_regression_with_named_inputs_starts_at_its_saved_loss_beside_a_built_in(spark, tmp_path):
    (old := by_name(FRAME)).save(tmp_path / "old.keras")
    features = {"income": None, "age": None, "town": "category", "shop": "category", "pet": None}
    models = [STILL, {"name": "lin", "build": "linear"}]
    run, held_out = prepared(spark, tmp_path, label="spend", task="regression", features=features, models=models)
    town = context_for(run).encoding().features[2]
    assert set(held_out["town"]) - set(town.values), "the old model knows a town that this run's encoding does not"

    ours, built_in = run_step(run, "train").result["models"]
    saved = old.evaluate(named_inputs(held_out), held_out["spend"].to_numpy(), len(held_out), verbose=0)
    assert saved < 0.2 * FRAME["spend"].var() and built_in["validation"]["loss"] < 10
    for scores in (ours["start"], ours["validation"]):
        assert [scores["loss"], scores["rmse"] ** 2] == pytest.approx([saved, saved], rel=1e-4)

    model, new = served(run), people(40, seed=1).assign(pet=None)
    new.loc[0, "town"] = "A town with a longer name than any in the dataset"
    np.testing.assert_allclose(
        model.predict(new)["prediction"], old.predict_on_batch(named_inputs(new))[:, 0], rtol=1e-6
    )
    with pytest.raises(ColumnError, match="'age' is missing or not finite in row 3"):
        model.predict(new.assign(age=new["age"].mask(new.index == 3)))


def test_classes_keep_the_models_order_and_another_is_never_trained_on(spark, tmp_path):
    (old := of_one_array(FRAME)).save(tmp_path / "old.keras")
    settings = {"label": "pet", "features": NUMBERS}
    run, held_out = prepared(spark, tmp_path, warm_start="old.keras", **settings)
    with pytest.raises(InputError, match=r'Set classes: the order seems to be \["dog", "cat", "bird"\]'):
        run_step(run, "train")

    # A builder with no arguments takes the file's weights, those of its Normalization layer too.
    (tmp_path / "models.py").write_text(
        "import keras\nfrom keras import layers\ndef build():\n"
        "    parts = [layers.Normalization(), layers.Dense(8, 'relu'), layers.Dense(3, 'softmax')]\n"
        "    model = keras.Sequential([keras.Input((2,)), *parts])\n"
        "    model.compile(keras.optimizers.Adam(), 'categorical_crossentropy')\n"
        "    return model\n"
    )
    settings |= {"source": "data.parquet", "warm_start": "old.keras"}
    run = opened(tmp_path, models=[{"name": "new", "build": "models.py:build", "classes": ANIMALS}], **settings)
    saved, accuracy = old.evaluate(x := held_out[NUMBERS].to_numpy("float32"), one_hot(held_out), len(x), verbose=0)
    [entry] = run_step(run, "train").result["models"]
    assert accuracy > 0.7 and [entry["start"][name] for name in ("loss", "log_loss")] == pytest.approx(
        [saved] * 2, 1e-4
    )

    run = opened(tmp_path, models=[{**STILL, "classes": ANIMALS, "warm_start": False}], **settings)
    run_step(run, "train")
    predicted = served(run).predict(held_out)
    np.testing.assert_allclose(predicted[[f"probability_{name}" for name in ANIMALS]], old(x), atol=1e-6)


def number(name, value_type="float", **copy):
    return with_copy(column_of(name, "number", value_type, fill=5.0, mean=5.0, spread=2.0), Copy("float64", **copy))


def text(name):
    return with_copy(column_of(name, "category", "text", fill=0, values=["a"], stored_as="int32"), Copy(TEXT, [1]))


def taking(**inputs):
    tensors = [keras.Input(shape, dtype=dtype, name=name) for name, (shape, dtype) in inputs.items()]
    return keras.Model(tensors, [layers.Identity()(tensor) for tensor in tensors])


PIXELS = with_copy(column_of("image", "tensor", "integer", [2, 3], 0.0, stored_as="uint8", divisor=255.0), Copy())
VECTOR = with_copy(column_of("vector", "sparse", shape=[3], fill=0.0), Copy())
STEPS = with_copy(column_of("steps", "sequence", shape=[3], fill=0.0, mean=9.0), Copy("float32", [3]))


@pytest.mark.parametrize(
    ("features", "cells", "shape", "expected"),
    [
        ([PIXELS], [[[0, 33, 255], [7, 101, 254]]], (None, 3, 1), [[[0], [33], [255]], [[7], [101], [254]]]),
        ([number("a"), VECTOR], [0.0, {"size": 3, "indices": [1], "values": [4.0]}], (4,), [0, 0, 4, 0]),
        ([STEPS], [[20.0, 30.0]], (None,), [20, 30, 0]),
        ([number("a", fills=True, missing_rows=1)], [None], (), 5),
    ],
)
def test_an_input_gets_the_sources_very_values(features, cells, shape, expected):
    raw = {f.name: f.raw(pd.Series([cell], dtype=object)) for f, cell in zip(features, cells, strict=True)}
    [own] = keras.tree.flatten(bind(taking(x=(shape, "float32")), features))
    assert own(Encoding(features, number("y")).feed(raw)).numpy().tolist() == [expected]


@pytest.mark.parametrize(
    ("inputs", "features", "message"),
    [
        ({"x": ((3,), "float32")}, [number("a"), number("b")], "features, a, b, have 2 values a row"),
        ({"x": ((2,), "float32")}, [number("a"), text("b")], "'b' holds text. In source.sql"),
        ({"a": ((1,), "float32"), "c": ((1,), "float32")}, [number("a"), number("b")], "'c' is no feature"),
        ({"a": ((1,), "int32")}, [number("a")], "'a' holds floats"),
        ({"a": ((1,), "int64")}, [number("a", "integer", rounds_integers=True)], "use kind: category"),
        ({"a": ((1,), "float32")}, [number("a", missing_rows=12)], "missing in 12 rows. Fill them in source.sql"),
        ({"x": ((3, 2), "float32")}, [PIXELS], r"'image' has shape \(2, 3\)"),
    ],
)
def test_what_would_take_a_guess_is_refused(inputs, features, message):
    with pytest.raises(ValueError, match=message):
        bind(taking(**inputs), features)


@pytest.mark.parametrize(
    ("keys", "units", "classes", "places"),
    [
        (["0", "1", "3"], 4, None, [0, 1, 3]),
        (["1", "2", "3"], 3, None, [0, 1, 2]),
        (["no", "yes"], 1, ["true", "false"], [1, 0]),
        (["a", "c"], 3, None, "Name them all in the order"),
        (["a", "b", "c"], 2, None, "give it a new last layer"),
        (["a", "b"], 2, ["a", "x"], "the class 'b', which is not in classes"),
    ],
)
def test_each_class_has_the_models_own_id(keys, units, classes, places):
    arguments = column_of("y", "class", "text", values=keys), np.zeros((8, units)), "binary_crossentropy", classes
    if isinstance(places, str):
        with pytest.raises(ValueError, match=places):
            OwnLabel.of(*arguments)
    else:
        assert OwnLabel.of(*arguments).places == places


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": [{"name": "m", "file": "gone.keras"}]}, "file: .*gone.keras does not exist"),
        ({"models": [{**STILL, "code": "gone.py"}]}, "code: .*gone.py does not exist"),
        ({"models": [{**STILL, "build": "linear"}]}, "either build or file"),
        ({"models": [{**STILL, "grid": {"units": [1]}}]}, "only learning_rate, not 'units'"),
        ({"models": [{"name": "m", "classes": ["a", "b"]}]}, "classes is for a file"),
        ({"models": [{"name": "m"}], "warm_start": "old.keras"}, "it is fed scaled values.*file: old.keras"),
    ],
)
def test_a_wrong_entry_is_told_what_to_pass(tmp_path, settings, message):
    (tmp_path / "old.keras").touch()
    with pytest.raises(InputError, match=message):
        check_builders(load_pipeline(project(tmp_path, **settings)))
