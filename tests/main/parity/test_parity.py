"""Parity on runs, loaders and models that have nothing wrong with them, and on ones that it cannot use."""

import subprocess
import sys

import keras
import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from in_process import context_for
from support.parity_runs import judged, judged_alone, judged_loader, prepared, raw_rows, trained
from support.projects import project, whole
from trimtab import InputError, check_parity
from trimtab.parity.feeding.row_fingerprints import Printer
from trimtab.parity.fits import Fits
from trimtab.parity.reference import in_memory
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.sparse import SparseRows


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(prepared(tmp_path_factory.mktemp("parity")))


@pytest.fixture(scope="module")
def fits():
    return {}


@pytest.fixture
def one_reference(fits, monkeypatch):
    """Each test would fit the same references again."""
    sound = Fits.fit

    def fit(trial, network, rows, title, *pace):
        if title not in fits or "in-memory" not in title:
            fits[title] = sound(trial, network, rows, title, *pace), network.model.get_weights()
        network.model.set_weights(fits[title][1])
        return fits[title][0]

    monkeypatch.setattr(Fits, "fit", fit)


def test_a_pass_takes_one_fit_and_has_curves_like_the_streamed_ones(run, one_reference):
    verdict, [model] = judged(run), run.current("train").result["models"]
    assert (verdict.passed, verdict.details["cause"], verdict.details["experiments"]) == (True, None, [])
    curves = verdict.details["curves"]
    [curve] = curves["in_memory"]
    assert (curves["score"], curves["model"], curves["constant"]) == ("log_loss", "m", pytest.approx(np.log(3), 0.01))
    for ours, theirs in zip(curve, model["history"], strict=True):
        assert ours["epoch"] == theirs["epoch"]
        assert ours["validation"] == pytest.approx({key: theirs["validation"][key] for key in ours["validation"]}, 0.1)


def test_above_the_memory_budget_the_reference_still_gets_every_row_and_step(run, monkeypatch):
    sound, fed = in_memory.Rows.for_keras, []
    monkeypatch.setattr(in_memory.Rows, "for_keras", lambda rows, *a, **k: fed.append(rows.ids) or sound(rows, *a, **k))
    verdict = judged(run, max_rows=1500)
    assert verdict.passed and "all 4,003 training rows, held in memory in 3 random parts" in verdict.message
    assert sorted(map(len, fed[:3])) == [1059, 1472, 1472]
    assert np.array_equal(np.sort(np.concatenate(fed[:3])), np.arange(4003))


def test_beyond_the_rows_that_are_fitted_whole_both_sides_train_on_the_sample(run):
    verdict = judged(run, max_rows=1000, max_fit_rows=2000)
    on_all_rows = run.current("train").result["models"][0]["validation"]["log_loss"]
    assert verdict.passed and "a uniform sample of 1,000 of the 4,003 training rows" in verdict.message
    assert verdict.details["streamed_loss"] > 1.1 * on_all_rows and verdict.details["share"] < 1.1


def test_where_there_is_nothing_to_learn_the_verdict_is_inconclusive(tmp_path):
    verdict = judged(trained(prepared(tmp_path, rows=500, signal=0, train={"epochs": 2})))
    assert verdict.passed is None and "does not measurably beat a constant" in verdict.message
    assert verdict.details["test_rows"] == 500


def test_the_command_loads_no_tensorflow():
    code = "import sys, trimtab.runners.parity; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


LOADERS = {
    "dicts": "def load(anything, epoch): return trimtab.open_dataset(anything).batches(100, epoch=epoch)",
    "tf.data": "def load(dataset, label, batch_size): return dataset.to_tf(batch_size, label=label)",
    "an endless one array, one-hot": """
def load(*, files, rows):
    data = trimtab.open_dataset(Path(files[0]).parent)
    for epoch in range(10**9):
        for b in data.batches(50, epoch=epoch):
            yield np.column_stack([b["age"], b["x"]]).astype(float), np.eye(3)[b["y"]], np.ones(len(b["y"]))
""",
    "a PyDataset that shuffles in place": """
import keras
class load(keras.utils.PyDataset):
    def __init__(self, path: Path):
        super().__init__()
        rows = next(trimtab.open_dataset(path.parent / "train").batches(9999))
        self.columns = [np.array(rows[name]) for name in ("x", "age", "y")]
    def __len__(self): return 63
    def __getitem__(self, i):
        x, age, y = (values[64 * i : 64 * (i + 1)] for values in self.columns)
        return [x, age], y
    def on_epoch_end(self):
        order = np.random.default_rng(0).permutation(4003)
        for values in self.columns:
            values[:] = values[order]
""",
    "single named tuples": """
import collections
def load(url):
    b = next(trimtab.open_dataset(url).batches(9999))
    return map(collections.namedtuple("Row", "x age y"), b["x"], b["age"], b["y"])
""",
    "the whole source, raw, as float32": """
import pandas as pd
from support import parity_runs
def load():
    rows = pd.concat(pd.DataFrame({k: list(v) for k, v in parity_runs.raw_rows(n, seed).items()})
                     for seed, n in enumerate([4003, 1000, 500])).astype({"age": "float32"})
    rows = rows.sample(frac=1, random_state=0)
    return (rows[start : start + 500] for start in range(0, len(rows), 500))
""",
}


