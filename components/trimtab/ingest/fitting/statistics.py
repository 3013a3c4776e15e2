"""One pass over the table that gathers what the encoding is fitted on. Only summaries reach the driver."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from trimtab.ingest.fitting.vocabularies import counted_under
from trimtab.ingest.selection import Selected
from trimtab.ingest.spark.names import at
from trimtab.serving import Array, columns, images, sparse
from trimtab.serving.kinds.sequence import steps
from trimtab.serving.kinds.text import tokenized
from trimtab.serving.kinds.time import days
from trimtab.serving.terms import terms

SPLIT = "_split"
"""An index into `SPLITS`; or, for a dropped row, -1 less the index of the selected column that it lacks."""
MAX_CLASSES = 10_000
_DEFAULT_VALUES, _MOST_UNASKED_STEPS, _MOST_BROKEN = 10_000, 10_000, 5
_DEFAULT_TERMS, _MOST_UNASKED_TOKENS = 50_000, 256

_SCHEMA = pa.schema({"column": pa.int32(), "key": pa.string(), "rows": pa.int64()})
_SUMMARY = -1


@dataclass
class Moments:
    """The moments of finite values. They merge exactly, also where the mean dwarfs the spread."""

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
    """The least and the greatest finite value or element in training rows."""
    fits_a_byte: bool = True
    """A tensor's elements in all splits: it decides how they are stored, not what the model is fed."""
    lengths: list[int] = field(default_factory=list)
    """The least and the greatest of the outermost lists' lengths, or of the vectors' widths."""
    step_shapes: list[list[int]] = field(default_factory=list)
    """A few of the shapes that the lists' items have, or the images."""
    too_long: int = 0
    """Rows that a sequence would cut."""
    other_lengths: list[int] = field(default_factory=list)
    """For a label of lists, the selected columns that are not as long as it is in every row."""
    rows: int = 0
    """That `stored_bytes` are of. For text, these are the training rows."""
    stored_bytes: int = 0
    images: int = 0
    """That can be read."""
    side_sums: list[int] = field(default_factory=lambda: [0, 0])
    has_colour: bool = False
    broken: list[list[str]] = field(default_factory=list)
    """The SHA-256 of a few broken images, and what is wrong with each."""
    missing: int = 0
    not_finite: int = 0
    """Values other than missing ones that the data scan will reject."""
    counts: dict[str, int] = field(default_factory=dict)
    """Training rows of each key, most frequent first, one more than the limit. A label has all splits' keys."""

    @property
    def mean_bytes(self) -> int:
        return math.ceil(self.stored_bytes / max(1, self.rows))

    def merge(self, other: "ColumnStatistics") -> None:
        self.moments.merge(other.moments)
        ends = self.train_range + other.train_range
        self.train_range = [min(ends), max(ends)] if ends else []
        self.fits_a_byte &= other.fits_a_byte
        lengths = self.lengths + other.lengths
        self.lengths = [min(lengths), max(lengths)] if lengths else []
        self.step_shapes += [s for s in other.step_shapes if s not in self.step_shapes][: 4 - len(self.step_shapes)]
        self.other_lengths = sorted({*self.other_lengths, *other.other_lengths})
        self.side_sums = [own + more for own, more in zip(self.side_sums, other.side_sums, strict=True)]
        self.has_colour |= other.has_colour
        self.broken = sorted(self.broken + other.broken)[:_MOST_BROKEN]
        for name in ("too_long", "rows", "stored_bytes", "images", "missing", "not_finite"):
            setattr(self, name, getattr(self, name) + getattr(other, name))


def value_limit(column: Selected) -> int:
    default = _DEFAULT_TERMS if column.kind == "text" else _DEFAULT_VALUES
    return MAX_CLASSES if column.kind == "class" else column.settings.max_values or default


def length_limit(column: Selected) -> int:
    return column.settings.length or (_MOST_UNASKED_TOKENS if column.kind == "tokens" else _MOST_UNASKED_STEPS)


