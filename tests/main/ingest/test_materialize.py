import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.projects import AS_OF, materialized, project, table, whole
from trimtab import InputError, open_dataset
from trimtab.dataset.format.layout import SPLITS
from trimtab.ingest import writing
from trimtab.ingest.fitting.statistics import most_frequent
from trimtab.ingest.materialize import materialize
from trimtab.scans.data import scan_splits
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location
from trimtab.store.query import Kept


def scan(made, folder):
    return scan_splits({name: open_dataset(folder / name) for name in SPLITS}, made.encoding, made.first_bad_rows)


def test_encoding_is_fitted_on_training_rows_and_missing_values_are_counted(spark, tmp_path):
    frame = table(1000).assign(tag=lambda f: "t" + f["id"].astype(str), size=1.0)
    frame.loc[:9, "y"], frame.loc[10:29, "x"], frame.loc[30:34, "colour"], frame.loc[40:42, "size"] = (
        None,
        None,
        None,
        None,
    )
    features = {"id": {"scale": "none"}, "x": None, "colour": None, "tag": None, "size": {"missing": "drop"}}
    made, folder, said = materialized(spark, project(tmp_path, frame, features=features))

    assert (made.dropped, made.filled) == ({"y": 10, "size": 3}, {"x": 20, "colour": 5})
    splits = {name: whole(open_dataset(folder / name)) for name in SPLITS}
    assert made.rows == {"source": 1000, "dropped": 13, **{name: len(rows["id"]) for name, rows in splits.items()}}
    assert sorted(np.concatenate([rows["id"] for rows in splits.values()])) == sorted({*range(10, 1000)} - {40, 41, 42})
    train, test = (frame.loc[splits[name]["id"].astype(int)] for name in ("train", "test"))
    expected = ((test["x"] - train["x"].mean()) / train["x"].std(ddof=0)).fillna(0)
    np.testing.assert_allclose(splits["test"]["x"], expected, atol=1e-6)
    assert splits["train"]["tag"].min() == 1
    assert not splits["test"]["tag"].any()
    assert np.array_equal(splits["train"]["colour"] == 0, train["colour"].isna())
    assert np.array_equal(splits["train"]["y"], train["y"] == "yes")
    assert any("'tag'" in line and "exclude" in line for line in said)
    raw = whole(open_dataset(folder / "raw" / "test"))
    assert np.array_equal(raw["_row_id"], splits["test"]["_row_id"])
    np.testing.assert_array_equal(raw["x"], test["x"])


def test_identical_rows_split_in_proportion_and_partitioning_changes_nothing(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "FILE_BYTES", 30_000)
    frame = pd.DataFrame({"x": np.arange(5000) % 20, "y": np.arange(5000) % 2})
    made, one, _ = materialized(spark, project(tmp_path / "one", frame))
    source = {"path": "data.csv", "sql": "SELECT /*+ REPARTITION(7) */ * FROM source"}
    _, seven, _ = materialized(spark, project(tmp_path / "seven", frame[::-1], source=source))
    assert 430 < made.rows["test"] < 570 and 430 < made.rows["validation"] < 570
    files = sorted(file.name for file in (one / "train").glob("*.parquet"))
    assert len(files) > 1
    assert all((one / "train" / name).read_bytes() == (seven / "train" / name).read_bytes() for name in files)
    assert len(set(whole(open_dataset(one / "train"))["_row_id"])) == made.rows["train"]


def test_each_task_drops_a_categorys_rare_values_before_one_ranks_them(spark, capsys):
    """Column -1 has the tasks' summaries, which all stay."""
    counts = spark.range(6000).selectExpr("int(id % 3 - 1) AS column", "string(id) AS key", "id AS rows")
    found = most_frequent(counts, [1500, 2])
    expected = [*range(0, 6000, 3), *range(1501, 6000, 3), 5996, 5999]
    assert sorted(row.rows for row in found.collect()) == sorted(expected)
    found.explain()
    assert "row_number(), 1500, Partial" in capsys.readouterr().out


@pytest.mark.parametrize("shuffle", [True, False])
def test_rows_are_shuffled_globally_or_keep_the_order_of_the_files(spark, tmp_path, monkeypatch, shuffle):
    monkeypatch.setattr(writing, "FILE_BYTES", 10_000)
    frame = table(2000)
    frame[:300].to_csv(tmp_path / "a.csv", index=False)
    frame[300:].to_csv(tmp_path / "b.csv", index=False)
    settings = {"source": "*.csv", "features": {"id": {"scale": "none"}}, "materialize": {"shuffle": shuffle}}
    _, folder, _ = materialized(spark, project(tmp_path, **settings))
    ids = whole(open_dataset(folder / "train"))["id"]
    if shuffle:
        assert abs(np.corrcoef(ids, np.arange(len(ids)))[0, 1]) < 0.1
    else:
        assert (np.diff(ids) > 0).all()


