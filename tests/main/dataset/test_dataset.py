import gc
import itertools
import json
import threading
import time
import tracemalloc
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.foreign import as_python, rows_of
from support.projects import ROOT, trimtab, whole, write_files
from trimtab import InputError, open_dataset, shard_dataset
from trimtab.dataset import sharding
from trimtab.dataset.format.layout import DataFile
from trimtab.dataset.format.ragged import Ragged
from trimtab.dataset.reader import Dataset
from trimtab.dataset.shards import Order, plan_shards
from trimtab.dataset.stream import windows
from trimtab.dataset.writer import FileWriter, finish_dataset, start_dataset
from trimtab.store.location import Location

PUBLIC_FILES = ROOT.parent / "shared" / "data"
needs_public_files = pytest.mark.skipif(not PUBLIC_FILES.exists(), reason="the public test files are absent")


def numbered(folder, file_rows, group_rows):
    ids = np.arange(sum(file_rows))
    return open_dataset(write_files(folder, {"id": ids, "grid": grid_of(ids)}, file_rows, group_rows))


def grid_of(ids):
    return (ids[:, None, None] + np.arange(6).reshape(2, 3)).astype(np.float32)


@pytest.mark.parametrize("shuffle", [True, False])
def test_100_rows_at_batch_32_end_with_a_short_batch_in_every_epoch(tmp_path, shuffle):
    data = numbered(tmp_path, [61, 39], 7)
    for epoch in range(2):
        assert [len(batch["id"]) for batch in data.batches(32, shuffle=shuffle, epoch=epoch)] == [32, 32, 32, 4]


@settings(max_examples=60)
@given(
    file_rows=st.lists(st.integers(0, 150), min_size=1, max_size=5),
    group_rows=st.integers(1, 200),
    num_shards=st.integers(1, 9),
    batch_size=st.integers(1, 70),
    window_bytes=st.sampled_from([32, 1000, 1 << 20]),
    shuffle=st.booleans(),
)
def test_every_row_comes_once_an_epoch_over_uneven_files(
    tmp_path_factory, file_rows, group_rows, num_shards, batch_size, window_bytes, shuffle
):
    data = numbered(tmp_path_factory.mktemp("uneven"), file_rows, group_rows)
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "window_bytes", lambda _: window_bytes)
        for shard in range(num_shards):
            batches = list(data.batches(batch_size, shuffle=shuffle, seed=3, shard=shard, num_shards=num_shards))
            assert all(len(batch["id"]) == batch_size for batch in batches[:-1])
            assert all(np.array_equal(batch["grid"], grid_of(batch["id"])) for batch in batches)
            seen.append([row for batch in batches for row in batch["id"]])
    rows = [row for shard in seen for row in shard]
    assert (sorted(rows) if shuffle else rows) == list(range(sum(file_rows)))
    assert max(map(len, seen)) - min(map(len, seen)) <= 1


@settings(max_examples=200)
@given(st.lists(st.lists(st.integers(0, 5) | st.integers(0, 10**10), max_size=4), max_size=5), st.integers(1, 40))
def test_shards_tile_the_row_groups_in_order(row_groups, num_shards):
    shards = plan_shards([DataFile("", tuple(rows), 1) for rows in row_groups], num_shards)
    sizes = [sum(piece.rows for piece in shard) for shard in shards]
    assert len(shards) == num_shards and sizes == sorted(sizes, reverse=True) and sizes[0] - sizes[-1] <= 1
    reached = {}
    for piece in itertools.chain(*shards):
        assert piece.start == reached.get(piece[:2], 0) < piece.stop
        reached[piece[:2]] = piece.stop
    whole_groups = [((f, g), rows) for f, groups in enumerate(row_groups) for g, rows in enumerate(groups) if rows]
    assert list(reached.items()) == whole_groups


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    ids = np.arange(150)
    ragged = Ragged.from_lengths(np.repeat(ids, ids % 4), ids % 4)
    return open_dataset(write_files(tmp_path_factory.mktemp("d"), {"id": ids, "ragged": ragged}, [1, 120, 0, 29], 17))


