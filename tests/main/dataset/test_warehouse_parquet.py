"""Parquet as other programs write it. tests/slow/test_parquet_against_spark.py draws many more such folders."""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.projects import AS_OF, project, table_in, whole
from trimtab import InputError, open_dataset, shard_dataset
from trimtab.ingest.sources.reading import read_rows
from trimtab.scans.any_dataset import scan_location
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location

FAR = datetime(9999, 12, 31, tzinfo=UTC)


def written(folder, files, **options):
    for name, columns in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / name, **options)
    return folder


def columns_in(*uris):
    return table_in(*uris).to_pydict()


def source_columns(spark, folder, source, said=None):
    pipeline = load_pipeline(project(folder, source=source, materialize={"shuffle": False}))
    return read_rows(spark, pipeline, AS_OF, print if said is None else said.append).rows.toArrow().to_pydict()


def assert_read_everywhere(spark, folder, expected):
    assert columns_in(folder) == expected
    assert columns_in(*shard_dataset(folder, 2, folder.parent / "shards")["datasets"]) == expected
    assert scan_location(Location.of(folder), None, allow_nulls=True).passed
    assert source_columns(spark, folder.parent, folder.name) == expected


def test_an_int96_time_keeps_its_year(spark, tmp_path):
    times = [FAR, datetime(1, 1, 1, tzinfo=UTC)]
    columns = {"at": times, "inner": [[time] for time in times]}
    folder = written(tmp_path / "t", {"a.parquet": columns}, use_deprecated_int96_timestamps=True)
    assert columns_in(folder) == columns
    assert whole(open_dataset(folder))["at"][0] == np.datetime64("9999-12-31")
    assert_read_everywhere(spark, written(folder, {"a.parquet": {"at": times}}, flavor="spark"), {"at": times})


def test_a_time_past_the_year_9999_is_read_inside_a_struct(tmp_path):
    time = np.datetime64("52951-07-27T10:00:00", "us")
    parts = pa.StructArray.from_arrays([pa.array(np.array([time])), pa.array([1])], ["at", "n"])
    found = whole(open_dataset(written(tmp_path, {"a.parquet": {"parts": parts}})))
    assert found["parts"].tolist() == [{"at": time, "n": 1}]


def test_folders_that_differ_stay_different_values(spark, tmp_path):
    files = {f"store={store}/month=0{i + 1}/a.parquet": {"id": [i]} for i, store in enumerate(["007", "07", "7"])}
    expected = {"id": [0, 1, 2], "store": ["007", "07", "7"], "month": [1, 2, 3]}
    assert_read_everywhere(spark, written(tmp_path / "t", files), expected)


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["-3", "10"], [-3, 10]),
        (["1", "9" * 20], [1, 10**20 - 1]),
        (["0.5", "2"], [0.5, 2.0]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1d", "1e5"], ["1d", "1e5"]),
        (["02134", "10001"], ["02134", "10001"]),
        (["2026-01-31", "__HIVE_DEFAULT_PARTITION__"], [date(2026, 1, 31), None]),
        (["9999-12-31 00%3A00%3A00"], [FAR]),
        (["%C3%BC%2F", "", "a=b"], ["ü/", "", "a=b"]),
    ],
)
def test_a_partition_column_takes_the_type_that_loses_nothing(tmp_path, texts, values):
    files = {f"_the key.1={text}/a.parquet": {"id": [1]} for text in texts}
    assert columns_in(written(tmp_path, files))["_the key.1"] == values


def test_a_partition_column_may_be_in_the_files_too(spark, tmp_path):
    files = {f"store={store}/a.parquet": {"store": [store], "id": [1]} for store in ("1", "2")}
    assert_read_everywhere(spark, written(tmp_path / "t", files), {"store": ["1", "2"], "id": [1, 1]})