@pytest.mark.parametrize("form", LOADERS)
def test_a_sound_loader_passes_in_any_form(run, one_reference, tmp_path, form):
    verdict = judged_loader(run, tmp_path, LOADERS[form])
    assert verdict.passed and verdict.details["share"] == pytest.approx(1, abs=0.03), verdict.message
    assert ("left out of training" in verdict.message) == ("source" in form)


FRAME = """
import pandas as pd
def frame(uri):
    rows = next(trimtab.open_dataset(uri).batches(9999, ["_row_id", "x", "age", "y"]))
    return pd.DataFrame(np.column_stack(list(rows.values())), columns=["_row_id", *"abcd", "age", "y"])
def records(uri):
    rows = next(trimtab.open_dataset(uri).batches(9999))
    return [{"x": x, "age": age, "y": y} for x, age, y in zip(rows["x"], rows["age"], rows["y"])]
"""
STYLES = {
    "all but the label": "def load(uri): yield frame(uri).drop(columns='y').values, frame(uri).y",
    "a generator function": "def load(dataset): return lambda: dataset.batches(64)",
    "a list of dicts": "def load(uri): yield records(uri)",
    "rows of pandas": "def load(uri): return (row for _, row in pd.DataFrame(records(uri)).iterrows())",
    "single one-hot rows": "def load(uri): return ((row[1:6], np.eye(3)[int(row[6])]) for row in frame(uri).values)",
    "as many rows in the last list as features": """
def load(uri):
    return ((list(part[:, 1:6]), part[:, 6]) for part in np.split(frame(uri).values, [4001]))
""",
    "a class with a length": """
class load:
    def __init__(self, uri): self.rows = frame(uri).values
    def __len__(self): return 5
    def __getitem__(self, i): return self.rows[999 * i :][:999, 1:6], self.rows[999 * i :][:999, 6]
""",
}


@pytest.mark.parametrize("style", STYLES)
def test_the_rows_of_a_sound_loader_are_recognised_in_any_style(run, tmp_path, monkeypatch, style):
    monkeypatch.setattr(Fits, "new_network", lambda *_: sys.exit("training starts"))
    with pytest.raises(SystemExit, match="training starts"):
        pytest.fail(judged_loader(run, tmp_path, FRAME + STYLES[style]).message)


@pytest.mark.parametrize(
    ("change", "cause", "evidence"),
    [
        ("y=np.roll(rows.y, 1)", "shifted_labels", "the one 1 row before it"),
        ("y=rows.y.map({'a': 2, 'b': 0, 'c': 1})", "altered_rows", "Number the classes in sorted order"),
        ("x=list(np.stack(rows.x).astype('float16'))", "changed_type", "'x' cast to float16"),
    ],
)
def test_a_fault_is_named_also_in_a_loader_of_the_whole_source(run, tmp_path, change, cause, evidence):
    source = LOADERS["the whole source, raw, as float32"].replace(
        "rows.sample(frac=1, random_state=0)", f"rows.assign({change})"
    )
    verdict = judged_loader(run, tmp_path, source)
    assert verdict.details["cause"] == cause and evidence in verdict.message, verdict.message


def test_a_loader_that_is_used_up_after_one_pass_is_rejected(run, tmp_path):
    source = "made = {}\ndef load(dataset): return made.setdefault(0, dataset.batches(64))"
    verdict = judged_loader(run, tmp_path, source)
    assert verdict.details["cause"] == "lost_rows" and "epoch 1 was not. 4,003 of the 4,003" in verdict.message


