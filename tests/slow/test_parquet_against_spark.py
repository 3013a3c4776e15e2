"""Draws folders of Parquet as Spark and PyArrow write them, and compares each way of reading them with Spark's.

Spark is told the columns' types, so that its own guesses about folders and its refusal to merge types play no part.
"""

import itertools
import random
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.projects import AS_OF, project, table_in
from trimtab import open_dataset, shard_dataset
from trimtab.ingest.sources.parquet_sources import read_parquet_source
from trimtab.ingest.sources.reading import read_rows
from trimtab.ingest.spark.internals import from_arrow_schema
from trimtab.spec.loading import load_pipeline
from trimtab.store.source_files import find_files

TIME, YEARS = pa.timestamp("us", "UTC"), (1, 1000, 1582, 1677, 1969, 2026, 2263, 9999)
TIMES = [datetime(year, 3, 1, 4, 5, 6, tzinfo=UTC) for year in YEARS]
# A column's values, its widest type, and then the other types that a file may give it.
KINDS = [
    ([0, -7, 100], pa.int64(), pa.int32(), pa.int8()),
    ([0, 2, -3], pa.float64(), pa.float32(), pa.int32()),
    ([True, False], pa.bool_()),
    (["", "a", "ü", "007"], pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())),
    ([b"", b"\0\xff"], pa.binary(), pa.large_binary()),
    ([Decimal("1.5"), Decimal(-20)], pa.decimal128(24, 3), pa.decimal128(5, 1)),
    ([time.date() for time in TIMES], pa.date32()),
    (TIMES, TIME, pa.timestamp("ms", "Asia/Tokyo")),
    ([[], [1], [2, 3]], pa.list_(pa.int64()), pa.large_list(pa.int32())),
    ([[[1, 2]], [[3], [4]]], pa.list_(pa.list_(pa.float64())), pa.list_(pa.list_(pa.float32()))),
    ([{"a": 1, "at": t} for t in TIMES], pa.struct({"a": pa.int64(), "at": TIME}), pa.struct({"a": pa.int32()})),
    ([[("k", t)] for t in TIMES], pa.map_(pa.string(), TIME)),
]
NAMES = ["plain", "a.b", "a", "two words", "ü", "1", "x=y", "(p),;{}", "_hidden", "back`tick", "select"]
PARTITIONS = [
    (["007", "07", "7"], pa.string()),
    (["1.1", "1.10"], pa.string()),
    (["a b", "a/b", "100%", "x=y", "a+b", "*[?]"], pa.string()),
    ([-1, 0, 12], pa.int32()),
    ([2**40, 2**41], pa.int64()),
    ([0.5, -2.25], pa.float64()),
    ([date(2026, 1, 31), date(9999, 12, 31)], pa.date32()),
]
SPARK_MODES = {
    "outputTimestampType": ["INT96", "TIMESTAMP_MICROS", "TIMESTAMP_MILLIS"],
    "writeLegacyFormat": ["true", "false"],
    "datetimeRebaseModeInWrite": ["CORRECTED", "LEGACY"],
    "int96RebaseModeInWrite": ["CORRECTED", "LEGACY"],
}


@contextmanager
def parquet_settings(spark, settings):
    for key, value in settings.items():
        spark.conf.set(f"spark.sql.parquet.{key}", value)
    try:
        yield
    finally:
        for key in settings:
            spark.conf.unset(f"spark.sql.parquet.{key}")


def drawn_folder(spark, folder, draw):
    """Writes it in three goes, and returns the table's schema. One go has all columns, in their widest types."""
    columns = dict(zip(draw.sample(NAMES, 5), draw.sample(KINDS, 5), strict=True))
    keys = dict(
        zip(draw.sample(["store", "the key", "_k", "k.1"], 2), draw.sample(PARTITIONS, draw.randrange(3)), strict=False)
    )
    drifts, ids = draw.random() < 0.7, itertools.count()
    for go, is_whole in enumerate(draw.sample([True, not drifts, not drifts], 3)):
        data = {"id": [next(ids) for _ in range(6)]}
        for name, (values, *types) in draw.sample(list(columns.items()), 5 if is_whole else 4):
            cells = [values[0], *draw.choices([*values, None], k=5)] if is_whole or draw.random() < 0.8 else [None] * 6
            data[name] = pa.array(cells, types[0] if is_whole else draw.choice(types))
        for name, (values, kind) in keys.items():
            data[name] = pa.array([*values, *values, None, None][:6] if is_whole else draw.choices(values, k=6), kind)
        table = pa.table(data)
        if draw.random() < 0.4:
            with parquet_settings(spark, {key: draw.choice(modes) for key, modes in SPARK_MODES.items()}):
                rows = spark.createDataFrame(table.cast(widest(columns | keys, table.column_names))).coalesce(1)
                rows.write.mode("append").partitionBy(*keys).parquet(str(folder))
        else:
            options = {"use_deprecated_int96_timestamps": draw.random() < 0.3, "row_group_size": draw.randint(1, 6)}
            options |= {"store_schema": draw.random() < 0.7, "compression": draw.choice(["none", "zstd", "lz4"])}
            write_partitions(folder, f"{go}.parquet", table, list(keys), draw.random() < 0.3, options)
    return widest(columns | keys, ["id", *columns, *keys])