def test_columns_may_drift_between_files_wherever_no_value_changes(spark, tmp_path):
    first = {"text": ["a"], "n": [1], "empty": [None], "Case": [1], "a.b c": pa.array([1], pa.int8())}
    first |= {"at": pa.array([10**9], pa.timestamp("ns", "UTC")), "price": [Decimal("1.5")]}
    second = {"at": [FAR], "text": pa.array(["b"], pa.large_string()), "n": [0.5], "empty": ["x"], "case": [2]}
    second |= {"a.b c": [2**40], "price": [Decimal("100.25")], "added": [True]}
    expected = {"text": ["a", "b"], "n": [1.0, 0.5], "empty": [None, "x"], "Case": [1, 2], "a.b c": [1, 2**40]}
    expected |= {"at": [datetime.fromtimestamp(1, UTC), FAR], "price": [1.5, 100.25], "added": [None, True]}
    assert_read_everywhere(spark, written(tmp_path / "t", {"1.parquet": first, "2.parquet": second}), expected)


@pytest.mark.parametrize(("value", "kind"), [("x", "string"), (2**53 + 1, "int64")])
def test_a_drift_that_changes_a_value_names_the_column_both_types_and_both_files(spark, tmp_path, value, kind):
    folder = written(tmp_path / "t", {"1.parquet": {"n": [0.5]}, "2.parquet": {"n": [value]}})
    message = rf"Column 'n' is double in \S+/1\.parquet and {kind} in \S+/2\.parquet\."
    with pytest.raises(InputError, match=message):
        columns_in(folder)
    if kind == "string":
        with pytest.raises(InputError, match=message):
            source_columns(spark, tmp_path, "t")


def test_a_struct_with_required_members_may_be_absent_from_a_file(tmp_path):
    parts = pa.array([{"a": 1}], pa.struct([pa.field("a", pa.int32(), nullable=False)]))
    folder = written(tmp_path, {"1.parquet": {"id": [1], "parts": parts}, "2.parquet": {"id": [2]}})
    assert columns_in(folder) == {"id": [1, 2], "parts": [{"a": 1}, None]}


def test_types_that_spark_lacks_are_read(spark, tmp_path):
    grids, key, huge = np.arange(12.0).reshape(2, 2, 3), UUID(int=7), Decimal("9" * 40)
    columns = {"grid": pa.FixedShapeTensorArray.from_numpy_ndarray(grids), "huge": [huge] * 2}
    columns["turned"] = pa.FixedShapeTensorArray.from_numpy_ndarray(grids.transpose(0, 2, 1))
    columns["key"] = pa.array([key.bytes] * 2, pa.binary(16)).cast(pa.uuid())
    folder = written(tmp_path / "t", {"a.parquet": columns}, compression="brotli")
    found = whole(open_dataset(folder))
    np.testing.assert_array_equal(found["grid"], grids, strict=True)
    np.testing.assert_array_equal(found["turned"], grids.transpose(0, 2, 1), strict=True)
    expected = {"grid": grids.tolist(), "turned": found["turned"].tolist(), "key": [key.bytes] * 2}
    assert source_columns(spark, tmp_path, "t") == {**expected, "huge": [str(huge)] * 2}


def test_shapes_may_differ_between_files_that_have_equal_counts(tmp_path):
    grids = [np.ones((2, 3)).tolist(), np.ones((3, 2)).tolist()]
    folder = written(tmp_path / "t", {f"{i}.parquet": {"grid": [grid]} for i, grid in enumerate(grids)})
    for shuffle in (False, True):
        [batch] = open_dataset(folder).batches(2, shuffle=shuffle)
        assert sorted(row.shape for row in batch["grid"]) == [(2, 3), (3, 2)]
    assert columns_in(*shard_dataset(folder, 2, tmp_path / "shards")["datasets"]) == {"grid": grids}


def test_no_file_is_passed_over_for_its_place_or_its_name(spark, tmp_path):
    files = {"000000_0": {"id": [1]}, "day=2/10:30.parquet": {"id": [2]}, "late/a.parquet": {"id": [3]}}
    folder, said = written(tmp_path / "t", {**files, "_temporary/a.parquet": {"id": [4]}}), []
    (folder / "late_$folder$").touch()
    assert columns_in(folder) == source_columns(spark, tmp_path, "t", said) == {"id": [1, 2, 3], "day": [None, 2, None]}
    assert said[0].startswith("source: All files are read")
