import io
import math
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

from support.foreign import foreign_dataset, image_file, saved
from support.projects import whole, write_files
from trimtab import InputError, open_dataset
from trimtab.dataset.format import arrow_lists, codecs, images, limits, npy
from trimtab.dataset.format.layout import Field
from trimtab.dataset.format.ragged import Ragged
from trimtab.serving.columns import ColumnError

seeded = settings(max_examples=120)
DTYPES = st.sampled_from(["bool", "int8", "uint8", "uint16", "int32", "int64", "uint64", "float32", "float64"])


@st.composite
def columns(draw):
    """A field, and arrays that fit it."""
    dtype, has_nulls = draw(DTYPES), draw(st.booleans())
    shape = tuple(draw(st.lists(st.none() | st.integers(1, 3), min_size=1, max_size=3)))
    shapes = st.tuples(*(st.just(size) if size else st.integers(0, 3) for size in shape))
    row = numpy_st.arrays(dtype, shapes, elements={"allow_nan": False})
    rows = draw(st.lists(row | st.none() if has_nulls else row, min_size=1, max_size=5))
    return Field("c", dtype, shape, draw(st.sampled_from(["ndarray", "compressed_ndarray"])), has_nulls), rows


def assert_same(found, expected):
    described = [
        [row if row is None else (row.dtype, row.shape, row.tobytes()) for row in rows] for rows in (found, expected)
    ]
    assert described[0] == described[1]


@seeded
@given(columns(), st.sampled_from(["C", "C", "F", ">"]))
def test_what_numpy_saved_decodes_to_the_same_arrays_and_lists(column, last_rows_layout):
    field, rows = column
    stored = list(rows)
    if (last := rows[-1]) is not None:
        swapped = last.astype(last.dtype.newbyteorder(">"))
        stored[-1] = swapped if last_rows_layout == ">" else np.array(last, order=last_rows_layout)
    save = np.save if field.codec == "ndarray" else np.savez_compressed
    blobs = pa.array([b"sliced off", *(row if row is None else saved(row, save) for row in stored)])[1:]
    assert_same(codecs.decode(blobs, field), rows)
    lists = arrow_lists.to_arrow(blobs, field, kind := arrow_lists.arrow_type(field, blobs.type))
    assert (lists.type, lists.to_pylist()) == (kind, [row if row is None else row.tolist() for row in rows])


@seeded
@given(DTYPES, st.lists(st.integers(0, 12), min_size=1, max_size=6), st.lists(st.integers(1, 3), max_size=2), st.data())
def test_what_we_encode_numpy_loads_and_we_decode(dtype, lengths, rest, data):
    values = data.draw(numpy_st.arrays(dtype, (sum(lengths), *rest)))
    ragged, rows = Ragged.from_lengths(values, np.array(lengths)), np.split(values, np.cumsum(lengths)[:-1])

    def loaded(blobs):
        return [blob and np.load(io.BytesIO(blob)) for blob in blobs.to_pylist()]

    blobs = arrow_lists.encode_ragged(ragged)
    assert_same(loaded(blobs), rows)
    assert_same(codecs.decode(blobs, Field("c", dtype, (None, *rest), "ndarray", is_ragged=True)).rows(), rows)
    assert_same(ragged[np.arange(len(rows))[::-1]].rows(), rows[::-1])
    assert_same(ragged[1:-1].rows(), rows[1:-1])
    if rest:
        assert_same(loaded(arrow_lists.encode_tensors(values)), values)
    else:
        lists = pa.array([rows[0], None, *rows], pa.list_(pa.from_numpy_dtype(values.dtype)))[1:]
        assert_same(loaded(arrow_lists.encode_lists(lists, "c")[0]), [None, *rows])


def png_file(width, height, depth, colour, rows):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    data = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + head + data + chunk(b"IEND", b"")


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 3)])
def test_png_keeps_every_bit(dtype, shape):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    rows = [row.astype(pixels.dtype.newbyteorder(">")).tobytes() for row in pixels]
    blob = png_file(5, 4, pixels.itemsize * 8, 2 * (len(shape) - 2), rows)
    assert_same(codecs.decode(pa.array([blob]), Field("c", dtype, shape, "image")), [pixels])


