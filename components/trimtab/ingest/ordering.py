"""Row ids, and the split and order that follow from them. None depends on how Spark partitions the table."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.layout import ROW_ID

ORDER = "_order"
_PARTITION_SHIFT = 33  # Where `monotonically_increasing_id` keeps the partition's number.


def with_ids(frame: DataFrame, seed: int, shuffle: bool, apart: str = "") -> DataFrame:
    """Adds `_row_id`, from a row's content and its number among identical rows, and `_order` to sort by.

    Takes a frame with positional column names. `apart` gives a second table other ids for the same rows.
    """
    # A hash passes over nulls, so (1, null) and (null, 1) differ only by the flags.
    content = F.xxhash64(*map(_hashable, frame.schema), F.array(*(F.isnull(name) for name in frame.columns)))
    numbered = frame.select("*", content.alias("_content"), F.monotonically_increasing_id().alias(ORDER))
    copy = F.row_number().over(Window.partitionBy("_content").orderBy(ORDER))
    row_id = F.xxhash64("_content", copy, F.lit(apart)) if apart else F.xxhash64("_content", copy)
    identified = numbered.withColumn(ROW_ID, row_id).drop("_content")
    return identified.withColumn(ORDER, _draw(seed, "order")) if shuffle else identified


def split_index(seed: int, validation: float, test: float) -> Column:
    """An index into `SPLITS`. A row keeps its split when other rows come and go."""
    draw = _unit(_draw(seed, "split"))
    return F.when(draw < test, 2).when(draw < test + validation, 1).otherwise(0)


def group_key(column: T.StructField, seed: int) -> Column:
    """Puts the column's values in a random order. Null where the value is missing."""
    values = F.col(column.name)
    is_known = values.isNotNull()
    if isinstance(column.dataType, T.FloatType | T.DoubleType):
        is_known &= ~F.isnan(values)
    return F.when(is_known, F.xxhash64(_hashable(column), F.lit(seed).cast("long"), F.lit("group")))


def order_share(frame: DataFrame, shuffled: bool) -> Column:
    """How far through the order each row is, from 0 to 1. Unshuffled, this reads the frame, so persist it first."""
    if shuffled:
        return _unit(F.col(ORDER))
    partition = F.shiftright(ORDER, _PARTITION_SHIFT)
    within = F.col(ORDER).bitwiseAND((1 << _PARTITION_SHIFT) - 1)
    sizes = {row[0]: row[1] for row in frame.groupBy(partition).agg(F.max(within) + 1).collect()}
    starts = [0]
    for index in range(max(sizes, default=0) + 1):
        starts.append(starts[-1] + sizes.get(index, 0))
    return (F.get(F.lit(starts), partition.cast("int")) + within) / max(1, starts[-1])


def _draw(seed: int, purpose: str) -> Column:
    return F.xxhash64(ROW_ID, F.lit(seed).cast("long"), F.lit(purpose))


def _unit(draw: Column) -> Column:
    """A 64-bit value as a number in [0, 1), in the same order."""
    return F.shiftright(draw, 11) / float(1 << 53) + 0.5


def _hashable(field: T.StructField) -> Column:
    text = field.dataType.simpleString()
    return F.to_json(F.struct(field.name)) if "map<" in text or "variant" in text else F.col(field.name)
