"""Has the executors write a frame's rows, in order, as the files of one or more datasets."""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from trimtab.dataset import writer
from trimtab.dataset.format.layout import Layout
from trimtab.dataset.metadata import STARTED_FILE
from trimtab.dataset.reader import Dataset
from trimtab.dataset.writer import Columns, FileWriter, WrittenFile
from trimtab.errors import InputError
from trimtab.ingest.spark.connect import pinned, with_columns
from trimtab.ingest.spark.errors import worded_errors
from trimtab.ingest.spark.internals import to_arrow_schema
from trimtab.ingest.spark.names import at, positional
from trimtab.ingest.spark.session import same_python_locally
from trimtab.ingest.spark.versions import in_partitions, to_arrow
from trimtab.ingest.splitting import ordering
from trimtab.ingest.splitting.ordering import ORDER
from trimtab.store.location import Location

FILE_BYTES = 64 << 20
_ATTEMPT = "_attempt-"
_RENAMES_AT_ONCE = 32
"""An object store renames by copying, which takes it a while."""

_SAMPLE_ROWS = 32
_WIDEST_VECTOR = 100_000


@dataclass(frozen=True)
class Target:
    """A dataset, and how a batch of the frame becomes its columns."""

    root: Location
    columns: Callable[[pa.RecordBatch], Columns]


@dataclass(frozen=True)
class Part:
    """Some of the frame's rows. Each target gets them all."""

    rows: int
    targets: Sequence[Target]


