"""What reading asks of a real S3 server, counted by a proxy, and what the local cache keeps."""

import errno
import gc
import multiprocessing
import os
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from suite.s3 import delaying, variables
from support.projects import whole, write_files
from trimtab import InputError, open_dataset
from trimtab.dataset.stream import cache
from trimtab.store import location
from trimtab.store.location import Location

ROWS, FILES, ROW_GROUPS = 3000, 2, 10
COLUMNS = {"id": np.arange(ROWS), "x": np.random.default_rng(0).random((ROWS, 128)), "y": np.arange(ROWS) % 7}


@pytest.fixture
def asked(s3, tmp_path, monkeypatch):
    """Gives the requests since its last call, by method."""
    with delaying(s3, 0) as proxy:
        for name, value in {**variables(proxy.port), cache.FOLDER_VARIABLE: str(tmp_path / "cache")}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv(cache.SIZE_VARIABLE, raising=False)
        monkeypatch.setattr(cache, "_LEFT_FREE_BYTES", 1 << 20)
        location._filesystem.cache_clear()
        gc.collect()

        def asked():
            requests, proxy.requests = proxy.requests, []
            return Counter(request.split()[0] for request in requests)

        yield asked
        location._filesystem.cache_clear()


@pytest.fixture
def uri(asked, tmp_path):
    return write_files(f"s3://bucket/{tmp_path.name}", COLUMNS, [ROWS // FILES] * FILES, ROWS // ROW_GROUPS)


def read_epoch(data, epoch=0):
    rows = whole(data, shuffle=True, epoch=epoch)
    assert all(np.array_equal(rows[name][np.argsort(rows["id"])], values) for name, values in COLUMNS.items())
    return rows["id"].tolist()


def cache_files(folder):
    """They have no names, but the system lists what a process holds open."""
    links = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
    return [link for link in links if os.path.realpath(link).startswith(str(folder / "cache"))]


def test_an_epoch_takes_a_request_a_row_group_and_the_next_takes_none(asked, uri, tmp_path):
    local = open_dataset(write_files(tmp_path / "d", COLUMNS, [ROWS // FILES] * FILES, ROWS // ROW_GROUPS))
    asked()
    data = open_dataset(uri)
    assert asked().total() == 4
    assert read_epoch(data) == read_epoch(local)
    assert asked() == {"HEAD": FILES, "GET": FILES + ROW_GROUPS}
    assert read_epoch(data, 1) == read_epoch(local, 1)
    assert not asked()
    data.verify()
    assert asked() == {"HEAD": FILES, "GET": FILES}

    assert len(cache_files(tmp_path)) == 1 and not list((tmp_path / "cache").iterdir())
    del data
    assert not cache_files(tmp_path)


def test_the_cache_keeps_to_its_bound_and_can_be_switched_off(asked, uri, tmp_path, monkeypatch):
    for mib, kept in (("0", 0), ("1", 3)):
        monkeypatch.setenv(cache.SIZE_VARIABLE, mib)
        both = open_dataset(uri), open_dataset(uri)
        for data in both:
            read_epoch(data)
        asked()
        read_epoch(both[0], 1)
        assert asked()["GET"] == ROW_GROUPS - kept + (0 if kept else FILES)
        assert sum(map(os.path.getsize, cache_files(tmp_path))) <= int(mib) << 20
    monkeypatch.setenv(cache.SIZE_VARIABLE, "2GB")
    with pytest.raises(InputError, match="TRIMTAB_CACHE_MIB is '2GB'"):
        data.batches(1)


@pytest.mark.parametrize("trouble", ["no folder", "nearly full", "full", "damaged", "cut short"])
def test_trouble_with_the_local_disk_only_costs_requests(asked, uri, tmp_path, monkeypatch, trouble):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if trouble == "no folder":
        (tmp_path / "cache").write_text("")
    elif trouble == "nearly full":
        monkeypatch.setattr(cache.shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    elif trouble == "full":
        monkeypatch.setattr(cache.os, "pwrite", full)
    data = open_dataset(uri)
    read_epoch(data)
    if trouble in ("damaged", "cut short"):
        [file] = cache_files(tmp_path)
        size = os.path.getsize(file) if trouble == "damaged" else 0
        with open(file, "wb") as content:
            content.write(bytes(size))
    asked()
    read_epoch(data, 1)
    assert asked()["GET"] == FILES + ROW_GROUPS


def test_damage_in_the_store_is_named_and_never_cached(asked, uri):
    file, data = Location.of(uri) / "part-00001.parquet", open_dataset(uri)
    sound = file.read_bytes()
    damaged = sound[:5000] + bytes([sound[5000] ^ 1]) + sound[5001:]
    file.write_bytes(damaged)
    with pytest.raises(InputError, match=r"part-00001\.parquet, row group 0: bytes .* are not the ones"):
        read_epoch(data)
    file.write_bytes(sound)
    read_epoch(data)
    file.write_bytes(damaged)
    with pytest.raises(InputError, match=r"part-00001\.parquet"):
        data.verify()


def test_a_file_without_checksums_is_fetched_again_once_it_is_replaced(asked, tmp_path):
    file = Location.of(f"s3://bucket/{tmp_path.name}/rows.parquet")

    def write(first):
        ids = first + np.arange(20_000)
        table = pa.table({"a": ids, "skipped": -ids, "pair": pa.StructArray.from_arrays([ids, ids], ["b", "c"])})
        with file.open_write() as sink:
            pq.write_table(table, sink, 5000, compression="none", use_dictionary=False)

    write(0)
    data = open_dataset(file)
    for first, replaces, requests in ((0, False, 5), (0, False, 0), (7, True, 5)):
        if replaces:
            write(first)
        asked()
        rows = whole(data, columns=["a", "pair"])
        assert rows["a"].tolist() == [pair["c"] for pair in rows["pair"]] == list(range(first, first + 20_000))
        assert asked() == Counter(HEAD=1, GET=requests)


def test_small_files_take_few_requests(asked, tmp_path):
    folder = Location.of(f"s3://bucket/{tmp_path.name}")
    for name in "abcdef":
        (folder / name).write_bytes(b"1")
    assert asked() == {"PUT": 6}
    assert [place.is_file() for place in (folder / "a", folder / "z", folder)] == [True, False, False]
    assert asked() == {"HEAD": 3}
    folder.delete_folder()
    assert asked().total() <= 5 and not folder.files()
    folder.delete_folder()


def test_forked_readers_do_not_share_their_parents_connections(s3, tmp_path):
    """As a DataLoader's workers are forked, after the dataset was opened."""
    data = open_dataset(write_files(f"s3://bucket/{tmp_path.name}", COLUMNS, [ROWS // FILES] * FILES, 30))
    parents = data.root.filesystem
    whole(open_dataset(data.root))

    def read(epoch):
        read_epoch(data, epoch)
        assert data.root.filesystem is not parents

    readers = [
        multiprocessing.get_context("fork").Process(target=read, args=(epoch,), daemon=True) for epoch in range(3)
    ]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join(300)
    assert [reader.exitcode for reader in readers] == [0] * 3
