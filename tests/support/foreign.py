"""Datasets in the library's format with any content, and the real library's environment."""

import io
import json
import pickle
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from support.projects import ROOT, whole
from trimtab import open_dataset
from trimtab.dataset.format import unischema


def foreign_dataset(folder, fields, columns, pickled=None, group_rows=None):
    folder.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    pq.write_table(table, folder / "part-0.parquet", row_group_size=group_rows)
    entries = {
        "dataset-toolkit.unischema.v1": unischema.dump(fields) if pickled is None else pickled,
        "dataset-toolkit.num_row_groups_per_file.v1": json.dumps(
            {"part-0.parquet": pq.read_metadata(folder / "part-0.parquet").num_row_groups}
        ),
    }
    pq.write_metadata(table.schema.with_metadata(entries), folder / "_common_metadata")
    return folder


def saved(array, save=np.save):
    buffer = io.BytesIO()
    save(buffer, arr=array)
    return buffer.getvalue()


def image_file(pixels, kind="png", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()


@cache
def petastorm_python():
    subprocess.run(["make", "--silent", "petastorm"], cwd=ROOT, check=True)
    return ROOT / ".venvs/petastorm/bin/python"


def run_with_petastorm(script, *arguments):
    done = subprocess.run(
        [petastorm_python(), Path(__file__).with_name(script), *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def read_with_petastorm(scratch, folders):
    """For each folder, `make_reader`'s rows and `make_batch_reader`'s batches."""
    run_with_petastorm("read_with_petastorm.py", scratch / "rows", *folders)
    return pickle.loads((scratch / "rows").read_bytes())


def rows_of(folder):
    data = open_dataset(folder)
    columns = whole(data) if data.num_rows else {}
    fields = [field for field in data.layout.fields if field.name != "_row_id"]
    return [{field.column: columns[field.name][index] for field in fields} for index in range(data.num_rows)]


def as_python(value):
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def assert_same_rows(theirs, ours):
    assert len(theirs) == len(ours) > 0
    for their_row, our_row in zip(theirs, ours, strict=True):
        assert their_row.keys() == our_row.keys()
        for name, value in our_row.items():
            dtype, their_value = their_row[name] if isinstance(their_row[name], tuple) else (None, their_row[name])
            assert their_value == as_python(value), name
            if isinstance(value, np.ndarray | np.number):
                assert dtype == str(value.dtype), name
