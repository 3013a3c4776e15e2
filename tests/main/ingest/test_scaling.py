"""What a model is fed for awkward numbers: sentinels, heavy tails, constants and 64-bit values."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.projects import materialized, project, whole
from trimtab import open_dataset
from trimtab.ingest.fitting import auto_scales, scales
from trimtab.parity.feeding.row_fingerprints import Rounding
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of

SEEDS = range(3)
NONE = np.zeros(0)
STAMP = 1709251200123456789


def correlation(one, other):
    return np.corrcoef(one, other)[0, 1]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("draw", ["normal", "uniform", "exponential", "lognormal", "poisson"])
def test_an_ordinary_column_is_standardised_and_a_trend_goes_on_straight(seed, draw):
    values = getattr(np.random.default_rng(seed), draw)(size=5000).astype(float)
    found = scales.fit(values, NONE)
    later = np.append(values, values.max() + 0.2 * np.ptp(values))
    assert found.is_plain
    np.testing.assert_allclose(found.scaling(later), (later - values.mean()) / values.std(), atol=1e-6)
    assert found.scaling(np.array([1e30]))[0] < found.scaling.knees[1] + 5


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("sentinel", "rows"), [(999_999_999, 3), (-999, 1500), (9999, 4500), (1e300, 1)])
def test_a_sentinel_leaves_the_other_values_their_room(seed, sentinel, rows):
    values = np.random.default_rng(seed).uniform(0, 100, 5000)
    values[:rows] = sentinel
    found = scales.fit(values, NONE, label=np.where(values == sentinel, 1000.0, values))
    fed = found.scaling(values)
    assert found.outliers.tolist() == [sentinel] and np.abs(fed[rows:]).max() + 1 < abs(fed[0]) < 9
    np.testing.assert_allclose(fed[rows:], (values[rows:] - values[rows:].mean()) / values[rows:].std(), atol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("zeros", [0, 4500])
def test_a_heavy_tail_keeps_its_order_and_detail_unless_the_label_follows_it_straight(seed, zeros):
    logs = np.random.default_rng(seed).normal(0, 3, 5000)
    values = np.where(np.arange(5000) < zeros, 0, np.exp(logs))
    fed = scales.fit(values, NONE, label=logs).scaling(values).astype(np.float32)
    assert np.diff(fed[np.argsort(values)]).min() >= 0 and len(np.unique(fed)) > 0.99 * len(np.unique(values))
    assert correlation(fed[zeros:], logs[zeros:]) > 0.98 and np.abs(fed).max() < 8
    assert correlation(scales.fit(values, NONE, label=3 * values + logs).scaling(values), values) > 0.999999


@pytest.fixture(scope="module")
def awkward(spark, tmp_path_factory):
    folder, random, rows = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0), 1500
    y, amount = random.integers(0, 2, rows), random.uniform(0, 100, rows)
    amount[:3] = 999_999_999
    days = np.datetime64("2026-01-01") + random.integers(0, 100, rows)
    days[:5] = np.datetime64("9999-12-31")
    columns = {
        "constant": [STAMP] * rows,
        "large": pa.array(2**60 + np.arange(rows) % 100, mask=np.arange(rows) % 499 == 0),
        "amount": amount,
        "day": days,
        "telling": pa.array(random.normal(size=rows), mask=(y == 1) & (random.random(rows) < 0.5)),
        "chance": pa.array(random.normal(size=rows), mask=random.random(rows) < 0.3),
        "flag": pa.array(np.ones(rows), mask=y == 1),
        "steps": [random.normal(500, 50, 2 + row % 3).tolist() for row in range(rows)],
        "sensors": [random.normal([1e5, 0.5], [300, 0.1], (2 + row % 2, 2)).tolist() for row in range(rows)],
        "vector": random.normal([40, 5e4], [10, 2e4], (rows, 2)).tolist(),
        "unit": random.random((rows, 2)).tolist(),
        "y": y,
    }
    features = dict.fromkeys(list(columns)[:-1]) | {"large": "number"}
    pq.write_table(pa.table(columns), folder / "d.parquet")
    made, output, _ = materialized(spark, project(folder, source="d.parquet", features=features))
    return made, output, whole(open_dataset(output / "train")), features


def test_constants_and_64_bit_values_are_exact(awkward):
    made, _, fed, _ = awkward
    constant, large = Encoding.from_json(json.loads(json.dumps(made.encoding.to_json()))).features[:2]
    assert not fed["constant"].any() and len(np.unique(fed["large"])) == 100 and 0.9 < fed["large"].std() < 1.1
    assert not constant.stored(pa.array([STAMP, STAMP + 10**15, None])).any()
    for cells in ([2**60, 2**60 + 1], [str(2**60), str(2**60 + 1)]):
        served = large.stored(large.raw(pd.Series(cells)))
        np.testing.assert_array_equal(served, np.unique(fed["large"])[:2])


def test_outliers_among_numbers_and_times_are_pointed_out(awkward):
    made, _, fed, _ = awkward
    amount, day = (text for text in made.warnings if "outliers" in text)
    assert "'amount' has outliers, such as 999999999" in amount and "'day' has outliers, such as 9999-12-31" in day
    for values in (fed["amount"], fed["day"][:, 0]):
        assert np.subtract(*np.quantile(values, [0.75, 0.25])) > 1.5 and values.max() < 6


def test_a_missing_number_stays_visible_where_it_tells_of_the_label(awkward):
    _, output, fed, _ = awkward
    raw = whole(open_dataset(output / "raw/train"))
    is_missing = {name: pd.isna(raw[name]) for name in ("telling", "chance", "flag")}
    assert np.abs(fed["telling"][is_missing["telling"]]).min() > 4
    assert not fed["chance"][is_missing["chance"]].any()
    assert np.array_equal(fed["flag"] != 0, is_missing["flag"])


def test_sequences_and_vectors_are_scaled_by_element_where_those_differ(awkward):
    _, output, fed, _ = awkward
    for values in (fed["steps"][fed["steps_mask"]], fed["sensors"][fed["sensors_mask"]], fed["vector"]):
        np.testing.assert_allclose([values.mean(axis=0), values.std(axis=0) - 1], 0, atol=1e-3)
    assert not fed["steps"][~fed["steps_mask"]].any()
    np.testing.assert_allclose(fed["unit"], whole(open_dataset(output / "raw/train"))["unit"], rtol=1e-6)


def test_a_sampled_scaling_does_not_depend_on_partitions(spark, awkward, monkeypatch):
    monkeypatch.setattr(auto_scales, "_MOST_ROWS", 300)
    _, output, _, features = awkward
    encodings = []
    for parts in (1, 5):
        source = {"path": "d.parquet", "sql": f"SELECT /*+ REPARTITION({parts}) */ * FROM source"}
        file = project(output.parent, source=source, features=features)
        encodings.append(materialized(spark, file, f"in{parts}")[0].encoding.features)
    assert encodings[0] == encodings[1]


def test_an_encoding_without_knees_stays_linear():
    stored = {"name": "x", "kind": "number", "fill": 3.5, "mean": 3.5, "spread": 0.7}
    values = np.array([1e9, -2.0, np.nan])
    expected = ((np.nan_to_num(values, nan=3.5) - 3.5) / 0.7).astype(np.float32)
    np.testing.assert_array_equal(column_of(**stored).stored(pa.array(values)), expected)


def test_frequent_outliers_beyond_a_long_tail_do_not_make_the_column_large():
    values = np.append(np.random.default_rng(0).lognormal(size=5000), [999_999] * 5000)
    assert np.sqrt(np.mean(np.square(scales.fit(values, NONE).scaling(values)))) < 6


@pytest.mark.parametrize("far", ["tail", "sentinel"])
def test_a_loader_that_holds_raw_values_as_float32_is_still_matched(far):
    random = np.random.default_rng(0)
    values = 50 + random.lognormal(0, 3, 2000) if far == "tail" else np.append(random.random(2000), 999_999_999)
    column = column_of("x", "number", **asdict(scales.fit(values, NONE).scaling))
    exact, rough = (column.stored(pa.array(values.astype(kind))).astype(np.float64) for kind in ("f8", "f4"))
    rounding = Rounding(column, [exact])
    assert bool(column.curve) == (far == "tail") and not np.array_equal(exact, rough)
    assert np.array_equal(rounding(exact), rounding(rough)) and len(np.unique(rounding(exact))) > 1000