def widest(columns, names):
    return pa.schema({name: columns[name][1] if name in columns else pa.int64() for name in names})


def write_partitions(folder, name, table, keys, keeps_keys, options):
    places = {}
    for index, row in enumerate(table.select(["id", *keys]).to_pylist()):
        texts = ["__HIVE_DEFAULT_PARTITION__" if row[key] is None else quote(str(row[key]), "") for key in keys]
        places.setdefault(folder.joinpath(*map("{}={}".format, keys, texts)), []).append(index)
    for place, rows in places.items():
        place.mkdir(parents=True, exist_ok=True)
        pq.write_table(table.drop_columns([] if keeps_keys else keys).take(rows), place / name, **options)


def by_id(table):
    return sorted(table.to_pylist(), key=lambda row: row["id"])


@pytest.mark.parametrize("seed", range(16))
def test_every_reader_gives_the_values_that_spark_gives(spark, tmp_path, seed):
    folder = tmp_path / "table"
    schema = drawn_folder(spark, folder, random.Random(seed))
    expected = by_id(spark.read.schema(from_arrow_schema(schema)).parquet(str(folder)).toArrow())
    assert len(expected) == 18

    data = open_dataset(folder)
    assert by_id(table_in(folder)) == expected
    batches = [batch for shard in range(2) for batch in data.batches(4, shard=shard, num_shards=2)]
    assert sorted(row for batch in batches for row in batch["id"]) == list(range(18))
    if not any(pa.types.is_struct(kind) or pa.types.is_map(kind) for kind in schema.types):
        assert by_id(table_in(*shard_dataset(folder, 3, tmp_path / "shards")["datasets"])) == expected

    pipeline = load_pipeline(project(tmp_path, source="table"))
    rows = read_rows(spark, pipeline, AS_OF, print).rows
    assert by_id(rows.toArrow()) == expected
    without_connector = read_parquet_source(spark, str(folder), list(find_files(pipeline, "source")), {}, None).rows
    assert without_connector.dtypes == rows.dtypes
    assert by_id(without_connector.toArrow()) == expected


def test_a_stream_gives_only_the_files_that_it_committed(spark, tmp_path):
    spark.range(5).write.parquet(str(tmp_path / "in"))
    sink = spark.readStream.schema("id long").parquet(str(tmp_path / "in")).writeStream.trigger(availableNow=True)
    sink.start(str(tmp_path / "out"), "parquet", checkpointLocation=str(tmp_path / "state")).awaitTermination()
    pq.write_table(pa.table({"id": [0]}), tmp_path / "out/part-of-a-failed-batch.parquet")
    rows = read_rows(spark, load_pipeline(project(tmp_path, source="out")), AS_OF, print).rows
    expected = by_id(spark.read.parquet(str(tmp_path / "out")).toArrow())
    assert by_id(table_in(tmp_path / "out")) == by_id(rows.toArrow()) == expected
    assert len(expected) == 5


@pytest.mark.parametrize("kind", ["csv", "orc"])
def test_partition_folders_of_other_formats_keep_their_values_too(spark, tmp_path, kind):
    rows = spark.sql("SELECT * FROM VALUES (1, '007', '01'), (2, '07', '02'), (3, '7', '12') AS t(id, store, month)")
    rows.write.partitionBy("store", "month").save(str(tmp_path / "t"), kind, header=True)
    found = read_rows(spark, load_pipeline(project(tmp_path, source="t")), AS_OF, print).rows
    assert sorted(map(tuple, found.collect())) == [(1, "007", 1), (2, "07", 2), (3, "7", 12)]


@pytest.mark.parametrize(
    ("path", "options", "names"),
    [
        ("t/store=0*", {}, ["id", "day"]),
        ("t/*/*/*.parquet", {}, ["id"]),
        ("t/store=0*", {"basePath": "t"}, ["id", "store", "day"]),
        ("t/store=007", {"basePath": "t", "mergeSchema": True}, ["id", "store", "day"]),
    ],
)
def test_as_in_spark_only_the_folders_below_a_match_or_the_base_path_are_columns(spark, tmp_path, path, options, names):
    table = pa.table({"id": [1, 2], "store": ["007", "07"], "day": [3, 4]})
    write_partitions(tmp_path / "t", "a.parquet", table, ["store", "day"], False, {})
    options = {key: str(tmp_path / "t") if key == "basePath" else value for key, value in options.items()}
    pipeline = load_pipeline(project(tmp_path, source={"path": path, "options": options}))
    files, expected = list(find_files(pipeline, "source")), by_id(table.select(names))
    with_arrow = read_parquet_source(spark, str(tmp_path / path), files, pipeline.source.reader_options(), None)
    for read in (read_rows(spark, pipeline, AS_OF, print), with_arrow):
        assert by_id(read.rows.toArrow()) == expected[: len(files)]
