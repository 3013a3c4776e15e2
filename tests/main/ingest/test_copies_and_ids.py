"""Copies of a row stay in one split, and integer ids are not taken for quantities."""

import numpy as np
import pandas as pd
import pytest

from support.projects import materialized, project, whole
from trimtab import open_dataset
from trimtab.dataset.format.layout import SPLITS
from trimtab.ingest import materialize


def split(spark, folder, frame, **settings):
    file = project(folder, source="d.parquet", **settings)
    frame.to_parquet(folder / "d.parquet", index=False)
    made, output, _ = materialized(spark, file)
    return made, [pd.DataFrame(whole(open_dataset(output / "raw" / name))) for name in SPLITS]


def coin_tosses(rows, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(rows, 2))).add_prefix("x").assign(y=random.integers(0, 2, rows))


@pytest.mark.parametrize(("seed", "name", "settings"), [(0, "", {}), (1, "tag", {"exclude": ["tag"]}), (2, "id", {})])
def test_copies_do_not_straddle_splits_also_where_an_id_tells_them_apart(spark, tmp_path, seed, name, settings):
    frame = pd.concat([coin_tosses(300, seed)] * 8, ignore_index=True)
    made, parts = split(spark, tmp_path, frame.assign(**{name: frame.index} if name else {}), seed=seed, **settings)
    assert sum(part["x0"].nunique() for part in parts) == 300 and sum(map(len, parts)) == 2400
    for part in parts[1:]:
        assert 120 < len(part) < 360 and part["_group"].nunique() == part["x0"].nunique()
    assert "2,100 of the 2,400 rows repeat" in made.warnings[-1]


def test_a_frequent_row_splits_in_proportion_and_rows_without_a_copy_stay(spark, tmp_path, monkeypatch):
    unique = coin_tosses(1500)
    frame = pd.concat([unique, unique[:100], *[unique[-1:]] * 1000])
    _, parts = split(spark, tmp_path / "together", frame)
    monkeypatch.setattr(materialize, "with_copies_together", lambda rows, *_: rows)
    _, alone = split(spark, tmp_path / "alone", unique)
    frequent = unique["x0"].iloc[-1]
    for part, before, share in zip(parts, alone, (0.8, 0.1, 0.1), strict=True):
        assert abs((part["x0"] == frequent).sum() / 1000 - share) < 0.04
        assert set(part["x0"]) - {frequent} == set(before["x0"]) - {frequent}


@pytest.mark.parametrize("noise", [0, 2])
def test_rows_of_a_few_discrete_features_are_no_copies(spark, tmp_path, noise):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.integers(0, 20, 6000), "b": random.integers(0, 7, 6000)})
    made, (train, _, test) = split(spark, tmp_path, frame.assign(y=frame["a"] + random.normal(0, noise, 6000) > 9))
    assert len(train.groupby(["a", "b"])) == 140 and len(test.groupby(["a", "b"])) > 125
    assert "only 140 different combinations" in made.warnings[0] and "_group" not in test


def test_ids_are_left_out_codes_become_categories_and_quantities_stay(spark, tmp_path):
    random = np.random.default_rng(0)
    codes = {name: random.integers(10_000, 10_030, 400) for name in ("user_id", "storeID", "ZIP Code", "store")}
    quantities = {name: random.integers(0, 50, 400) for name in ("paid", "week_number", "num_users", "customers")}
    quantities |= {"price": random.permutation(10**6)[:400], "day": range(400), "position": range(400)}
    ids = {"id": range(400), "order_number": 7 * np.arange(400) + 10**12}
    frame = pd.DataFrame({**ids, **codes, **quantities, "y": random.integers(0, 2, 400)})
    made, _ = split(spark, tmp_path / "inferred", frame)
    kinds = {feature.name: feature.kind for feature in made.encoding.features}
    assert kinds == dict.fromkeys(codes, "category") | dict.fromkeys(quantities, "number")
    assert [text.split("'")[1] for text in made.warnings] == [*ids, *codes, "position"]

    made, _ = split(spark, tmp_path / "listed", frame, features={"id": None, "user_id": "number"})
    assert [feature.kind for feature in made.encoding.features] == ["number", "number"]
    assert len(made.warnings) == 1 and "'id' looks like an id, but is fed as a number" in made.warnings[0]
