"""The parsers of metadata and array headers, on input that no writer made. FUZZ_EXAMPLES makes the search longer."""

import contextlib
import copy
import json
import os
import pickle
import sys
from collections import OrderedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.foreign import foreign_dataset, image_file, saved
from support.projects import whole, write_files
from trimtab import InputError, open_dataset
from trimtab.dataset.format import arrow_lists, codecs, unischema
from trimtab.dataset.format.layout import Field
from trimtab.dataset.format.pickles import PickleRefused, describe
from trimtab.dataset.format.ragged import Ragged
from trimtab.dataset.format.unischema import ALLOWED, load_fields
from trimtab.serving.columns import ColumnError

fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)))

FIELDS = [
    Field("id", "int64"),
    Field("grid", "float32", (None, 2), "ndarray", True),
    Field("photo", "uint8", (2, 2, 3), "image", image_format="jpeg"),
]
SOUND = unischema.dump(FIELDS)


def calling(module, name, *arguments):
    return b"c%s\n%s\n" % (module.encode(), name.encode()) + pickle.dumps(arguments, 0)[:-1] + b"R."


HOSTILE = {
    "os.mkdir": lambda place: calling("os", "mkdir", place),
    "builtins.eval": lambda place: calling("builtins", "eval", f"open({place!r}, 'w')"),
    "builtins.open": lambda place: calling("builtins", "open", place, "w"),
    "numpy.savetxt": lambda place: calling("numpy", "savetxt", place, [1]),
    "posix.mkdir": lambda place: b"(V%s\niposix\nmkdir\n." % place.encode(),
    "io.FileIO": lambda place: b"\x80\x04Vio\nVFileIO\n\x93V%s\nVw\n\x86R." % place.encode(),
    "collections._sys.modules": lambda place: b"\x80\x04Vcollections\nV_sys.modules\n\x93.",
    "__builtin__.open": lambda place: SOUND[:-1] + calling("__builtin__", "open", place, "w"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_pickle_that_names_anything_else_is_refused_and_nothing_runs(tmp_path, name):
    place = tmp_path / "ran"
    hostile = HOSTILE[name](str(place))
    with pytest.raises(InputError, match=f"names '{name}', which is not on the allow-list"):
        open_dataset(foreign_dataset(tmp_path / "d", [], {"id": [1]}, hostile))
    assert not place.exists()
    if str(place).encode() in hostile and not hostile.startswith(SOUND[:-1]):
        made = pickle.loads(hostile)  # What the refusal prevented.
        getattr(made, "close", bool)()
        assert place.exists()


def test_even_an_allowed_name_is_never_imported_or_called():
    assert load_fields(SOUND) == FIELDS and "petastorm" not in sys.modules
    assert describe(calling("builtins", "bytearray", 10**15), ALLOWED).arguments == (10**15,)


@pytest.mark.parametrize("protocol", range(6))
def test_every_protocol_is_described_as_pickle_loads_it(protocol):
    plain = {"é": [1, -300, 70_000, 2**70, 1.5, None, True, (), (1,), (1, 2), (1, 2, 3), (1, 2, 3, 4)], "b": {}}
    found = describe(pickle.dumps([plain, plain, OrderedDict(a=1, b=2)], protocol), ALLOWED)
    assert found[:2] == [plain, plain] and found[2].items == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"Nr\xff\xff\xff\x7f.",  # A memo index that makes the C unpickler allocate gigabytes.
        b"\x80\x04\x8e\xff\xff\xff\xff\xff\xff\xff\x7f",
        b"})" + b"\x85" * 100_000 + b"Ns.",  # A key whose hash overflows the stack.
        b"cnumpy\nint8\n}b.",  # State for a class itself.
        b"\x80\x02\x82\x01.",
        b"Pid\n.",
        b"N" * (17 << 20),
    ],
    ids=lambda data: repr(data[:12]),
)
def test_odd_pickles_are_refused(data):
    with pytest.raises(PickleRefused):
        load_fields(data)


