"""What Spark 3.5 or 4.0 lacks, put in terms that it has. Each gives the same values on every release."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.ingest.spark import internals
from trimtab.ingest.spark.names import positional

ArrowFunction = Callable[[pa.Array], pa.Array]

_NEWEST: Any = F
_DRAWS = 40
"""Keys tried for each partition. One is then left without a key once in 10^17."""


def try_cast(values: Column, kind: T.DataType | str) -> Column:
    """Null where `cast` would fail."""
    # An older column has every attribute, and takes it for a field's name.
    return values.try_cast(kind) if hasattr(Column, "try_cast") else internals.cast_or_null(values, kind)


def to_arrow(frame: DataFrame) -> pa.Table:
    return frame.toArrow() if hasattr(DataFrame, "toArrow") else internals.collected_as_arrow(frame)


def made_valid_utf8(text: Column) -> Column:
    """With U+FFFD in place of what is not UTF-8."""
    return F.make_valid_utf8(text) if hasattr(F, "make_valid_utf8") else F.decode(text.cast("binary"), "UTF-8")


def is_valid_utf8(text: Column) -> Column:
    return F.is_valid_utf8(text) if hasattr(F, "is_valid_utf8") else made_valid_utf8(text) == text


def in_partitions(frame: DataFrame, count: int, number: Column) -> DataFrame:
    """Moves each row to the partition of its `number`, an int below `count`."""
    if hasattr(DataFrame, "repartitionById"):
        return frame.repartitionById(count, number)
    drawn = frame.sparkSession.range(_DRAWS * count, numPartitions=1)
    keys = sorted(drawn.groupBy(F.pmod(F.hash("id"), F.lit(count))).agg(F.min("id")).collect())
    return frame.repartition(count, F.get(F.expr(f"array({', '.join(f'{key}L' for _, key in keys)})"), number))


def converted_text(text: Column, convert: ArrowFunction) -> Column:
    def in_arrow(values: pa.Array) -> pa.Array:
        return convert(values)

    def in_pandas(values: Any) -> Any:
        return convert(pa.array(values, pa.string())).to_pandas()

    if hasattr(F, "arrow_udf"):
        udf = _NEWEST.arrow_udf(in_arrow, "string")
    else:
        udf = _NEWEST.pandas_udf(lambda values: in_pandas(values), "string")
    converted: Column = udf(text)
    return converted


def with_computed(frame: DataFrame, result: T.StructField, compute: ArrowFunction, given: Column) -> DataFrame:
    """Adds the column `result`, which the executors work out from `given`."""

    def in_arrow(values: pa.Array) -> pa.Array:
        return compute(values)

    if hasattr(F, "arrow_udf"):
        return frame.withColumn(result.name, _NEWEST.arrow_udf(in_arrow, result.dataType)(given))

    # Whole rows then pass through Python. A pandas UDF would round a large id in a column that has nulls.
    def in_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield pa.record_batch([*batch.columns[:-1], compute(batch.columns[-1])], batch.schema.names)

    schema = T.StructType([*frame.schema, result])
    return positional(frame.select("*", given)).mapInArrow(in_batches, schema)