def test_petastorm_is_told_of_images_only_where_its_codec_can_read_them():
    pixels = np.zeros((2, 2, 3), np.uint8)
    png, jpeg = image_file(pixels), image_file(pixels, "jpeg")
    unreadable = [image_file(pixels, "gif"), image_file(pixels, transparency=(0, 0, 0)), b""]

    def told(*files):
        return images.Images(pa.array(files)).petastorm_format()

    assert (told(jpeg, None), told(jpeg, png, image_file(pixels[..., 0]))) == ("jpeg", "png")
    assert [told(png, file) for file in unreadable] == ["", "", ""]


def zipped(content, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr("arr.npy", content)
    return buffer.getvalue()


def claiming(*shape):
    return npy.header_bytes(np.dtype("uint8"), shape)


@pytest.mark.parametrize(
    ("codec", "blob", "message"),
    [
        ("ndarray", lambda: claiming(10**12, 1), "limit is 256 MiB"),
        ("ndarray", lambda: claiming(10**8, 1), "header promises 100,000,000"),
        ("ndarray", lambda: claiming(10**8, 0), "limit is 256 MiB"),
        ("ndarray", lambda: claiming(*[1] * 31), "nested 31 deep"),
        ("ndarray", lambda: b"\x93NUMPY\2\0\xff\xff\xff\x7f{", "header is damaged"),
        ("ndarray", lambda: saved(np.array([[print]])), "array of objects"),
        ("ndarray", lambda: saved(np.zeros((1, 1))), "float64, but its schema declares uint8"),
        ("ndarray", lambda: saved(np.zeros(1, np.uint8)), r"shape \[1\], but"),
        ("compressed_ndarray", lambda: zipped(claiming(10**12, 1)), "limit is 256 MiB"),
        ("compressed_ndarray", lambda: zipped(claiming(1, 1) + bytes(30 << 20)), "header promises 1"),
        ("compressed_ndarray", lambda: zipped(claiming(1, 1) + b"1", zipfile.ZIP_BZIP2), "no compressed NumPy"),
        ("image", lambda: png_file(9000, 9000, 16, 2, []), "cannot be read as an image"),
        ("image", lambda: png_file(10**5, 10**5, 8, 0, []), "cannot be read as an image"),
    ],
)
def test_a_hostile_value_is_refused_by_name_and_allocates_little(tmp_path, codec, blob, message):
    field = Field("c", "uint8", (None, None), codec, image_format="png" * (codec == "image"))
    data = open_dataset(foreign_dataset(tmp_path, [field], {"c": [blob()]}))
    for read in (lambda: whole(data), lambda: data.read_table(data.row_groups()[0])):
        tracemalloc.start()
        with pytest.raises(InputError, match=rf"part-0\.parquet, row group 0: Column 'c' .*{message}"):
            read()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10 << 20


def test_rows_past_the_limits_are_refused_and_those_at_them_are_not(tmp_path, monkeypatch):
    def nested(depth):
        return pa.array([np.ones((1,) * depth).tolist()])

    deepest = open_dataset(write_files(tmp_path / "a", {"c": nested(30)}, [1], 1))
    assert whole(deepest)["c"].shape == (1,) * 31
    with pytest.raises(ColumnError, match="'c' is nested 31 deep, and the limit is 30"):
        write_files(tmp_path / "b", {"c": nested(31)}, [1], 1)
    pq.write_table(pa.table({"c": nested(31)}), tmp_path / "c.parquet")
    with pytest.raises(InputError, match="'c' is nested 31 deep"):
        open_dataset(tmp_path / "c.parquet")
    shape = (1 << 14, 1 << 14, 3)
    with pytest.raises(InputError, match=f"'c' makes a row {math.prod(shape):,} bytes large, and the limit is 256 MiB"):
        open_dataset(foreign_dataset(tmp_path / "d", [Field("c", "uint8", shape, "ndarray")], {"c": [b""]}))

    monkeypatch.setattr(limits, "MOST_ROW_BYTES", 1000)
    texts = {"a": pa.array(["x" * 400] * 3), "b": pa.array([None, b"x" * 600, b"x" * 601])}
    assert open_dataset(write_files(tmp_path / "e", texts, [2], 1)).num_rows == 2
    with pytest.raises(ColumnError, match="'b' makes a row 1,001 bytes large"):
        write_files(tmp_path / "f", texts, [3], 1)
