"""Splits by a key, so that rows with one key stay together: a time, or a hash of a group.

The keys are ordered and then cut by their rows. To let each group's hash pick its split would leave splits empty or
uneven where there are few groups.
"""

from typing import Any

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.errors import InputError
from trimtab.ingest.spark.versions import try_cast


def time_key(values: Column, column: T.StructField) -> Column:
    """A number that rises with the time. Null where the time is missing, or is text that names none."""
    kind = column.dataType
    if isinstance(kind, T.NumericType):
        return F.when(~F.isnan(values), values) if isinstance(kind, T.FloatType | T.DoubleType) else values
    if isinstance(kind, T.StringType):
        compact = F.regexp_replace(values, r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
        return F.unix_micros(try_cast(compact, "timestamp"))
    if isinstance(kind, T.DateType | T.TimestampType | T.TimestampNTZType):
        return F.unix_micros(values.cast("timestamp"))
    raise InputError(
        f"split.time: '{column.name}' has type {kind.simpleString()}. Choose a column of times, dates or numbers."
    )


def split_by_key(rows: DataFrame, key: Column, validation: float, test: float, place: str) -> Column:
    """An index into `SPLITS`: the greatest keys are test, and the next validation. Null for a null key.

    Each cut is the one between two keys that is nearest to its share of `rows`, but every split gets a key.
    The cuts are exact, so they do not depend on partitioning, and no task sorts all keys.
    """
    keys = rows.select(key.alias("key")).dropna().groupBy("key").count()
    ranges = keys.repartitionByRange(F.desc("key")).withColumn("range", F.spark_partition_id())
    ranges = ranges.localCheckpoint(eager=False)  # Ranges come from a sample, so they must be made only once.
    sizes = dict(sorted(map(tuple, ranges.groupBy("range").agg(F.sum("count")).collect())))
    if not sizes:
        return F.when(key.isNotNull(), 0)
    shares = [test, test + validation] if test else [validation]
    greatest = [row[0] for row in ranges.select("key").orderBy(F.desc("key")).take(len(shares) + 1)]
    if len(greatest) <= len(shares):
        raise InputError(
            f"{place} has only {len(greatest)} different value{'s' * (len(greatest) > 1)}, and each of the "
            f"{len(shares) + 1} splits needs one. Choose a finer column."
        )
    least = [row[0] for row in ranges.select("key").orderBy("key").take(len(shares) + 1)]
    cuts: list[Any] = []
    for number, share in enumerate(shares):
        [[first]] = ranges.where(F.col("key") < cuts[-1] if cuts else F.lit(True)).agg(F.max("key")).collect()
        nearest = _least_key_within(ranges, sizes, share * sum(sizes.values()))
        cuts.append(max(first if nearest is None else min(nearest, first), least[len(shares) - number]))
    held_out = F.when(key >= cuts[0], 2).when(key >= cuts[1], 1) if test else F.when(key >= cuts[0], 1)
    return held_out.when(key.isNotNull(), 0)


def _least_key_within(ranges: DataFrame, sizes: dict[int, int], rows: float) -> Any:
    """Of the keys that have most of their rows among the `rows` greatest."""
    index, before = 0, 0
    for index, size in sizes.items():  # noqa: B007
        if before + size > rows:
            break
        before += size
    running = F.sum("count").over(Window.partitionBy("range").orderBy(F.desc("key")))
    middles = ranges.where(F.col("range") == index).select("key", (running - F.col("count") / 2).alias("middle"))
    within = middles.where(F.col("middle") + before < rows).select("key")
    return within.union(ranges.where(F.col("range") < index).select("key")).agg(F.min("key")).collect()[0][0]
