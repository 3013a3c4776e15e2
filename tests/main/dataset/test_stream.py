"""The fast paths of reading give what the plain ones would."""

import io
import itertools
import pickle
import zlib

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from support.projects import whole, write_files
from trimtab import InputError, open_dataset
from trimtab.dataset.format import pages
from trimtab.dataset.format.ragged import Ragged
from trimtab.dataset.reader import Dataset
from trimtab.dataset.stream import threads, windows
from trimtab.serving import images
from trimtab.serving import jpeg as jpegs


def columns_of(ids):
    lengths = ids % 4
    return {
        "id": ids,
        "wide": (ids[:, None, None] + np.arange(20).reshape(4, 5)).astype(np.float32),
        "narrow": np.stack([ids, -ids], axis=1).astype(np.int16),
        "text": ids.astype(str),
        "flag": ids % 3 == 0,
        "ragged": Ragged.from_lengths(np.repeat(ids, 2 * lengths).reshape(-1, 2), lengths),
    }


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Several windows a shard, however the files are compressed."""
    monkeypatch.setattr(Dataset, "_row_bytes", lambda _: 1)
    monkeypatch.setattr(windows, "window_bytes", lambda _: 100)
    return open_dataset(write_files(tmp_path, columns_of(np.arange(700)), [333, 367], 30))


@pytest.mark.parametrize("cores", [1, 2, 8])
def test_the_order_is_that_of_earlier_releases_on_any_number_of_cores(data, monkeypatch, cores):
    monkeypatch.setattr(threads, "cores", lambda: cores)
    if cores == 8:
        monkeypatch.setattr(windows, "_MOST_BYTES_ON_TRUST", 0)
    rows = whole(data, shuffle=True, seed=3, epoch=2, shard=1, num_shards=2)
    assert zlib.crc32(rows["id"].astype("<i8")) == 543623591  # As release 0.2.0 gives it.
    for name, expected in columns_of(rows["id"]).items():
        expected = expected.rows() if name == "ragged" else expected
        assert [np.asarray(row).tolist() for row in rows[name]] == [row.tolist() for row in expected]


def test_the_next_epoch_is_read_ahead_and_a_wrong_guess_does_no_harm(data, monkeypatch):
    expected = [whole(data, shuffle=True, epoch=epoch)["id"].tolist() for epoch in range(4)]
    reads, read = [], Dataset.read
    monkeypatch.setattr(Dataset, "read", lambda *a, **options: reads.append(a[1]) or read(*a, **options))
    assert whole(data, shuffle=True, epoch=0, next_epoch=1)["id"].tolist() == expected[0]
    data._ahead.of(0)[0]._thread.join()
    assert len(reads) > len(data.row_groups())
    assert whole(data, shuffle=True, epoch=1)["id"].tolist() == expected[1]
    assert len(reads) == 2 * len(data.row_groups())

    whole(data, shuffle=True, columns=["id"], next_epoch=2)
    assert whole(pickle.loads(pickle.dumps(data)), shuffle=True, epoch=2)["id"].tolist() == expected[2]
    assert list(whole(data, shuffle=True, epoch=2, next_epoch=0)) == data.columns
    assert whole(data, shuffle=True, epoch=3)["id"].tolist() == expected[3]
    with pytest.raises(InputError, match="next_epoch is -1"):
        data.batches(1, next_epoch=-1)


@pytest.mark.parametrize("compression", ["snappy", "lz4", "zstd"])
def test_arrays_come_straight_from_their_pages_or_else_through_arrow(tmp_path, monkeypatch, compression):
    writer, decode, decoded = pq.ParquetWriter, pages.decode, []
    small_pages = {"compression": compression, "data_page_size": 1000, "write_batch_size": 7}
    monkeypatch.setattr(pq, "ParquetWriter", lambda *a, **options: writer(*a, **options | small_pages))
    monkeypatch.setattr(pages, "decode", lambda *a: decoded.append(found := decode(*a)) or found)
    values = np.random.default_rng(0).random((203, 4, 5))
    data = open_dataset(write_files(tmp_path, {"x": values}, [203], 90))
    shards = [whole(data, shard=shard, num_shards=4)["x"] for shard in range(4)]
    assert np.array_equal(np.concatenate(shards), values)
    assert {found and len(found.arrays) > 1 for found in decoded} == {None if compression == "zstd" else True}


def test_read_each_keeps_the_order_of_its_pieces(data):
    batches = data.read_each(data.row_groups(), data.fields(["id"]))
    assert np.concatenate([batch["id"] for batch in batches]).tolist() == list(range(700))


def jpeg(mode, size, **options):
    file = io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def test_plain_jpegs_take_a_shorter_way_to_the_same_pixels(monkeypatch):
    turned = Image.Exif()
    turned[0x0112] = 6
    options = [{}, {"progressive": True}, {"subsampling": 0, "optimize": True, "comment": "x"}, {"subsampling": 1}]
    sizes = [(16, 16), (9, 5), (33, 47), (70, 131), (129, 150)]
    plain = [jpeg(mode, size, **o) for mode, size, o in itertools.product(("L", "RGB"), sizes, options)]
    others = [jpeg("RGB", (20, 40), exif=turned), jpeg("CMYK", (20, 40)), *(plain[-4][:n] for n in (3, 170, 900))]
    small = plain[20]
    changed = [small[:n] + bytes([small[n] ^ 0x81]) + small[n + 1 :] for n in range(len(small))]
    changed += [small[:n] for n in range(len(small) - 20, len(small))]
    assert [jpegs.reduced(file, 16) is None for file in plain + others] == [False] * 40 + [True] * 5
    shapes = [(16, 16, 3), (12, 8), (16, 16, 4), (33, 47), (9, 5, 1), (129, 150, 3)]
    direct = [sum(jpegs.decode_into(file, np.zeros(shape, np.uint8)) for file in plain + others) for shape in shapes]
    assert direct == [4, 0, 0, 4, 4, 4]
    fast = [images.decode_all(plain + others + changed, shape) for shape in shapes]
    monkeypatch.setattr(jpegs, "_shape", lambda _: None)
    for shape, (pixels, faults) in zip(shapes, fast, strict=True):
        expected, expected_faults = images.decode_all(plain + others + changed, shape)
        assert faults == expected_faults and np.array_equal(pixels, expected)