def test_sql_joins_views_of_other_formats_and_binds_parameters(spark, tmp_path):
    folder = tmp_path / "odd [1] folder"
    frame = table(300).rename(columns={"x": "x.value (€)"})
    hostile = "red' OR '1'='1"
    sql = "SELECT s.*, c.warm FROM source s JOIN colours c USING (colour) WHERE id < :most AND colour != :not_this"
    source = {
        "path": "data.jsonl",
        "views": {"colours": "../c.json"},
        "sql": sql,
        "params": {"most": 200, "not_this": hostile},
    }
    file = project(folder, source=source, exclude=["id"])
    frame.to_json(folder / "data.jsonl", orient="records", lines=True)
    (tmp_path / "c.json").write_text(
        json.dumps([{"colour": c, "warm": c == "red"} for c in set(frame.colour)], indent=1)
    )
    made, output, _ = materialized(spark, file)
    assert made.rows["source"] == 200
    kinds = {feature.name: feature.kind for feature in made.encoding.features}
    assert kinds == {"colour": "category", "count": "number", "x.value (€)": "number", "warm": "category"}
    assert set(open_dataset(output / "train").columns) == {*kinds, "y", "_row_id"}
    assert scan(made, output).passed


def test_tensors_stay_8_bit_on_disk_and_are_fed_scaled(spark, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (200, 2, 3))
    columns = {
        "id": np.arange(200),
        "nested": pixels.tolist(),
        "flat": [None, *pixels.reshape(200, 6).tolist()[1:]],
        "blob": [row.astype(np.uint8).tobytes() for row in pixels],
        "y": (pixels[:, 0] * 1000.0).tolist(),
    }
    features = {
        "id": {"scale": "none"},
        "nested": "tensor",
        "flat": {"shape": [3, 2], "scale": "none"},
        "blob": {"shape": [2, 3]},
    }
    file = project(tmp_path, source="d.parquet", task="regression", features=features)
    pq.write_table(pa.table(columns), tmp_path / "d.parquet")
    made, folder, _ = materialized(spark, file)
    rows = whole(open_dataset(folder / "train"))
    ids = rows["id"].astype(int)
    fed = {column.name: column.fed(rows[column.name]) for column in made.encoding.columns}
    assert rows["nested"].dtype == np.uint8 and made.filled == {"flat": 1}
    np.testing.assert_allclose(fed["nested"], pixels[ids] / 255, rtol=1e-6)
    np.testing.assert_array_equal(fed["blob"], fed["nested"])
    np.testing.assert_array_equal(fed["flat"], (pixels[ids] * (ids > 0)[:, None, None]).reshape(-1, 3, 2))
    np.testing.assert_allclose(made.encoding.label.own_units(fed["y"]), pixels[ids, 0] * 1000, atol=0.1)


def test_the_scan_names_column_and_row_in_the_dataset_and_in_the_source(spark, tmp_path):
    frame = table(400).assign(vector=[[1.0, 2.0]] * 400)
    frame.loc[123, "x"], frame.at[45, "vector"], frame.loc[399, "colour"] = np.inf, [1.0, np.nan], None
    file = project(tmp_path, source="d.parquet", features={"x": None, "vector": None, "colour": {"missing": "fail"}})
    frame.to_parquet(tmp_path / "d.parquet", row_group_size=50)
    made, folder, _ = materialized(spark, file)
    verdict = scan(made, folder)
    findings = {finding["column"]: finding for finding in verdict.details["findings"]}
    assert verdict.passed is False
    assert {name: (f["fault"], f["rows"]) for name, f in findings.items()} == {
        "x": ("infinity", 1),
        "vector": ("NaN", 1),
        "colour": ("a missing value", 1),
    }
    assert pq.read_table(findings["x"]["file"])["x"][findings["x"]["position"]].as_py() == np.inf
    for row in (123, 45, 399):
        assert f"row {row} of {tmp_path / 'd.parquet'}" in verdict.message


