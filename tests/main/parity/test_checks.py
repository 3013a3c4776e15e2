import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from support.jobs import CLASSES, TrainingJob, blobs, builder
from support.projects import write_files
from support.served_models import scan_model
from trimtab import open_dataset
from trimtab.dataset import label_mix
from trimtab.metrics.gains import Scored
from trimtab.parity.comparison import compare
from trimtab.parity.reference import in_memory
from trimtab.parity.shortfalls import Sides
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.store.location import Location
from trimtab.tracking.model_folder import write_model_folder


def losses(mean, rows=10_000, spread=0.05, seed=0):
    noise = np.random.default_rng(seed).normal(0, spread, rows)
    return Scored(np.ones(rows), np.ones(rows), mean + noise - noise.mean())


@pytest.mark.parametrize(
    ("streamed", "references", "share", "verdict"),
    [
        (0.51, [0.50], 0.98, True),
        (0.53, [0.50, 0.50, 0.50], 0.94, False),
        (0.53, [0.48, 0.50, 0.52], 0.94, True),
        (0.60, [0.48, 0.50, 0.52], 0.80, False),
        (0.60, [0.30, 0.50, 0.70], 0.80, None),
        (0.50, [np.nan, 0.50], 1.0, True),
        (0.90, [1.0, 1.1], None, None),
        (0.50, [np.nan], None, None),
    ],
)
def test_parity_rejects_below_the_share_less_the_noise(streamed, references, share, verdict):
    fits = [losses(mean, seed=seed + 2) for seed, mean in enumerate(references)]
    comparison = compare(Sides(losses(1.0), [losses(streamed, seed=1)], fits), None)
    assert comparison.share == pytest.approx(share)
    assert comparison.passes(0.97) is verdict


def test_the_reference_takes_a_uniform_sample_within_its_budget(tmp_path):
    ids = np.arange(3000)
    columns = {
        "_row_id": ids,
        "x": np.repeat(ids, 4).reshape(-1, 4).astype(np.float32),
        "y": (ids % 3).astype(np.int32),
    }
    write_files(tmp_path, columns, [100, 2400, 500], 64)
    limit = in_memory.row_limit(CLASSES, max_rows=1000, max_bytes=600 * 20)
    rows = in_memory.load_rows(Location.of(tmp_path), CLASSES, limit, seed=0)
    taken = rows.features["x"][:, 0]
    assert (len(set(taken)), rows.available) == (600, 3000)
    assert np.array_equal(rows.labels, taken % 3)
    assert np.histogram(taken, 3, (0, 3000))[0] == pytest.approx([200] * 3, abs=35)


@pytest.mark.parametrize("kind", ["class", "number"])
@pytest.mark.parametrize(("shards", "evidence"), [(4, "differs between shards"), (1, "consecutive rows")])
def test_the_label_mix_shows_sorted_rows_and_not_shuffled_ones(tmp_path, kind, shards, evidence):
    label = column_of("y", kind, values=list("abcde"))
    values = np.random.default_rng(0).integers(0, 5, 2000)
    mixed, ordered = (
        label_mix.measure(open_dataset(write_files(tmp_path / name, {"y": y}, [2000], 300)), label, shards)
        for name, y in (("mixed", values), ("sorted", np.sort(values)))
    )
    assert mixed.unevenness() is None
    assert evidence in ordered.unevenness()


def served(tmp_path, hidden, encoding=CLASSES, spoil=lambda weights: weights):
    body = f"""
        x = layers.Concatenate()([ops.cast(x, "float32") for x in inputs.values()])
        x = layers.Dense(4, use_bias=False, name="first")(x)
        model = keras.Model(inputs, layers.Dense(outputs)({hidden}))
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        return model
    """
    job = TrainingJob(tmp_path, blobs(9), {"m": (builder(body), {})}, encoding)
    weights = spoil(job.network().model.get_weights())
    write_model_folder(Location.of(tmp_path / "model"), job.job.recipes[0], encoding, weights, job.code, [])
    return mlflow.pyfunc.load_model(str(tmp_path / "model"))


@pytest.mark.parametrize(
    ("hidden", "spoil", "passed", "message"),
    [
        ("x", list, True, "are finite"),
        ("x", lambda weights: [weights[0] * np.nan, *weights[1:]], False, "weight first/kernel has 16 values"),
        ("ops.log(x)", list, False, "output is not finite"),
        ("ops.sqrt(ops.square(x * 0))", list, False, "gradient of first/kernel"),
        ("x - ops.mean(x, axis=0, keepdims=True)", list, False, "between batch sizes 1 and 32"),
    ],
)
def test_the_model_scan_finds_faults(tmp_path, hidden, spoil, passed, message):
    rows = blobs(100)
    verdict = scan_model(served(tmp_path, hidden, spoil=spoil), pd.DataFrame({"x": list(rows["x"])}), rows, 32)
    assert verdict.passed is passed
    assert message in verdict.message


def test_the_served_model_takes_rows_as_pandas_gives_them(tmp_path):
    features = [
        column_of("n", "number", "integer", fill=5.0, mean=5.0, spread=2.0),
        column_of("month", "category", "integer", fill=0, values=["3", "12"], stored_as="int32"),
        column_of("city", "category", "text", fill=0, values=["Oslo"], stored_as="int32"),
        column_of("pair", "tensor", shape=[2], fill=0.0),
    ]
    label = column_of("y", "class", "boolean", values=["false", "true"], stored_as="int32")
    model = served(tmp_path, "x", Encoding(features, label))
    clean = pd.DataFrame({"n": [1, 5], "month": [12, 99], "city": ["Oslo", "new"], "pair": [[1, 2], [0, 0]]}, [7, 9])
    gappy = pd.DataFrame(
        {
            "more": 0,
            "pair": [np.array([1.0, 2.0]), None],
            "city": pd.Categorical(["Oslo", None]),
            "month": [12, np.nan],
            "n": [1, np.nan],
        },
        [7, 9],
    )
    expected = model.predict(clean)
    assert list(expected.columns) == ["prediction", "probability_false", "probability_true"]
    assert expected["prediction"].dtype == bool and list(expected.index) == [7, 9]
    pd.testing.assert_frame_equal(model.predict(gappy), expected)
    lone = pd.DataFrame({"n": [None], "month": [None], "city": [np.nan], "pair": [None]}, [9])
    pd.testing.assert_frame_equal(model.predict(lone), expected[1:], atol=1e-6)
    untidy = clean.assign(n=[" 1", "?"], month=["12 ", "NA"], city=[" Oslo", "?"])
    pd.testing.assert_frame_equal(model.predict(untidy), expected)
    assert model.predict(clean[:0]).empty
    with pytest.raises(ValueError, match="Column 'month' holds integers that floats have rounded"):
        model.predict(clean.assign(month=[10**17 + 1, None]))
    with pytest.raises(ValueError, match="Column 'n' is missing or not finite in row 1"):
        model.predict(clean.assign(n=[1, np.inf]))
    with pytest.raises(ValueError, match="Column 'n' must hold numbers"):
        model.predict(clean.assign(n="many"))
