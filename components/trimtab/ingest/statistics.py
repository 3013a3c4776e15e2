"""One pass over the table that gathers what the encoding is fitted on. Only summaries reach the driver."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from trimtab.ingest.names import at
from trimtab.ingest.selection import Selected
from trimtab.serving import columns
from trimtab.serving.columns import Array

SPLIT = "_split"
"""An index into `SPLITS`; or, for a dropped row, -1 less the index of the selected column that it lacks."""
MAX_CLASSES = 10_000

_SCHEMA = pa.schema({"column": pa.int32(), "key": pa.string(), "rows": pa.int64()})
_SUMMARY = -1


@dataclass
class Moments:
    """Of finite values. Merges exactly, also where the mean dwarfs the spread."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    def add(self, values: Array) -> None:
        values = values[np.isfinite(values)].astype(np.float64)
        if values.size:
            with np.errstate(over="ignore"):
                self.merge(Moments(values.size, float(values.mean()), float(values.var()) * values.size))

    def merge(self, other: "Moments") -> None:
        if other.count:
            total, gap = self.count + other.count, other.mean - self.mean
            self.squares += other.squares + gap * gap * self.count * other.count / total
            self.mean += gap * other.count / total
            self.count = total


@dataclass
class ColumnStatistics:
    moments: Moments = field(default_factory=Moments)
    """Of training rows."""
    train_range: list[float] = field(default_factory=list)
    """A tensor's least and greatest finite element in training rows."""
    fits_a_byte: bool = True
    """A tensor's elements in all splits: it decides how they are stored, not what the model is fed."""
    shapes: list[list[int]] = field(default_factory=list)
    missing: int = 0
    not_finite: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    """Training rows of each key, the most frequent first, one more than the limit. Classes come from all splits."""

    def merge(self, other: "ColumnStatistics") -> None:
        self.moments.merge(other.moments)
        ends = self.train_range + other.train_range
        self.train_range = [min(ends), max(ends)] if ends else []
        self.fits_a_byte &= other.fits_a_byte
        self.shapes += [shape for shape in other.shapes if shape not in self.shapes][: 4 - len(self.shapes)]
        self.missing += other.missing
        self.not_finite += other.not_finite


def gather(frame: DataFrame, selected: Sequence[Selected]) -> tuple[list[ColumnStatistics], Counter[int]]:
    """Each selected column's statistics, and the number of rows for each value of `_split`."""

    def summarise(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        statistics, splits = [ColumnStatistics() for _ in selected], Counter[int]()
        for batch in batches:
            split = batch.column(SPLIT).to_numpy()
            splits.update(dict(zip(*(part.tolist() for part in np.unique(split, return_counts=True)), strict=True)))
            kept = batch if (split >= 0).all() else batch.filter(pa.array(split >= 0))
            in_training = split[split >= 0] == 0
            for index, column in enumerate(selected):
                raw = kept.column(at(column.index))
                if column.kind in ("category", "class"):
                    yield _key_counts(index, column, raw, in_training, statistics[index])
                else:
                    statistics[index].merge(_measure(column, raw, in_training))
        task = TaskContext.get()
        summary = json.dumps([task and task.partitionId(), list(map(asdict, statistics)), list(splits.items())])
        yield pa.record_batch([[_SUMMARY], [summary], [0]], _SCHEMA)

    limits = [MAX_CLASSES if column.kind == "class" else column.settings.max_values for column in selected]
    rank = F.row_number().over(Window.partitionBy("column").orderBy(F.desc("rows"), "key"))
    found = (
        frame.select(SPLIT, *(at(column.index) for column in selected))
        .mapInArrow(summarise, "column int, key string, rows long")
        .groupBy("column", "key")
        .agg(F.sum("rows").alias("rows"))
        .withColumn("rank", rank)
        .where((F.col("column") == _SUMMARY) | (F.col("rank") <= F.get(F.lit(limits), F.col("column")) + 1))
        .collect()
    )
    totals, split_rows = [ColumnStatistics() for _ in selected], Counter[int]()
    for index, key, rows, _ in sorted(found, key=lambda row: row["rank"]):
        if index != _SUMMARY:
            totals[index].counts[key] = rows
            continue
        _, parts, splits = json.loads(key)
        split_rows.update(dict(splits))
        for total, part in zip(totals, parts, strict=True):
            total.merge(ColumnStatistics(**{**part, "moments": Moments(**part["moments"])}))
    return totals, split_rows


def _key_counts(
    index: int, column: Selected, raw: pa.Array, in_training: Array, statistics: ColumnStatistics
) -> pa.RecordBatch:
    keys = columns.keys(raw, column.name, column.value_type)
    statistics.missing += keys.null_count
    table = pa.table({"key": keys, "rows": in_training.astype(np.int64)})
    table = table.filter(pc.and_(keys.is_valid(), pa.array(in_training | (column.kind == "class"))))
    counts = table.group_by("key", use_threads=False).aggregate([("rows", "sum")])
    parts = [np.full(counts.num_rows, index, np.int32), *(columns.plain(counts[name]) for name in ("key", "rows_sum"))]
    return pa.record_batch(parts, _SCHEMA)


def _measure(column: Selected, raw: pa.Array, in_training: Array) -> ColumnStatistics:
    found = ColumnStatistics()
    if column.kind == "number":
        values = columns.numbers(raw, column.name)
        found.missing, found.not_finite = int(np.isnan(values).sum()), int(np.isinf(values).sum())
        found.moments.add(values[in_training])
        return found
    values, shape = columns.tensor_rows(raw, column.name)
    found.missing = raw.null_count
    if not len(values):
        return found
    found.shapes = [list(shape)]
    training = values[in_training[raw.is_valid().to_numpy(zero_copy_only=False)]]
    if values.dtype.kind == "f":
        found.not_finite = int((~np.isfinite(values)).any(axis=1).sum())
        training = training[np.isfinite(training)]
    found.fits_a_byte = bool(values.size and values.dtype.kind in "iu" and values.min() >= 0 and values.max() <= 255)
    found.train_range = [float(training.min()), float(training.max())] if training.size else []
    if column.is_label:
        found.moments.add(training.ravel())
    return found