def gather(frame: DataFrame, selected: Sequence[Selected]) -> tuple[list[ColumnStatistics], Counter[int]]:
    """Each selected column's statistics, and the number of rows for each value of `_split`."""
    owners = counted_under(selected)

    def summarise(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        statistics, splits = [ColumnStatistics() for _ in selected], Counter[int]()
        for batch in batches:
            split = batch.column(SPLIT).to_numpy()
            splits.update(dict(zip(*(part.tolist() for part in np.unique(split, return_counts=True)), strict=True)))
            kept = batch if (split >= 0).all() else batch.filter(pa.array(split >= 0))
            in_training = split[split >= 0] == 0
            for index, column in enumerate(selected):
                raw = kept.column(at(column.index))
                if column.source_kind == "category" or column.has_tokens:
                    yield _key_counts(owners[index], column, raw, in_training, statistics[index])
                elif column.kind == "text":
                    yield _term_counts(index, raw, in_training, statistics[index])
                else:
                    statistics[index].merge(_MEASURES[column.source_kind](column, raw, in_training))
            statistics[-1].merge(_compare_lengths([kept.column(at(column.index)) for column in selected]))
        task = TaskContext.get()
        summary = json.dumps([task and task.partitionId(), list(map(asdict, statistics)), list(splits.items())])
        yield pa.record_batch([[_SUMMARY], [summary], [0]], _SCHEMA)

    used = frame.select(SPLIT, *(at(column.index) for column in selected))
    counts = used.mapInArrow(summarise, "column int, key string, rows long")
    found = most_frequent(counts, [value_limit(column) + 1 for column in selected]).collect()
    totals, split_rows = [ColumnStatistics() for _ in selected], Counter[int]()
    for index, key, rows, _ in sorted(found, key=lambda row: (row["rank"], row["key"])):
        if index != _SUMMARY:
            totals[index].counts[key] = rows
            continue
        _, parts, splits = json.loads(key)
        split_rows.update(dict(splits))
        for total, part in zip(totals, parts, strict=True):
            total.merge(ColumnStatistics(**{**part, "moments": Moments(**part["moments"])}))
    return [replace(own, counts=totals[owner].counts) for own, owner in zip(totals, owners, strict=True)], split_rows


def most_frequent(counts: DataFrame, limits: Sequence[int]) -> DataFrame:
    """Adds up the `rows` of each `column` and `key`. Keeps all summaries, and each column's `limits` by `rank`.

    Only for a constant bound does Spark's optimiser have each task drop its keys beyond it. Otherwise one task would
    get all of a column's keys to sort.
    """
    column = F.col("column")
    ranking = Window.partitionBy(column, F.when(column == _SUMMARY, F.col("key"))).orderBy(F.desc("rows"), "key")
    ranked = counts.groupBy("column", "key").agg(F.sum("rows").alias("rows"))
    ranked = ranked.withColumn("rank", F.row_number().over(ranking)).where(F.col("rank") <= max(limits))
    return ranked.where((column == _SUMMARY) | (F.col("rank") <= F.get(F.lit(list(limits)), column)))


def _key_counts(
    index: int, column: Selected, raw: pa.Array, in_training: Array, statistics: ColumnStatistics
) -> pa.RecordBatch:
    keys = columns.keys(raw.flatten() if column.has_tokens else raw, column.name, column.value_type)
    if column.has_tokens:
        statistics.merge(replace(_list_lengths(column, raw), not_finite=keys.null_count))
        in_training = np.repeat(in_training, columns.lengths(raw))
    else:
        statistics.missing += keys.null_count
    table = pa.table({"key": keys, "rows": in_training.astype(np.int64)})
    table = table.filter(pc.and_(keys.is_valid(), pa.array(in_training | column.is_label)))
    counts = table.group_by("key", use_threads=False).aggregate([("rows", "sum")])
    parts = [np.full(counts.num_rows, index, np.int32), *(columns.plain(counts[name]) for name in ("key", "rows_sum"))]
    return pa.record_batch(parts, _SCHEMA)


def _term_counts(index: int, raw: pa.Array, in_training: Array, statistics: ColumnStatistics) -> pa.RecordBatch:
    """How many training rows have each term."""
    rows, found = terms(raw.filter(pa.array(in_training)))
    found = found.dictionary_encode()
    size = max(1, len(found.dictionary))
    counts = np.bincount(np.unique(rows * size + found.indices.to_numpy()) % size)
    statistics.merge(
        ColumnStatistics(rows=int(in_training.sum()), stored_bytes=8 * int(counts.sum()), missing=raw.null_count)
    )
    return pa.record_batch([np.full(len(counts), index, np.int32), found.dictionary.cast(pa.string()), counts], _SCHEMA)


def _tokens(column: Selected, raw: pa.Array, in_training: Array) -> ColumnStatistics:
    limit = length_limit(column)
    lengths = [len(one) for one in tokenized(column.tokenizer, raw, limit + 1)]
    found = ColumnStatistics(rows=int(in_training.sum()), missing=raw.null_count)
    return replace(found, lengths=[min(lengths), max(lengths)] if lengths else [], too_long=lengths.count(limit + 1))


def _compare_lengths(raw: Sequence[pa.Array]) -> ColumnStatistics:
    *features, label = raw
    if not columns.is_list(label.type):
        return ColumnStatistics()
    lengths = columns.lengths(label)
    is_same = [columns.is_list(other.type) and np.array_equal(columns.lengths(other), lengths) for other in features]
    return ColumnStatistics(other_lengths=[index for index, same in enumerate(is_same) if not same])


def _scalars(column: Selected, raw: pa.Array, in_training: Array) -> ColumnStatistics:
    values = (days if column.source_kind == "time" else columns.numbers)(raw, column.name)
    bad = np.isinf(values) | ((values < 0) & (column.kind == "weight"))
    found = ColumnStatistics(missing=int(np.isnan(values).sum()), not_finite=int(bad.sum()))
    training = values[in_training & np.isfinite(values)]
    found.moments.add(training)
    found.train_range = [float(training.min()), float(training.max())] if training.size else []
    return found


def _list_lengths(column: Selected, raw: pa.Array) -> ColumnStatistics:
    lengths = columns.lengths(raw)[columns.is_valid(raw)]
    ends = [int(lengths.min()), int(lengths.max())] if len(lengths) else []
    return ColumnStatistics(lengths=ends, too_long=int((lengths > length_limit(column)).sum()), missing=raw.null_count)


def _lists(column: Selected, raw: pa.Array, in_training: Array) -> ColumnStatistics:
    if pa.types.is_struct(raw.type):
        raw = sparse.densified(raw, column.name, math.prod(column.settings.shape or [0]))
    elif not columns.is_list(raw.type):
        raw = columns.byte_lists(raw)
    found, (values, step_shape) = _list_lengths(column, raw), steps(raw, column.name)
    if not len(values):
        return found
    found.step_shapes = [list(step_shape)]
    training = values[np.repeat(in_training, columns.lengths(raw))].ravel()
    if values.dtype.kind == "f":
        found.not_finite = int((~np.isfinite(values)).sum())
        training = training[np.isfinite(training)]
    found.fits_a_byte = bool(values.size and values.dtype.kind in "iu" and values.min() >= 0 and values.max() <= 255)
    found.train_range = [float(training.min()), float(training.max())] if training.size else []
    if column.is_label or column.settings.scale == "standard":
        found.moments.add(training)
    return found


def _vectors(column: Selected, raw: pa.Array, in_training: Array) -> ColumnStatistics:
    widths = sparse.widths(raw)
    found = ColumnStatistics(lengths=widths, rows=len(raw), missing=raw.null_count)
    if len(widths) < 2 and 0 < (width := max(widths or column.settings.shape or [0])) <= sparse.MAX_WIDTH:
        values = sparse.read(raw, column.name, width).values
        found.stored_bytes, found.not_finite = 8 * len(values), int((~np.isfinite(values)).sum())
    return found


def _images(column: Selected, raw: pa.Array, in_training: Array) -> ColumnStatistics:
    found = ColumnStatistics(rows=len(raw), missing=raw.null_count)
    for blob in raw.drop_null().to_pylist():
        one = ColumnStatistics(stored_bytes=len(blob))
        try:
            height, width, one.has_colour = images.describe(blob)
            one.images, one.side_sums, one.step_shapes = 1, [height, width], [[height, width]]
        except images.BrokenImage as fault:
            one.not_finite, one.broken = 1, [[hashlib.sha256(blob).hexdigest(), str(fault)]]
        found.merge(one)
    return found


_MEASURES = {
    **dict.fromkeys(("number", "time"), _scalars),
    **dict.fromkeys(("tensor", "sequence"), _lists),
    "sparse": _vectors,
    "image": _images,
    "text": _tokens,
}