@settings(max_examples=80)
@given(
    sizes=st.lists(st.integers(1, 60), min_size=1, max_size=3),
    shard=st.integers(0, 1),
    start=st.integers(0, 80),
    window_bytes=st.sampled_from([1, 5000, 1 << 20]),
    shuffle=st.booleans(),
)
def test_chunks_from_a_start_are_the_rest_of_the_epoch(uneven, sizes, shard, start, window_bytes, shuffle):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "window_bytes", lambda _: window_bytes)
        epoch = whole(uneven, shuffle=shuffle, seed=5, epoch=2, shard=shard, num_shards=2)["id"]
        chunks = list(uneven.chunks(itertools.cycle(sizes), None, Order(shuffle, 5, 2, shard, 2), start))
    assert [row for chunk in chunks for row in chunk["id"]] == epoch[start:].tolist()
    assert all(len(chunk["id"]) == size for chunk, size in zip(chunks[:-1], itertools.cycle(sizes)))
    for chunk in chunks:
        assert [row.tolist() for row in chunk["ragged"].rows()] == [[i] * (i % 4) for i in chunk["id"]]


def test_the_shuffle_window_counts_ragged_rows_as_they_are_in_memory(tmp_path, monkeypatch):
    lengths = 1000 + np.arange(200) % 2
    zeros = Ragged.from_lengths(np.zeros(lengths.sum()), lengths)
    data = open_dataset(write_files(tmp_path, {"id": np.arange(200), "zeros": zeros}, [200], 10))
    monkeypatch.setattr(windows, "window_bytes", lambda _: 20 * 8200)
    assert len(set(next(data.batches(20))["id"] // 10)) == 2


def test_50_epochs_hold_no_more_memory_than_5_and_leave_no_thread(tmp_path):
    data, held = numbered(tmp_path, [20_000], 10_000), []
    threads = set(threading.enumerate())
    tracemalloc.start()
    for epoch in range(50):
        assert sum(len(batch["id"]) for batch in data.batches(4096, epoch=epoch)) == 20_000
        held.append(tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes())
    tracemalloc.stop()
    assert held[-1] - held[4] < 20_000 * 32  # One epoch's rows.
    assert set(threading.enumerate()) <= threads


def test_shard_plans_in_place_or_writes_a_dataset_a_shard(tmp_path, monkeypatch):
    columns = {"id": range(11), "day": [1] * 3 + [2] * 8, "ragged": [[1]] * 6 + [[2, 3], None, [], [4], [5]]}
    pq.write_to_dataset(pa.table(columns), tmp_path / "d", ["day"], row_group_size=2)
    done = trimtab("shard", tmp_path / "d", "--shards", 2, "--json")
    assert (json.loads(done.stdout)["shard_rows"], json.loads(done.stdout)["datasets"]) == ([6, 5], [])

    monkeypatch.setattr(sharding, "FILE_BYTES", 400)
    shards = list(map(open_dataset, shard_dataset(tmp_path / "d", 2, tmp_path / "out")["datasets"]))
    assert shards[0].layout.fields == shards[1].layout.fields and len(shards[0].layout.files) > 1
    for index, shard in enumerate(shards):
        expected = whole(open_dataset(tmp_path / "d"), shard=index, num_shards=2)
        assert {name: list(map(as_python, values)) for name, values in whole(shard).items()} == {
            name: list(map(as_python, values)) for name, values in expected.items()
        }
    for count, output, message in [(12, None, "11 rows"), (0, None, "at least 1"), (2, "out", "never overwrites")]:
        with pytest.raises(InputError, match=message):
            shard_dataset(tmp_path / "d", count, output and tmp_path / output)
    pq.write_table(pa.table({"ids": [[1, None]]}), tmp_path / "gappy.parquet")
    with pytest.raises(InputError, match=r"gappy\.parquet, row group 0: Column 'ids' has a null .* to float\.$"):
        shard_dataset(tmp_path / "gappy.parquet", 1, tmp_path / "gappy")
    with pytest.raises(InputError, match="never finished"):
        open_dataset(tmp_path / "gappy" / "shard-00000")
    with pytest.raises(InputError, match="inside the dataset"):
        shard_dataset(tmp_path / "d", 2, tmp_path / "d" / "shards")


def test_one_row_group_serves_four_shards(tmp_path):
    data = numbered(tmp_path, [103], 1000)
    assert [len(whole(data, shard=shard, num_shards=4)["id"]) for shard in range(4)] == [26, 26, 26, 25]


def test_order_follows_from_seed_and_epoch_alone(tmp_path):
    data = numbered(tmp_path, [300, 200], 50)

    def order(batch_size=64, **options):
        return np.concatenate([batch["id"] for batch in data.batches(batch_size, **options)]).tolist()

    assert order() == order(7) == order(columns=["id"])
    assert len({tuple(order()), tuple(order(epoch=1)), tuple(order(seed=1))}) == 3
    assert abs(np.corrcoef(order(), np.arange(500))[0, 1]) < 0.15


def test_leaving_an_iterator_early_leaves_no_thread(tmp_path, monkeypatch):
    read = Dataset.read
    monkeypatch.setattr(windows, "window_bytes", lambda _: 1000)
    monkeypatch.setattr(Dataset, "read", lambda *a, **options: time.sleep(0.3) or read(*a, **options))
    others = set(threading.enumerate())

    def readers():
        return [thread for thread in set(threading.enumerate()) - others if thread.name.startswith("trimtab-read")]

    batches = numbered(tmp_path, [500], 10).batches(8)
    next(batches)
    assert readers()
    del batches
    gc.collect()
    assert not readers()


def test_plain_parquet_keeps_integers_exact_and_types_from_the_schema(tmp_path):
    big = 2**53 + 1
    columns = {
        "exact": [big, big + 2, 3, 4],
        "gappy": [big, 1, 2, None],
        "text": [None, None, "a", "b"],
        "pair": [[big, 2], [3, 4], [5, 6], [7, 8]],
        "ragged": [[big, None], [], None, [1]],
        "price": [Decimal("1.10")] * 4,
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=2)
    data = open_dataset(tmp_path / "a.parquet")
    found = whole(data)
    assert found["exact"].dtype == found["pair"].dtype == np.int64
    assert {batch["gappy"].dtype for batch in data.batches(2, shuffle=False)} == {np.dtype(object)}
    assert [row if row is None else row.tolist() for row in found.pop("ragged")] == columns.pop("ragged")
    assert {name: values.tolist() for name, values in found.items()} == columns


def test_a_file_whose_column_is_all_null_takes_the_other_files_type(tmp_path):
    pq.write_table(pa.table({"text": [None, None], "x": [None, None], "pair": [[1, 2], [3]]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"text": ["a"], "x": [1.5], "pair": [[4, 5, 6]]}), tmp_path / "b.parquet")
    found = whole(open_dataset(tmp_path))
    assert (found["text"].tolist(), [row.tolist() for row in found["pair"]]) == (
        [None, None, "a"],
        [[1, 2], [3], [4, 5, 6]],
    )
    np.testing.assert_array_equal(found["x"], [np.nan, np.nan, 1.5])


def test_partition_folders_give_columns(tmp_path):
    pq.write_to_dataset(
        pa.table({"id": [1, 2, 3], "day": [7, 7, 8], "city": ["a b", "c", "c"]}), tmp_path, ["day", "city"]
    )
    (tmp_path / "_SUCCESS").touch()
    found = whole(open_dataset(tmp_path))
    assert sorted(zip(found["id"], found["day"], found["city"], strict=True)) == [
        (1, 7, "a b"),
        (2, 7, "c"),
        (3, 8, "c"),
    ]


@needs_public_files
def test_files_of_other_writers_read_as_pyarrow_reads_them():
    files = sorted(PUBLIC_FILES.glob("parquet/*.parquet"))
    assert files
    for file in files:
        expected, data = pq.read_table(file, coerce_int96_timestamp_unit="us"), open_dataset(file)
        if file.stem == "int96_from_spark":  # PyArrow overflows in the last row.
            times = np.append(expected["a"].to_numpy()[:5], np.datetime64("290000-12-30T23:00"))
            expected = pa.table({"a": times})
        assert (data.num_rows, data.columns) == (expected.num_rows, expected.column_names)
        found = whole(data) if data.num_rows else {}
        for name in found:
            column = expected[name]
            if pa.types.is_nested(column.type):
                rows = [row.tolist() if isinstance(row, np.ndarray) else row for row in found[name]]
                assert rows == column.to_pylist(), (file.name, name)
            elif pa.types.is_integer(column.type):
                assert found[name].tolist() == column.to_pylist(), (file.name, name)
            else:
                np.testing.assert_array_equal(found[name], column.to_numpy(), f"{file.name} {name}")
        tables = [data.arrow_schema().empty_table(), *map(data.read_table, data.row_groups())]
        for name in found:
            ours, theirs = pa.concat_tables(tables)[name].cast(expected[name].type), expected[name]
            assert ours.equals(theirs) or np.array_equal(ours, theirs, equal_nan=True), (file.name, name)


@needs_public_files
@pytest.mark.parametrize("release", ["0.4.0", "0.5.1", "0.7.6"])
def test_datasets_of_old_petastorm_releases_open(release, tmp_path):
    folder = PUBLIC_FILES / "petastorm" / release
    data = open_dataset(folder)
    data.verify()
    found = whole(data)
    assert (data.num_rows, found["matrix"].shape, found["id"].sum()) == (100, (100, 32, 16, 3), 4950)
    assert found["partition_key"].tolist() == [f"p_{i // 10}" for i in found["id"]]
    assert (found["python_primitive_uint8"].dtype, type(found["decimal"][0])) == (np.uint8, Decimal)
    if release == "0.7.6":
        assert found["image_png"].sum() == 19510552
        assert found["matrix"].sum(dtype=np.float64) == pytest.approx(76659.953, abs=5e-4)
    rows = [{name: as_python(value) for name, value in row.items()} for row in rows_of(folder)]
    assert data.read_table(data.row_groups()[0]).to_pylist() == rows[:10]
    shards = shard_dataset(folder, 3, tmp_path)["datasets"]
    assert [{name: as_python(value) for name, value in row.items()} for s in shards for row in rows_of(s)] == rows


def test_a_dataset_opens_only_once_it_is_finished_and_holds_no_stray_file(tmp_path):
    root = Location.of(tmp_path)
    start_dataset(root)
    writers = [FileWriter(root, name, 10) for name in ("part-00000.parquet", "part-00000-7.parquet")]
    for writer in writers:
        writer.write({"id": np.arange(5)})
    _, retried = [writer.close() for writer in writers]
    with pytest.raises(InputError, match="never finished"):
        open_dataset(tmp_path)
    finish_dataset(root, [retried])
    assert open_dataset(tmp_path).num_rows == 5
    assert root.children() == ["_common_metadata", "part-00000-7.parquet"]


def test_mistakes_name_the_place(tmp_path):
    data = numbered(tmp_path / "d", [20], 10)
    with pytest.raises(InputError, match=r"no column 'grd'\. Did you mean 'grid'"):
        data.batches(4, columns=["grd"])
    with pytest.raises(InputError, match="shard is 2 and num_shards is 2"):
        data.batches(4, shard=2, num_shards=2)
    with pytest.raises(InputError, match="no dataset at"):
        open_dataset(tmp_path / "absent")
    file = tmp_path / "d" / "part-00000.parquet"
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(InputError, match=r"part-00000\.parquet, row group"):
        whole(data)