def test_a_long_loader_that_is_used_up_is_rejected(run, tmp_path):
    source = """
made = {}
def load(dataset):
    five = [batch for epoch in range(5) for batch in dataset.batches(64, epoch=epoch)]
    return made.setdefault(0, iter(five))
"""
    verdict = judged_loader(run, tmp_path, source)
    assert verdict.details["cause"] == "lost_rows" and "is used up in epoch 1" in verdict.message


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def load(uri, bach_size): pass", "parameter 'bach_size'.*Did you mean 'batch_size'"),
        ("def load(uri):\n    yield 1 / 0", "loader.py:load failed at line 4: ZeroDivisionError"),
        ("def load(uri): return np.zeros((9, 5)), np.zeros(9)", "returned a tuple. It must yield batches"),
        ("def load(uri): yield np.zeros(9)", r"yields a ndarray. A batch is \(x, y\)"),
        ("def load(uri): yield {'x': np.zeros((9, 4))}, np.zeros(9)", "lacks 'age'"),
        ("def load(uri): yield np.zeros((9, 7)), np.zeros(9)", r"shape \(9, 7\).* have 5 values"),
        ("def load(uri): yield np.zeros((9, 5)), np.zeros(8)", "8 labels and 9 rows"),
    ],
)
def test_a_loader_that_cannot_be_used_is_told_what_is_expected(run, tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        judged_loader(run, tmp_path, source)


def test_prints_of_sparse_and_scaled_values_follow_the_values_alone():
    features = [
        column_of("s", "sparse", shape=[9]),
        column_of("p", "tensor", shape=[2], stored_as="uint8", divisor=255),
    ]
    printer, pixels = Printer(Encoding(features, column_of("y", "number"))), np.arange(256.0).reshape(-1, 2)
    entries = SparseRows.of_counts(np.arange(128) % 2, np.arange(64) % 9, np.arange(1.0, 65), 9)
    rows = in_memory.Rows({"s": entries, "p": np.float32(pixels) / 255}, np.zeros((128, 1)), 128)
    order, prints = np.random.default_rng(0).permutation(128), printer(rows).rows
    assert len(set(prints)) == 128 and np.array_equal(printer(rows.take(order)).rows, prints[order])
    rows.features["p"] = np.float32(pixels) * np.float32(1 / 255)
    assert np.array_equal(printer(rows).rows, prints)
    entries.indices[0] += 1
    assert np.flatnonzero(printer(rows).rows != prints).tolist() == [1]


def linear_file(run, folder, raw, labels=None):
    """A Keras model of one array, with the weights of a logistic regression on raw or encoded rows."""
    rows = raw_rows(4003) if raw else whole(context_for(run).split("train"))
    fitted = LogisticRegression(max_iter=999).fit(np.column_stack([rows["x"], rows["age"]]), labels or rows["y"])
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, "softmax" if raw else None)])
    model.set_weights([fitted.coef_.T, fitted.intercept_])
    model.save(folder / "model.keras")
    return str(folder / "model.keras")


@pytest.mark.parametrize("raw", [False, True])
def test_a_keras_file_is_fed_the_rows_that_it_was_trained_on(run, one_reference, tmp_path, raw):
    verdict = judged_alone(run, model=linear_file(run, tmp_path, raw))
    assert verdict.passed and verdict.details["share"] == pytest.approx(1, abs=0.05)
    assert not raw or "given raw rows" in verdict.message


@keras.saving.register_keras_serializable()
class Subclassed(keras.Model):
    def build(self, shape):
        self.kernel, self.bias = self.add_weight((5, 3)), self.add_weight((3,))

    def call(self, x):
        return {"y": x @ self.kernel + self.bias}


def test_a_subclassed_model_of_one_array_and_a_named_output_is_scored(run, one_reference, tmp_path):
    model, file = Subclassed(), linear_file(run, tmp_path, raw=False)
    model(np.zeros((2, 5), np.float32))
    model.set_weights(keras.saving.load_model(file).get_weights())
    model.save(file)
    assert judged_alone(run, model=file).details["share"] == pytest.approx(1, abs=0.05)


