import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.foreign import foreign_dataset
from support.projects import ROOT, trimtab, whole, write_files
from trimtab import InputError, open_dataset
from trimtab.dataset.format import checksums
from trimtab.dataset.format.layout import Field
from trimtab.dataset.readers import open_for_training
from trimtab.store.location import Location

DAMAGE = {
    "missing": lambda file: file.unlink(),
    "empty": lambda file: file.write_bytes(b""),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-1]),
    "longer": lambda file: file.write_bytes(file.read_bytes() * 2),
}


def flip(file, position):
    content = bytearray(file.read_bytes())
    content[position] ^= 1
    file.write_bytes(content)


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "d", {"x": np.arange(12.0)}, [4, 4, 4], 2)


def assert_is_named(folder, name):
    for use in (whole, lambda data: data.verify()):
        with pytest.raises(InputError, match=name):
            use(open_dataset(folder))


def test_a_change_to_any_byte_of_a_data_file_is_named(folder):
    file = folder / "part-00001.parquet"
    data = open_dataset(folder)
    pieces = [piece for piece in data.row_groups() if piece.file == 1]
    for position in range(file.stat().st_size):
        flip(file, position)
        with pytest.raises(InputError, match=r"part-00001\.parquet"):
            [data.read(piece, data.layout.fields) for piece in pieces]
        flip(file, position)
    data.verify()


def test_a_change_to_any_byte_of_the_metadata_is_refused_or_changes_nothing(folder):
    file, layout, refused = folder / "_common_metadata", open_dataset(folder).layout, 0
    for position in range(0, file.stat().st_size, 3):
        flip(file, position)
        try:
            assert open_for_training(Location.of(folder), "arrow").layout == layout, position
        except InputError:
            refused += 1
        flip(file, position)
    assert refused > 100


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_missing_or_resized_file_is_named(folder, damage):
    DAMAGE[damage](folder / "part-00001.parquet")
    assert_is_named(folder, "part-00001.parquet")


def test_a_sound_file_in_anothers_place_is_named_with_all_other_damage(folder):
    assert (folder / "part-00001.parquet").stat().st_size == (folder / "part-00002.parquet").stat().st_size
    assert "Every file matches" in trimtab("inspect", folder, "--verify").stdout
    shutil.copy(folder / "part-00002.parquet", folder / "part-00001.parquet")
    assert_is_named(folder, "part-00001.parquet")
    flip(folder / "part-00002.parquet", -20)
    done = trimtab("inspect", folder, "--verify")
    assert done.returncode == 2 and "Also unreadable: part-00002.parquet." in done.stderr


def test_a_column_is_read_and_checked_without_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "_BLOCK_BYTES", 1000)
    values = dict(zip("abcd", np.random.default_rng(0).random((4, 300)), strict=True)) | {"e": np.ones(300, bool)}
    data = open_dataset(write_files(tmp_path, values, [300], 100))
    assert all(np.array_equal(found, values[name]) for name, found in whole(data).items())
    chunk = pq.read_metadata(tmp_path / "part-00000.parquet").row_group(1).column(0)
    flip(tmp_path / "part-00000.parquet", chunk.data_page_offset + 200)
    assert np.array_equal(whole(data, columns=["d"])["d"], values["d"])
    with pytest.raises(InputError, match=r"row group 1: bytes .* are not the ones that were written"):
        whole(data, columns=["a"])


def test_a_split_without_its_metadata_is_not_taken_for_plain_parquet(folder):
    (folder / "_common_metadata").unlink()
    with pytest.raises(InputError, match="_common_metadata is missing"):
        open_for_training(Location.of(folder), "arrow")


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_dataset_from_before_checksums_is_checked_by_size(tmp_path, damage):
    [stored] = (ROOT / "tests/stored/format-1").glob("**/dataset/train")
    DAMAGE[damage](shutil.copytree(stored, tmp_path / "d") / "part-00000.parquet")
    assert_is_named(tmp_path / "d", "part-00000.parquet")


@pytest.mark.parametrize("damage", ["missing", "empty", "cut short", "page"])
def test_damage_to_a_dataset_of_the_library_is_named(tmp_path, damage):
    values = {"x": np.random.default_rng(0).random(100)}
    foreign_dataset(tmp_path, [Field("x", "float64")], values)
    shutil.copy(tmp_path / "part-0.parquet", tmp_path / "other.parquet")
    pq.write_table(pa.table(values), tmp_path / "part-0.parquet", write_page_checksum=True)  # As Spark does.
    assert len(whole(open_dataset(tmp_path))["x"]) == 200
    DAMAGE.get(damage, lambda file: flip(file, 200))(tmp_path / "part-0.parquet")
    assert_is_named(tmp_path, "part-0.parquet")
