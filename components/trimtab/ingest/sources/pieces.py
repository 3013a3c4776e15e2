"""Makes a Spark frame of what the executors read with PyArrow, where Spark has no reader of its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from trimtab.dataset.parquet.arrow_types import nullable
from trimtab.ingest.spark.connect import parallelism, shared
from trimtab.ingest.spark.internals import from_arrow_type, to_arrow_schema
from trimtab.serving import ColumnError

Piece = TypeVar("Piece")

MOST_DIGITS = 38
"""Of Spark's decimals. A longer one, such as BigQuery's BIGNUMERIC, comes as text."""

_TASK_BYTES = 64 << 20
_WIDER = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20)}
_WIDER |= {pa.float16(): pa.float32(), pa.date64(): pa.date32(), pa.null(): pa.float64()}


def read_pieces(
    spark: SparkSession,
    pieces: Sequence[Piece],
    read: Callable[[Piece], Iterable[pa.Table]],
    schema: T.StructType,
    total_bytes: int,
) -> DataFrame:
    """Rows keep the order of the pieces. Columns are cast to the schema's types."""
    everywhere, target = shared(spark, list(pieces)), to_arrow_schema(schema)

    def read_all(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for index in batch.column(0).to_pylist():
                for table in read(everywhere.value[index]):
                    yield from pa.table([_cast(table, column) for column in target], schema=target).to_batches()

    tasks = min(len(pieces), max(parallelism(spark), total_bytes // _TASK_BYTES))
    return spark.range(len(pieces), numPartitions=max(1, tasks)).mapInArrow(read_all, schema)


def in_runs(items: Sequence[Piece], sizes: Sequence[int], most: int) -> list[list[Piece]]:
    """Consecutive items whose sizes add up to about `most`."""
    runs: list[list[Piece]] = []
    held = most
    for item, size in zip(items, sizes, strict=True):
        if held >= most:
            runs.append([])
            held = 0
        runs[-1].append(item)
        held += size
    return runs


def spark_type(name: str, kind: pa.DataType) -> T.DataType:
    """The type that Spark's own Parquet reader gives, so that row ids do not depend on who reads."""
    if kind in _WIDER:
        return spark_type(name, _WIDER[kind])
    if pa.types.is_map(kind):
        return T.MapType(spark_type(name, kind.key_type), spark_type(name, kind.item_type))
    if pa.types.is_struct(kind):
        return T.StructType([T.StructField(field.name, spark_type(name, field.type)) for field in kind])
    if hasattr(kind, "value_type"):
        values = spark_type(name, kind.value_type)
        return values if pa.types.is_dictionary(kind) else T.ArrayType(values)
    if pa.types.is_timestamp(kind):
        return T.TimestampType() if kind.tz or kind.unit == "ns" else T.TimestampNTZType()
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return T.LongType() if kind.bit_width == 64 else T.IntegerType()
    if pa.types.is_decimal(kind):
        return T.DecimalType(kind.precision, kind.scale) if kind.precision <= MOST_DIGITS else T.StringType()
    try:
        return from_arrow_type(getattr(kind, "storage_type", kind))
    except TypeError:
        raise ColumnError(f"Column '{name}' has type {kind}, which Spark cannot hold. Write it as another.") from None


def _cast(table: pa.Table, column: pa.Field) -> pa.ChunkedArray:
    # Unsafe only in that nanoseconds are cut to microseconds: the type is as wide as any file's.
    # An older Arrow casts no optional member of a struct to a required one, such as a vector's `type`.
    values = table[column.name].cast(nullable(column).type, safe=False)
    return pa.chunked_array([chunk.view(column.type) for chunk in values.chunks], column.type)