def write_parts(
    frame: DataFrame, part_index: Column, share: Column, parts: Sequence[Part], row_bytes: float
) -> list[Layout]:
    """Returns each part's first target's layout. `share` rises from 0 to 1 with `_order`, and chooses a row's file."""
    counts = [max(1, int(np.ceil(part.rows * row_bytes / FILE_BYTES))) for part in parts]
    firsts = np.cumsum([0, *counts]).tolist()
    group_rows = writer.rows_per_group(row_bytes)

    def write_file(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        task = TaskContext.get()
        assert task
        index = int(np.searchsorted(firsts, task.partitionId(), side="right")) - 1
        name = _attempt_name(task.partitionId() - firsts[index], task.taskAttemptId())
        if written := _write(batches, parts[index].targets, name, group_rows):
            yield pa.record_batch([pa.array([pickle.dumps((index, written))])], ["written"])

    for part in parts:
        for target in part.targets:
            writer.start_dataset(target.root)
    file = F.get(F.lit(firsts), part_index) + F.floor(share * F.get(F.lit(counts), part_index))
    ordered = in_partitions(frame, firsts[-1], file.cast("int")).sortWithinPartitions(ORDER)
    results = [pickle.loads(row[0]) for row in ordered.mapInArrow(write_file, "written binary").collect()]

    layouts = []
    no_rows = pa.RecordBatch.from_pylist([], to_arrow_schema(frame.schema))
    for index, part in enumerate(parts):
        files = [written for owner, written in results if owner == index]
        files = files or [_write(iter([no_rows]), part.targets, _attempt_name(0, 0), group_rows)]
        if (rows := sum(sum(written[0].file.row_groups) for written in files)) != part.rows:
            raise RuntimeError(f"{part.rows} rows were counted but {rows} written: the source changed meanwhile")
        finished = [_finish(target.root, [f[i] for f in files]) for i, target in enumerate(part.targets)]
        layouts.append(finished[0])
    return layouts


def discard(folder: Location) -> None:
    """Deletes the rows of the unfinished datasets below a folder. They stay marked as unfinished."""
    files = folder.files()
    for name in files:
        if name.endswith(".parquet") and f"{name.partition('/')[0]}/{STARTED_FILE}" in files:
            (folder / name).delete_file()


def _attempt_name(number: int, attempt: int) -> str:
    """Each attempt at a task has a file of its own, since an earlier one may still be writing.

    `attemptNumber` will not do: it starts at 0 again when a stage is retried. Readers pass over a name that starts
    with `_`, so an attempt that outlives the job does no harm either.
    """
    return f"{_ATTEMPT}{attempt}-part-{number:05d}.parquet"


def _finish(root: Location, accepted: Sequence[WrittenFile]) -> Layout:
    """Gives the accepted attempts' files their lasting names, so that a dataset does not show how its tasks ran."""

    def renamed(written: WrittenFile) -> WrittenFile:
        name = written.file.path.removeprefix(_ATTEMPT).partition("-")[2]
        (root / written.file.path).move_to(root / name)
        return replace(written, file=replace(written.file, path=name))

    with ThreadPoolExecutor(_RENAMES_AT_ONCE) as pool:
        files = list(pool.map(renamed, accepted))
    for name in root.children():
        if name.startswith(_ATTEMPT):
            (root / name).delete_file()
    return writer.finish_dataset(root, files)


def _write(
    batches: Iterator[pa.RecordBatch], targets: Sequence[Target], name: str, group_rows: int
) -> list[WrittenFile]:
    writers: list[FileWriter] = []
    for batch in batches:
        writers = writers or [FileWriter(target.root, name, group_rows) for target in targets]
        for target, file_writer in zip(targets, writers, strict=True):
            file_writer.write(target.columns(batch))
    return [file_writer.close() for file_writer in writers]


def write_dataset(frame: DataFrame, uri: str | os.PathLike[str], shuffle: bool = True, seed: int = 0) -> Dataset:
    """Writes the columns as they are to an empty or new folder, and opens the result.

    Arrays are stored in `NdarrayCodec`, and Spark ML vectors as dense arrays.
    The executors write, so Trimtab must be installed on them and they must reach `uri`.
    """
    root, names = Location.of(uri), frame.columns
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The frame has two columns named '{repeated[0]}'. Rename or drop one.")
    with worded_errors("write_dataset"), same_python_locally(frame.sparkSession), ExitStack() as stack:
        vectors = [at(index) for index, column in enumerate(frame.schema) if column.dataType.simpleString() == "vector"]
        for column in to_arrow_schema(_with_arrays(positional(frame), vectors).toDF(*names).schema):
            writer.check_storable(column.name, column.type)
        held = stack.enter_context(pinned(ordering.numbered(positional(frame), with_content=shuffle))).persist()
        stack.callback(held.unpersist)
        count, rows = ordering.in_drawn_order(held, seed) if shuffle else (held.count(), held)
        _refuse_wide_vectors(held, {at(i): name for i, name in enumerate(names) if at(i) in vectors})
        target = Target(root, lambda batch: {name: batch.column(at(i)) for i, name in enumerate(names)})
        row_bytes = _row_bytes(_with_arrays(rows, vectors))
        share = ordering.order_share(held, shuffle)
        [layout] = write_parts(_with_arrays(rows, vectors), F.lit(0), share, [Part(count, [target])], row_bytes)
    return Dataset(root, layout)


def _row_bytes(rows: DataFrame) -> float:
    """From the first rows in the order, so it does not depend on partitioning."""
    sample = to_arrow(rows.orderBy(ordering.ORDER).limit(_SAMPLE_ROWS))
    return float(sample.nbytes / max(1, sample.num_rows))


def _with_arrays(rows: DataFrame, vectors: list[str]) -> DataFrame:
    return with_columns(rows, {name: F.when(F.col(name).isNotNull(), vector_to_array(F.col(name))) for name in vectors})


def _refuse_wide_vectors(rows: DataFrame, names: dict[str, str]) -> None:
    for column, name in names.items():
        [[width]] = rows.agg(F.max(F.unwrap_udt(column)["size"])).collect()
        if (width or 0) > _WIDEST_VECTOR:
            raise InputError(
                f"Column '{name}' holds sparse vectors {width:,} wide, and at most {_WIDEST_VECTOR:,} are stored as "
                "dense arrays. Write the indices and values that pyspark.sql.functions.unwrap_udt gives as two columns."
            )
