"""A pandas frame as an Arrow table in the types that Spark and the datasets have, and as a dataset."""

import math
import sys
from typing import Any

import numpy as np
import pyarrow as pa

from trimtab.dataset import writer
from trimtab.dataset.reader import Dataset
from trimtab.errors import InputError, brief
from trimtab.serving import ColumnError
from trimtab.store.location import Location

_FILE_BYTES = 64 << 20


def is_pandas(frame: Any) -> bool:
    """Does not import pandas to find out."""
    return "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame)


def to_arrow(frame: Any) -> pa.Table:
    """The columns, named by text, without the index. A NaN is a null, and a cell that is an array is nested lists."""
    names = [str(name) for name in frame.columns]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The frame has two columns named '{repeated[0]}'. Rename or drop one.")
    if not names:
        raise InputError("The frame has no columns. Pass one with rows and columns in it.")
    return pa.table({name: _column(name, frame.iloc[:, index]) for index, name in enumerate(names)})


def write_frame(frame: Any, root: Location, shuffle: bool, seed: int) -> Dataset:
    """As `write_dataset`, in this process."""
    table = to_arrow(frame)
    order = np.random.default_rng(seed).permutation(len(table)) if shuffle else np.arange(len(table))
    group_rows = writer.rows_per_group(table.nbytes / max(1, len(table)))
    files = max(1, min(len(table), math.ceil(table.nbytes / _FILE_BYTES)))
    try:
        for column in table.schema:
            writer.check_storable(column.name, column.type)
        writer.start_dataset(root)
        written = []
        for number, rows in enumerate(np.array_split(order, files)):
            file, part = writer.FileWriter(root, f"part-{number:05d}.parquet", group_rows), table.take(rows)
            file.write({name: part[name].combine_chunks() for name in part.column_names})
            written.append(file.close())
    except ColumnError as error:
        raise InputError(f"write_dataset: {error}") from None
    return Dataset(root, writer.finish_dataset(root, written))


def _column(name: str, cells: Any) -> pa.ChunkedArray:
    try:
        has_tensors = cells.dtype == object and any(isinstance(cell, np.ndarray) and cell.ndim > 1 for cell in cells)
        values = _tensors(cells) if has_tensors else pa.array(cells, from_pandas=True)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        if isinstance(values.type, pa.BaseExtensionType):
            raise TypeError(f"its type is {cells.dtype}")
        values = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
        return values.cast(pa.string()) if values.type == pa.large_string() else values
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"Column '{name}' cannot be stored ({brief(error, 200)}). Give it one type of number, text, time or "
            "array, as `astype` does, or drop it."
        ) from None


def _tensors(cells: Any) -> pa.Array:
    """Arrow takes only arrays of one axis, and Python's lists would lose the arrays' type."""
    is_missing = cells.isna().to_numpy()
    arrays = [np.asarray(cell) for cell in cells[~is_missing]]
    if len({array.ndim for array in arrays}) > 1:
        raise ValueError("its arrays differ in their number of axes")
    values = pa.array(np.concatenate([array.ravel() for array in arrays]))
    for axis in range(arrays[0].ndim - 1, 0, -1):
        lengths = np.concatenate([np.full(math.prod(array.shape[:axis]), array.shape[axis]) for array in arrays])
        values = pa.ListArray.from_arrays(pa.array(np.r_[0, lengths.cumsum()], pa.int32()), values)
    lengths = np.zeros(len(cells), np.int64)
    lengths[~is_missing] = [len(array) for array in arrays]
    return pa.ListArray.from_arrays(pa.array(np.r_[0, lengths.cumsum()], pa.int32()), values, mask=pa.array(is_missing))