def test_a_scikit_learn_model_gets_only_the_columns_that_it_was_fitted_on(run, one_reference, tmp_path):
    train, rows = (pd.DataFrame({"age": raw["age"], "y": raw["y"]}) for raw in (raw_rows(4003), raw_rows(1000, 1)))
    model = LogisticRegression().fit(train[["age"]], train.y)
    mlflow.sklearn.save_model(model, str(tmp_path / "model"), pip_requirements=[], serialization_format="cloudpickle")
    verdict = judged_alone(run, model=str(tmp_path / "model"))
    assert verdict.details["streamed_loss"] == pytest.approx(log_loss(rows.y, model.predict_proba(rows[["age"]])), 1e-3)


def test_a_model_that_learnt_nothing_is_rejected(run, one_reference, tmp_path):
    verdict = judged_alone(run, model=linear_file(run, tmp_path, False, [0, 1, 2] * 1334 + [0]))
    assert verdict.passed is False and verdict.details["share"] < 0.1 and "--loader" in verdict.message


def test_our_own_model_scores_as_in_its_run(run, one_reference):
    folder = context_for(run).folder("blend") / "model"
    verdict, [model] = judged_alone(run, model=folder.uri), run.current("train").result["models"]
    assert verdict.passed and verdict.details["streamed_loss"] == pytest.approx(model["validation"]["log_loss"], 1e-4)


def test_a_pyfunc_that_gives_only_classes_is_scored_by_its_errors(run, one_reference, tmp_path):
    def predict(model_input):
        return pd.Series(np.array(["a", "b", "c"])[np.stack(model_input["x"])[:, :3].argmax(axis=1)])

    mlflow.pyfunc.save_model(tmp_path / "model", python_model=predict, pip_requirements=[])
    verdict, rows = judged_alone(run, model=str(tmp_path / "model")), raw_rows(1000, 1)
    assert verdict.passed and "scored by their errors" in verdict.message
    assert verdict.details["streamed_loss"] == pytest.approx((predict(rows) != rows["y"]).mean())


@pytest.mark.parametrize("flavour", ["keras", "sklearn"])
def test_a_model_of_another_flavour_is_scored_by_its_probabilities(run, one_reference, tmp_path, flavour):
    if flavour == "keras":
        model = keras.saving.load_model(linear_file(run, tmp_path, raw=False))
    else:
        rows = raw_rows(4003)
        model = LogisticRegression(max_iter=999).fit(np.column_stack([rows["x"], rows["age"]]), rows["y"])
    signature = mlflow.models.infer_signature(np.zeros((2, 5), np.float64))
    options = {"serialization_format": "cloudpickle", "signature": signature} if flavour == "sklearn" else {}
    getattr(mlflow, flavour).save_model(model, str(tmp_path / "model"), pip_requirements=[], **options)
    verdict = judged_alone(run, model=str(tmp_path / "model"))
    assert verdict.passed and verdict.details["share"] == pytest.approx(1, abs=0.05)
    assert "errors" not in verdict.message


def test_a_lambda_layer_runs_only_when_trusted(run, one_reference, tmp_path):
    linear = keras.saving.load_model(file := linear_file(run, tmp_path, raw=False))
    same = keras.layers.Lambda(lambda x: x + 0.0, output_shape=(3,))
    keras.Sequential([keras.Input((5,)), linear, same]).save(file)
    with pytest.raises(InputError, match=r"does not load.*--trust"):
        judged_alone(run, model=file)
    assert judged_alone(run, model=file, trust=True).passed


def test_a_model_that_does_not_fit_or_load_is_an_input_error(run, tmp_path):
    keras.Sequential([keras.Input((7,)), keras.layers.Dense(3)]).save(file := tmp_path / "model.keras")
    with pytest.raises(InputError, match=r"has shape \(7,\).*The features are: x \(4,\), age \(1,\)"):
        judged_alone(run, model=str(file))
    file.write_bytes(b"no model")
    with pytest.raises(InputError, match="does not load"):
        judged_alone(run, model=str(file))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either --model"),
        ({"model": "absent.keras"}, "does not exist"),
        ({"loader": "loader.py"}, "names no function"),
        ({"loader": "absent.py:load"}, "neither in the working folder nor beside"),
        ({"loader": "loader.py:lod"}, "Did you mean 'load'"),
        ({"loader": "loader.py:load", "against": "mpl"}, "Did you mean 'mlp'"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_starts(tmp_path, arguments, message):
    (tmp_path / "loader.py").write_text("def load(): pass")
    with pytest.raises(InputError, match=message):
        check_parity(project(tmp_path), **arguments)
    assert not (tmp_path / ".trimtab").exists()
