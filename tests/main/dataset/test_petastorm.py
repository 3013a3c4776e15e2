import datetime
from decimal import Decimal

import dill  # noqa: F401 - importing it changes Python's pickler, as happens in many programs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import trimtab
from support.foreign import as_python, assert_same_rows, image_file, read_with_petastorm, rows_of, run_with_petastorm
from support.projects import materialized, project, table, whole, write_files
from trimtab.dataset.format.images import Images
from trimtab.dataset.format.ragged import Ragged
from trimtab.dataset.writer import FileWriter, finish_dataset, start_dataset
from trimtab.ingest import writing
from trimtab.ingest.splitting import ordering
from trimtab.store.location import Location

SCHEMA = (
    "id long, small tinyint, ratio float, gappy long, text string, flag boolean, blob binary, price decimal(6,2), "
    "day date, grid array<array<double>>, ragged array<int>, words array<string>, `odd name.x` int"
)


def row(i):
    return (
        *(2**53 + i, i % 100, i / 4, None if i % 7 == 0 else 2**60 + i, None if i % 5 == 0 else f"é{i}", i % 2 == 0),
        *(bytes([1 + i % 200]) * 3, Decimal(i) / 100, datetime.date(2024, 1, 1) + datetime.timedelta(i)),
        *([[i / 3, 1.0], [2.0, 3.0]], None if i == 4 else list(range(i % 4)), ["a"] * (1 + i % 2), i),
    )


@pytest.fixture(scope="module")
def written(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written") / "data"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "FILE_BYTES", 20_000)
        trimtab.write_dataset(spark.createDataFrame(map(row, range(300)), SCHEMA), folder)
    return folder


def test_write_dataset_keeps_columns_as_they_are_and_shuffles(written):
    data = trimtab.open_dataset(written)
    rows = [tuple(map(as_python, found.values())) for found in rows_of(written)]
    assert data.columns[-1] == "odd name.x" and len(data.layout.files) > 1
    assert sorted(rows) == list(map(row, range(300))) != rows
    assert next(data.batches(5))["grid"].shape == (5, 2, 2)


def test_write_dataset_can_keep_the_order_and_never_overwrites(spark, tmp_path):
    frame = spark.range(0, 500, numPartitions=3)
    assert whole(trimtab.write_dataset(frame, tmp_path / "d", shuffle=False))["id"].tolist() == list(range(500))
    with pytest.raises(trimtab.InputError, match="never overwrites"):
        trimtab.write_dataset(frame, tmp_path / "d")
    with pytest.raises(trimtab.InputError, match="Column 's' has type struct"):
        trimtab.write_dataset(frame.selectExpr("struct(id) AS s"), tmp_path / "e")
    assert trimtab.write_dataset(frame.where("id < 0"), tmp_path / "f").num_rows == 0


def ragged_rows(rows):
    lengths = np.arange(rows) % 4
    return Ragged.from_lengths(np.arange(lengths.sum() * 2, dtype=np.float32).reshape(-1, 2), lengths)


def test_the_real_readers_return_what_open_dataset_does(spark, written, tmp_path):
    frame = table(300).assign(image=np.random.default_rng(0).integers(0, 256, (300, 4)).tolist())
    file = project(tmp_path, source="d.parquet", features={"x": None, "colour": None, "image": {"shape": [2, 2]}})
    frame.to_parquet(tmp_path / "d.parquet")
    _, output, _ = materialized(spark, file)
    pixels = np.random.default_rng(0).integers(0, 256, (6, 3, 2, 4), np.uint8)
    root = Location.of(tmp_path / "kinds")
    start_dataset(root)
    writer = FileWriter(root, "part-00000.parquet", 4)
    opaque, clear = (pa.array([image_file(image[..., :channels]) for image in pixels]) for channels in (3, 4))
    writer.write({"ragged": ragged_rows(6), "opaque": Images(opaque), "clear": Images(clear)})
    finish_dataset(root, [writer.close()])
    shards = trimtab.shard_dataset(tmp_path / "d.parquet", 2, tmp_path / "shards")["datasets"]
    folders = [written, output / "train", output / "validation", output / "test", *shards, tmp_path / "kinds"]

    for folder, (rows, batches) in zip(folders, read_with_petastorm(tmp_path, folders), strict=True):
        ours, stored = rows_of(folder), pq.read_table(folder)
        if folder == tmp_path / "kinds":
            assert [row["opaque"] for row in ours] == opaque.to_pylist()
            ours = [{**row, "opaque": image[..., :3]} for row, image in zip(ours, pixels, strict=True)]
        assert_same_rows(rows, ours)
        for name in ours[0]:
            # `make_batch_reader` leaves arrays in their codec, and passes nulls through pandas.
            found = [value for batch in batches for value in batch[name]]
            assert found == stored[name].to_pylist() or (stored[name].null_count and len(found) == len(ours)), name


def test_the_petastorm_reader_trains_on_the_arrow_readers_chunks(tmp_path):
    ids = np.arange(200)
    columns = {"_row_id": ids, "a b": ids % 3, "grid": np.stack([ids, -ids], 1), "ragged": ragged_rows(200)}
    run_with_petastorm("compare_readers.py", write_files(tmp_path / "d", columns, [130, 0, 70], 16))


@pytest.mark.parametrize(("values", "most_repeated"), [(300, 1000), (280, 1000), (280, 5)])
def test_write_dataset_draws_the_same_order_however_it_finds_identical_rows(
    spark, tmp_path, monkeypatch, values, most_repeated
):
    monkeypatch.setattr(ordering, "_MOST_REPEATED", most_repeated)
    frame = spark.range(300, numPartitions=3).selectExpr(f"id % {values} AS c0")
    expected = [row.c0 for row in ordering.with_ids(frame, 7, True).orderBy(ordering.ORDER).collect()]
    assert whole(trimtab.write_dataset(frame, tmp_path / "d", seed=7))["c0"].tolist() == expected