def test_csv_with_na_semicolons_and_line_breaks_keeps_its_numbers(spark, tmp_path):
    frame = table(200)
    frame.loc[3, "x"], frame.loc[4, "colour"], frame.loc[5, "x"] = None, 'two\n"lines"', -np.inf
    file = project(tmp_path, exclude=["id"])
    frame.to_csv(tmp_path / "data.csv", sep=";", na_rep="NA", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    made, _, _ = materialized(spark, file)
    assert (made.rows["source"], made.filled) == (200, {"x": 1})
    assert [feature.kind for feature in made.encoding.features] == ["number", "number", "category"]
    assert made.first_bad_rows == {"x": (str(tmp_path / "data.csv"), 5)}


def test_a_csv_with_pandas_index_and_another_encoding_reads_once_that_is_named(spark, tmp_path):
    frame = table(200).drop(columns="id").replace({"yes": "sí", "red": "€"})
    project(tmp_path)
    frame.to_csv(tmp_path / "data.csv", encoding="windows-1252")
    made, _, said = materialized(
        spark, project(tmp_path, source={"path": "data.csv", "options": {"encoding": "windows-1252"}})
    )
    assert [feature.name for feature in made.encoding.features] == ["x", "count", "colour"]
    assert made.encoding.label.values == ["no", "sí"] and "€" in made.encoding.features[2].values
    assert "'_c0' is an unnamed index" in said[0]


def test_csv_files_with_columns_in_another_order_are_refused(spark, tmp_path):
    table(50).to_csv(tmp_path / "a.csv", index=False)
    table(50).iloc[:, ::-1].to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(InputError, match=r"b\.csv has another header than a\.csv"):
        materialized(spark, project(tmp_path, source="*.csv"))


def test_parquet_files_pool_their_columns_and_a_window_cuts_pandas_times(spark, tmp_path):
    frame = table(400).assign(at=pd.date_range(end="2026-03-02", periods=400, freq="h", tz="UTC", unit="ns"))
    frame[:200].drop(columns="x").to_parquet(tmp_path / "a.parquet", index=False)
    frame[200:].to_parquet(tmp_path / "b.parquet", index=False)
    source = {"path": "*.parquet", "window": "10d", "sql": "SELECT * FROM source WHERE at >= :start AND at < :end"}
    made, _, _ = materialized(spark, project(tmp_path, source=source, exclude=["at"]))
    assert (made.rows["source"], made.filled) == (240, {"x": 65})


def with_cell(name, value):
    frame = table(100).astype({name: object})
    frame.loc[:7, name] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (table(100), {"label": "yy"}, "label: the source has no column 'yy'. Did you mean 'y'?"),
        (table(100), {"features": ["color"]}, "features: the source has no column 'color'. Did you mean 'colour'?"),
        (table(100), {"exclude": ["idd"]}, "exclude: the source has no column 'idd'. Did you mean 'id'?"),
        (table(100), {"source": {"path": "data.csv", "sql": "SELECT color FROM source"}}, "source.sql: .*`colour`"),
        (table(0), {}, "source: it has no rows. Check source.path"),
        (table(100).assign(y="yes"), {}, "label: 'y' has only one class in the training rows, 'yes'"),
        (table(100).assign(y=None), {}, "all 100 rows were dropped, most for a missing 'y'"),
        (table(100), {"task": "regression", "label": "colour"}, "Column 'colour' must hold numbers"),
        (table(300), {"label": "x"}, "'x' has 300 different values. To predict a quantity, use task: regression"),
        (table(100).assign(x="1 23,4,5"), {}, "Column 'x' looks like numbers, but holds text such as '1 23,4,5'"),
        (with_cell("x", "twelve"), {}, "Column 'x' looks like numbers, but holds text such as 'twelve'"),
    ],
)
def test_bad_data_gives_the_place_and_the_way_out(spark, tmp_path, frame, settings, message):
    with pytest.raises(InputError, match=message):
        materialized(spark, project(tmp_path, frame, **settings))


def test_a_malformed_row_is_never_passed_over(spark, tmp_path):
    file = project(tmp_path, table(100), features=["x"])
    with (tmp_path / "data.csv").open("a") as data:
        data.write("7,1.5,2,red,yes,surplus\n")
    with pytest.raises(InputError, match=r"data\.csv.*surplus"):
        materialized(spark, file)


def test_more_raw_columns_reach_only_the_held_out_rows_and_change_nothing_else(spark, tmp_path):
    sql = "SELECT *, array(id, NULL) AS pair, struct(id) AS nested FROM source"
    file = project(tmp_path, table(200), source={"path": "data.csv", "sql": sql}, features=["x"])
    plain, before, _ = materialized(spark, file)
    after = Location.of(tmp_path / "more")
    names = ["ID", "colour", "pair", "x", "nested", "absent"]
    encoding, more = materialize(spark, load_pipeline(file), AS_OF, after, after / "raw", print, None, Kept(names))
    assert list(more["raw_query"]["derived"]) == ["pair"]
    assert {**more, "encoding": encoding, "raw_query": plain.raw_query} == vars(plain)
    for part in before.glob("*/*.parquet"):
        assert part.read_bytes() == (after / str(part.relative_to(before))).read_bytes()
    raw = whole(open_dataset(after / "raw/test"))
    assert list(raw) == ["_row_id", "x", "y", "ID", "colour", "pair"]
    assert raw["colour"].tolist() == table(200)["colour"][raw["ID"]].tolist()
    np.testing.assert_array_equal(raw["pair"][:, 0], raw["ID"])
