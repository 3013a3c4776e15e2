"""Has the executors write a frame's rows, in order, as the files of one or more datasets."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from trimtab.dataset.format.layout import Layout
from trimtab.dataset.metadata import STARTED_FILE
from trimtab.dataset.writer import Columns, FileWriter, WrittenFile, finish_dataset, rows_per_group, start_dataset
from trimtab.ingest.spark.internals import to_arrow_schema
from trimtab.ingest.splitting.ordering import ORDER
from trimtab.store.location import Location

FILE_BYTES = 64 << 20
_FILE, _ATTEMPT = "_file", "_attempt-"
_RENAMES_AT_ONCE = 32
"""An object store renames by copying, which takes it a while."""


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
    group_rows = rows_per_group(row_bytes)

    def write_file(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        task = TaskContext.get()
        assert task
        index = int(np.searchsorted(firsts, task.partitionId(), side="right")) - 1
        name = _attempt_name(task.partitionId() - firsts[index], task.taskAttemptId())
        if written := _write(batches, parts[index].targets, name, group_rows):
            yield pa.record_batch([pa.array([pickle.dumps((index, written))])], ["written"])

    for part in parts:
        for target in part.targets:
            start_dataset(target.root)
    file = F.get(F.lit(firsts), part_index) + F.floor(share * F.get(F.lit(counts), part_index))
    ordered = frame.withColumn(_FILE, file.cast("int")).repartitionById(firsts[-1], _FILE).sortWithinPartitions(ORDER)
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
        root.filesystem.move((root / written.file.path).path, (root / name).path)
        return replace(written, file=replace(written.file, path=name))

    with ThreadPoolExecutor(_RENAMES_AT_ONCE) as pool:
        files = list(pool.map(renamed, accepted))
    for name in root.children():
        if name.startswith(_ATTEMPT):
            (root / name).delete_file()
    return finish_dataset(root, files)


def _write(
    batches: Iterator[pa.RecordBatch], targets: Sequence[Target], name: str, group_rows: int
) -> list[WrittenFile]:
    writers: list[FileWriter] = []
    for batch in batches:
        writers = writers or [FileWriter(target.root, name, group_rows) for target in targets]
        for target, writer in zip(targets, writers, strict=True):
            writer.write(target.columns(batch))
    return [writer.close() for writer in writers]
