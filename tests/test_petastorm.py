import datetime
import pickle
import subprocess
from decimal import Decimal

import dill  # noqa: F401 - importing it changes Python's pickler, as happens in many programs
import numpy as np
import pytest

import trimtab
from support import ROOT, materialized, project, table, whole
from trimtab.ingest import writing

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


def rows_of(folder):
    data = trimtab.open_dataset(folder)
    columns = whole(data)
    fields = [field for field in data.layout.fields if field.name != "_row_id"]
    return [{field.column: columns[field.name][index] for field in fields} for index in range(data.num_rows)]


def as_python(value):
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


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


def test_the_real_make_reader_returns_what_open_dataset_does(spark, written, tmp_path):
    subprocess.run(["make", "--silent", ".venvs/petastorm/.installed"], cwd=ROOT, check=True)
    frame = table(300).assign(image=np.random.default_rng(0).integers(0, 256, (300, 4)).tolist())
    file = project(tmp_path, source="d.parquet", features={"x": None, "colour": None, "image": {"shape": [2, 2]}})
    frame.to_parquet(tmp_path / "d.parquet")
    _, output, _ = materialized(spark, file)
    folders = [written, output / "train", output / "validation", output / "test"]

    script = [ROOT / ".venvs/petastorm/bin/python", ROOT / "tests/read_with_petastorm.py"]
    done = subprocess.run([*script, tmp_path / "rows", *folders], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    for folder, theirs in zip(folders, pickle.loads((tmp_path / "rows").read_bytes()), strict=True):
        ours = rows_of(folder)
        assert len(theirs) == len(ours) > 0
        for their_row, our_row in zip(theirs, ours, strict=True):
            assert their_row.keys() == our_row.keys()
            for name, value in our_row.items():
                dtype, their_value = their_row[name] if isinstance(their_row[name], tuple) else (None, their_row[name])
                assert their_value == as_python(value), name
                if isinstance(value, np.ndarray | np.number):
                    assert dtype == str(value.dtype), name
