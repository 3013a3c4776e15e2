"""`trimtab scan` on datasets and models that no run of these tests made."""

import json
import shutil
import zipfile

import keras
import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from keras import layers, ops
from sklearn.linear_model import LogisticRegression

import trimtab
from support.foreign import foreign_dataset, image_file, saved
from support.made_runs import finished
from support.projects import ROOT
from support.projects import trimtab as command
from trimtab import InputError
from trimtab.dataset.format.layout import Field
from trimtab.models.locating import is_model
from trimtab.scans.any_model import scan
from trimtab.scans.entry import ModelRequest
from trimtab.store.location import Location

SHARED = ROOT.parent / "shared/data"
STORED = ROOT / "tests/stored/format-1/store/runs/stored/first"
NAN, INF = float("nan"), float("inf")
CENTRED = """
import keras

class Centred(keras.layers.Layer):
    def call(self, x):
        return x - keras.ops.mean(x, axis=0)
"""
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the public test files in ../shared are absent")


@pytest.fixture(autouse=True)
def no_tracking_uri(monkeypatch):
    """Connecting to an MLflow sets its URI for the whole process."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    yield
    mlflow.set_tracking_uri(None)


def found(result, kind="findings"):
    return [(f["column"], f["cause"], f["rows"], f["position"]) for f in result["checks"][0]["details"][kind]]


def parquet(tmp_path, **columns):
    pq.write_table(pa.table(columns), tmp_path / "data.parquet", row_group_size=2)
    return tmp_path / "data.parquet"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array(np.array([0, 1, 2, NAN, INF], np.float16)), [("x", "nan", 1, 3), ("x", "infinity", 1, 4)]),
        ([None, 1.0, None, NAN, 2.0], [("x", "nan", 1, 3), ("x", "missing_value", 2, 0)]),
        ([1, 2, 3, None, 5], [("x", "missing_value", 1, 3)]),
        ([[], [[1.0]], [[2.0], []], [[], [3.0, INF, INF]], [[INF]]], [("x", "infinity", 2, 3)]),
        ([[1], [2, 3], None, [4, None], []], [("x", "missing_value", 1, 2), ("x", "null_in_list", 1, 3)]),
        ([{"a": 1.0}, {"a": 2.0}, None, {"a": NAN}, {"a": 0.0}], [("x.a", "nan", 1, 3)]),
        (pa.array([[], None, None, [("k", NAN)], []], pa.map_(pa.string(), pa.float32())), [("x.value", "nan", 1, 3)]),
        (
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(5).reshape(5, 5, 1) * [[1], [1], [1], [1], [NAN]])[3:],
            [("x", "nan", 2, 0)],
        ),
        (
            [
                {"type": 1, "size": None, "indices": None, "values": [1.0]},
                {"type": 0, "size": 9, "indices": [4], "values": [NAN]},
            ],
            [("x", "nan", 1, 1)],
        ),
    ],
    ids=[
        "float16",
        "null floats",
        "null integer",
        "nested lists",
        "nulls in lists",
        "struct",
        "map",
        "tensor",
        "vector",
    ],
)
def test_a_finding_has_its_column_count_and_row_in_the_file(tmp_path, values, expected):
    result = trimtab.scan(parquet(tmp_path, x=values))
    assert (result["status"], result["exit_status"], found(result)) == ("rejected", 3, expected)


def test_what_cannot_poison_training_is_a_note(tmp_path):
    file = parquet(tmp_path, text=["a", None, None], big=[0, 0, 1e300], gap=[1, None, 2], bad=[0, 0, NAN])
    result = trimtab.scan(file, columns=["text", "big", "gap"], allow_nulls=True)
    assert (result["status"], found(result)) == ("passed", [])
    assert set(found(result, "notes")) == {
        ("text", "missing_value", 2, 1),
        ("big", "beyond_float32", 1, 2),
        ("gap", "missing_value", 1, 1),
    }
    assert found(trimtab.scan(file, allow_nulls=True)) == [("bad", "nan", 1, 2)]
    assert trimtab.scan(parquet(tmp_path, x=pa.array([], pa.float32())))["checks"][0]["passed"] is None


def test_petastorms_arrays_and_images_are_decoded(tmp_path):
    def arrays(shape, save=np.save):
        return [saved(np.full(shape(row), INF if row == 3 else 0, np.float32), save) for row in range(5)]

    picture = image_file(np.zeros((2, 2), np.uint8))
    fields = {
        Field("fixed", "float32", (2, 2), "ndarray"): arrays(lambda row: (2, 2)),
        Field("ragged", "float32", (None, 2), "ndarray"): arrays(lambda row: (row, 2)),
        Field("packed", "float32", (None, None), "compressed_ndarray"): arrays(lambda row: (row, row), np.savez),
        Field("photo", "uint8", (2, 2), "image", image_format="png"): [*[picture] * 3, picture[:20], picture],
    }
    folder = foreign_dataset(tmp_path, list(fields), {field.name: rows for field, rows in fields.items()}, group_rows=2)
    infinite = [(name, "infinity", 1, 3) for name in ("fixed", "ragged", "packed")]
    assert sorted(found(trimtab.scan(folder))) == sorted([*infinite, ("photo", "broken_image", 1, 3)])


def test_a_runs_datasets_are_scanned_whole_or_by_split():
    (folder,) = STORED.glob("materialize/*/dataset")
    rows = {name: trimtab.open_dataset(folder / name).num_rows for name in ("train", "validation", "test")}
    assert f"in {sum(rows.values())} rows of 5 columns" in trimtab.scan(folder)["checks"][0]["message"]
    assert f"in {rows['test']} rows of 5 columns" in trimtab.scan(folder / "test")["checks"][0]["message"]


@needs_shared
def test_the_public_files_are_rejected_where_pyarrow_reads_a_nan_or_a_null_number():
    results = {file.stem: trimtab.scan(file) for file in (SHARED / "parquet").glob("*.parquet")}
    rejected = {name for name, result in results.items() if result["status"] == "rejected"}
    assert rejected == {
        "datapage_v2.snappy",
        "float16_nonzeros_and_nans",
        "int32_with_null_pages",
        "list_columns",
        "nullable.impala",
        "single_nan",
    }
    (column,) = pq.read_table(SHARED / "parquet/int32_with_null_pages.parquet").columns
    assert found(results["int32_with_null_pages"])[0][2:] == (column.null_count, column.to_pylist().index(None))
    for folder in (SHARED / "petastorm").glob("0.*"):
        assert trimtab.scan(folder)["checks"][0]["passed"]


def test_the_command_exits_with_0_3_or_2(tmp_path):
    file = parquet(tmp_path, **{"[red]x\x1b": [1, NAN], "y": [1, 2]})
    sound, bad, absent = command("scan", file, "--column", "y", "--json"), command("scan", file), command("scan", "no")
    assert (sound.returncode, bad.returncode, absent.returncode) == (0, 3, 2)
    assert [check["passed"] for check in json.loads(sound.stdout)["checks"]] == [True]
    assert bad.stdout.startswith("scan-data FAILED: Column '[red]x\\x1b' has NaN in 1 row, first in row 1 of")
    assert absent.stderr.startswith("There is nothing at") and not absent.stdout


def scanned(path, **options):
    return scan(ModelRequest(str(path), Location.of(options.pop("store", ROOT / "absent")), **options))


def keras_file(tmp_path, middle=lambda x: x, shape=(3,), **options):
    keras.utils.set_random_seed(0)
    x = keras.Input(shape, **options)
    model = keras.Model(x, layers.Dense(2, name="last")(middle(x)))
    model.save(tmp_path / "m.keras")
    return tmp_path / "m.keras", model


def dense(x):
    return layers.Dense(4, name="first")(x)


@pytest.mark.parametrize(
    ("middle", "options", "passed", "details"),
    [
        (lambda x: layers.Dropout(0.5)(layers.BatchNormalization()(x)), {}, True, {}),
        (lambda x: layers.Embedding(3, 2)(x), {"shape": (None,)}, True, {}),
        (lambda x: layers.Conv2D(1, 17, 32)(x), {"shape": (None, None, 1)}, True, {}),
        (lambda x: ops.mean(x[:, 20:], axis=1), {"shape": (None, 1)}, True, {}),
        (lambda x: layers.StringLookup(vocabulary=["a"], output_mode="one_hot")(x), {"dtype": "string"}, True, {}),
        (lambda x: ops.reshape(x, (5, 3)), {"batch_size": 5}, True, {}),
        (lambda x: layers.Activation("exponential", name="wild")(dense(x) * 1e6), {}, False, {"layer": "wild"}),
        (lambda x: ops.sqrt(ops.square(dense(x) * 0)), {}, False, {"cause": "gradient_not_finite"}),
        (lambda x: layers.BatchNormalization()(x, training=True), {}, False, {"cause": "batch_size"}),
        (lambda x: layers.Dropout(0.5)(x, training=True), {}, False, {"cause": "random_predictions"}),
        (ops.log, {}, None, {"cause": "output_not_finite"}),
    ],
    ids=["sound", "ids", "any size", "long", "text", "fixed batch", "output", "gradient", "batch", "random", "log"],
)
def test_a_keras_file_is_run_on_made_up_rows(tmp_path, middle, options, passed, details):
    verdict = scanned(keras_file(tmp_path, middle, **options)[0])
    assert verdict.passed is passed and verdict.details.items() >= details.items(), verdict.message


def test_a_batch_size_that_was_merely_recorded_does_not_spare_the_check(tmp_path):
    model = keras.Sequential([layers.Dense(3), layers.Softmax(axis=0)])
    model(np.ones((4, 2)))
    model.save(tmp_path / "m.keras")
    assert keras.saving.load_model(tmp_path / "m.keras").inputs[0].shape == (4, 2)
    assert scanned(tmp_path / "m.keras").details["cause"] == "batch_size"


def test_a_model_is_known_by_its_content_whatever_its_files_name(tmp_path):
    file = keras_file(tmp_path)[0].rename(tmp_path / "artifact")
    assert is_model(str(file)) and scanned(file).passed


def test_real_rows_settle_what_made_up_ones_cannot(tmp_path):
    file, _ = keras_file(tmp_path, ops.log, (2,))
    pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6], "c": [1, 1, -1], "t": "x"}).to_csv(
        data := tmp_path / "d.csv", index=False
    )
    assert scanned(file, data=str(data), columns=["a", "b"]).passed
    assert scanned(file, data=str(data), columns=["a", "c"]).details.items() >= {"rows": 1, "row": 2}.items()
    with pytest.raises(InputError, match=r"takes float32 of shape \[2\]. Its columns are: a \[\], b"):
        scanned(file, data=str(data))


def test_a_lambda_layers_code_runs_only_if_it_is_trusted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file, _ = keras_file(tmp_path, layers.Lambda(lambda x: (open("ran", "w").close(), x)[1], output_shape=(3,)))
    (tmp_path / "ran").unlink(missing_ok=True)
    verdict = scanned(file)
    assert (verdict.passed, verdict.details["cause"]) == (None, "not_run") and "--trust" in verdict.message
    assert not (tmp_path / "ran").exists()
    assert scanned(file, trust=True).passed and (tmp_path / "ran").exists()


def test_without_its_custom_code_a_models_weights_are_still_scanned(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (code := tmp_path / "own_layers.py").write_text(CENTRED)
    exec(CENTRED, names := {"__name__": "elsewhere"})
    file, model = keras_file(tmp_path, names["Centred"]())
    verdict = scanned(file)
    assert verdict.passed is None and "'Centred'" in verdict.message and "--code" in verdict.message
    assert scanned(file, code=str(code)).details["cause"] == "batch_size"
    model.get_layer("last").bias.assign([0, INF])
    model.save(file)
    assert scanned(file).details["weights"] == {"last/1": 1}


@pytest.mark.parametrize("content", [b"", b"not a model", "zip", "cut"])
def test_a_file_that_is_no_model_is_bad_input(tmp_path, content):
    file, _ = keras_file(tmp_path)
    if content == "zip":
        zipfile.ZipFile(file, "w").close()
    else:
        file.write_bytes(file.read_bytes()[:-200] if content == "cut" else content)
    with pytest.raises(InputError, match="is no Keras model, or is damaged"):
        scanned(file)


@pytest.mark.parametrize("flavour", ["keras", "tensorflow", "h5", "saved model"])
def test_mlflow_models_from_elsewhere_are_scanned(tmp_path, flavour):
    _, model = keras_file(tmp_path, lambda x: layers.BatchNormalization()(x, training=flavour != "h5"))
    folder, options = str(tmp_path / "model"), {"pip_requirements": []}
    if flavour == "keras":
        mlflow.keras.save_model(model, folder, **options)
    elif flavour == "saved model":
        module = tf.Module()
        module.scale = tf.Variable([1.0, 2.0, 3.0])
        call = tf.function(lambda x: x * module.scale - tf.reduce_mean(x), input_signature=[tf.TensorSpec([None, 3])])
        mlflow.tensorflow.save_model(module, folder, saved_model_kwargs={"signatures": call}, **options)
    else:
        kept_as = {"save_format": "h5"} if flavour == "h5" else {}
        mlflow.tensorflow.save_model(model, folder, keras_model_kwargs=kept_as, **options)
    verdict = scanned(folder)
    assert verdict.details["cause"] == (None if flavour == "h5" else "batch_size"), verdict.message


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (lambda a: a * 2, None),
        (lambda a: a.where(a != 3), "output_not_finite"),
        (lambda a: a - a.mean(), "batch_size"),
        (lambda a: (a > a.mean()).map({True: "high", False: "low"}), "batch_size"),
    ],
)
def test_any_pyfunc_is_scanned_by_its_predictions(tmp_path, output, cause):
    folder, data = tmp_path / "model", str(parquet(tmp_path, a=np.arange(70.0)))
    mlflow.pyfunc.save_model(folder, python_model=lambda model_input: output(model_input["a"]), pip_requirements=[])
    assert (scanned(folder).passed, scanned(folder, data=data).details["cause"]) == (None, cause)


def test_a_scikit_learn_model_is_scanned_on_its_input_example(tmp_path):
    rows = pd.DataFrame({"a": np.arange(9.0)})
    model = LogisticRegression().fit(rows, np.where(rows.a > 4, "yes", "no"))
    options = {"pip_requirements": [], "serialization_format": "cloudpickle", "input_example": rows, "signature": False}
    mlflow.sklearn.save_model(model, str(tmp_path / "sound"), **options)
    assert scanned(tmp_path / "sound").passed
    with pytest.raises(InputError, match="--data: the model does not run on these rows"):
        scanned(tmp_path / "sound", data=str(parquet(tmp_path, b=[1.0])))
    model.coef_[:] = np.nan
    mlflow.sklearn.save_model(model, str(tmp_path / "spoilt"), **options)
    assert scanned(tmp_path / "spoilt").details["cause"] == "output_not_finite"


def test_the_command_scans_a_registered_model_in_another_process(tmp_path):
    finished(tmp_path, "line", "first", "float('inf')")
    done = command("scan", "models:/line@champion", "--store", tmp_path, "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["kind"], result["checks"][0]["name"]) == (3, "model", "scan-model")
    assert result["checks"][0]["details"]["cause"] == "output_not_finite"
    assert done.stderr == result["message"] + "\n"
    with pytest.raises(InputError, match="MLflow does not give models:/line/7"):
        scanned("models:/line/7", store=tmp_path)


def test_a_model_with_no_pyfunc_and_a_store_with_no_mlflow_are_bad_input(tmp_path):
    (tmp_path / "MLmodel").write_text("flavors: {sklearn: {}}")
    with pytest.raises(InputError, match="has the flavours sklearn"):
        scanned(tmp_path)
    with pytest.raises(InputError, match="there is no database at"):
        scanned("models:/m/1", store=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["MLmodel"]


def test_a_model_of_the_first_release_is_scanned_on_made_up_rows_and_on_its_runs(tmp_path):
    folder = shutil.copytree(next(STORED.glob("blend/*/model")), tmp_path / "model")
    before = sorted(folder.rglob("*"))
    assert scanned(folder).passed
    assert "rows of --data" in scanned(folder, data=str(next(STORED.glob("materialize/*/dataset")))).message
    with pytest.raises(InputError, match="--data: The rows lack the column 'count'"):
        scanned(folder, data=str(parquet(tmp_path, x=[1.0])))
    assert sorted(folder.rglob("*")) == before