@st.composite
def mutated(draw, sound):
    data = bytearray(sound)
    pieces = st.binary(max_size=3) | st.sampled_from([b"9" * 12, b"0", b"-", b",", b"(", b"N", b"R", b"]", b"\xff" * 4])
    for _ in range(draw(st.integers(1, 3))):
        at, piece = draw(st.integers(0, len(data))), draw(pieces)
        data[at : at + draw(st.sampled_from([len(piece), len(piece), 0, 1, 20]))] = piece
    return bytes(data)


@fuzz
@given(mutated(SOUND))
def test_a_damaged_pickle_gives_fields_or_a_refusal(data):
    with contextlib.suppress(PickleRefused):
        assert all(isinstance(field.name, str) and isinstance(field.dtype, str) for field in load_fields(data))


GRID = np.arange(6, dtype=np.uint8).reshape(3, 2)
VALUES = [
    (Field("c", "uint8", (3, 2), "ndarray"), saved(GRID)),
    (Field("c", "uint8", (None, 2), "ndarray"), saved(GRID)),
    (Field("c", "uint8", (None, None), "ndarray", True), saved(GRID)),
    (Field("c", "str", (None,), "ndarray"), saved(np.array(["ab", "é"]))),
    (Field("c", "uint8", (3, 2), "compressed_ndarray"), saved(GRID, np.savez_compressed)),
    (Field("c", "uint8", (None, None), "image"), image_file(GRID)),
]


@fuzz
@given(st.sampled_from(VALUES).flatmap(lambda pair: st.tuples(st.just(pair), mutated(pair[1]))), st.booleans())
def test_a_damaged_array_gives_rows_that_fit_the_field_or_a_refusal(case, comes_first):
    (field, sound), damaged = case
    column = pa.array([damaged, sound] if comes_first else [sound, damaged])
    with contextlib.suppress(ColumnError):
        rows = codecs.decode(column, field)
        assert np.array_equal(rows[int(comes_first)], codecs.decode(pa.array([sound]), field)[0])
        assert all(row.ndim == len(field.shape) or not row.size for row in rows)
    with contextlib.suppress(ColumnError), codecs.naming_column("c"):
        arrow_lists.to_arrow(column, field, arrow_lists.arrow_type(field, column.type)).validate(full=True)


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    columns = {"id": np.arange(3), "grid": GRID, "ragged": Ragged.from_lengths(np.arange(3.0), np.arange(3))}
    folder = write_files(tmp_path_factory.mktemp("ours"), columns, [2, 1], 2)
    schema = pq.read_schema(folder / "_common_metadata")
    return folder, schema, json.loads(schema.metadata[b"trimtab.dataset"])


def opened_with(ours, description):
    folder, schema, _ = ours
    pq.write_metadata(schema.with_metadata({"trimtab.dataset": description}), folder / "_common_metadata")
    return open_dataset(folder)


WORDS = ["", "..", "image", "list", "plain", "ndarray", "str", "bytes", "decimal", "object", "int8", "float16", "id"]
LEAVES = st.none() | st.booleans() | st.integers(-1, 3) | st.integers() | st.floats() | st.sampled_from(WORDS)
JSON = st.recursive(LEAVES | st.text(max_size=3), lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=3)


@fuzz
@given(data=st.data())
def test_a_changed_description_gives_every_row_or_a_refusal(ours, data):
    description = holder = copy.deepcopy(ours[2])
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not (isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 5))):
            break
        holder = holder[key]
    holder[key] = data.draw(JSON)
    with contextlib.suppress(InputError):
        dataset = opened_with(ours, json.dumps(description))
        assert {len(values) for values in whole(dataset).values()} == {dataset.num_rows}
        assert sum(dataset.read_table(piece).num_rows for piece in dataset.row_groups()) == dataset.num_rows


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"format": 2', '"format": 3'), "format 3, and this release reads 2"),
        (lambda text: text.replace("part-00000", "../part-00000"), "not valid"),
        (lambda text: text.replace('"row_groups": [2]', '"row_groups": [2000000000]'), "2 rows, not 2000000000"),
        (lambda text: text.replace('"shape": [2]', '"shape": [1000000, 1000000]'), "limit is 256 MiB"),
        (lambda text: "[" * 100_000, "not valid"),
    ],
)
def test_odd_descriptions_are_refused(ours, change, message):
    with pytest.raises(InputError, match=message):
        whole(opened_with(ours, change(json.dumps(ours[2]))), shuffle=True)
