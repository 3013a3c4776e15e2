"""Row ids, and the split and order that follow from them. None depends on how Spark partitions the table."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.format.layout import ROW_ID
from trimtab.ingest.spark.names import quoted

ORDER, _CONTENT = "_order", "_content"
FIRST_ID = "_first_id"
"""The id of the first among identical rows, which a row has for as long as it has no copy."""
_MOST_REPEATED = 1000
_PARTITION_SHIFT = 33  # Where `monotonically_increasing_id` keeps the partition's number.


def with_ids(
    frame: DataFrame, seed: int, shuffle: bool, apart: str = "", width: int | None = None, fold: str = ""
) -> DataFrame:
    """Adds `_row_id`, from a row's content and its number among identical rows; `_first_id`; and `_order`.

    Takes a frame with positional column names. Only the first `width` of them are its content.
    `apart` gives a second table other ids for the same rows. The column `fold` names a row's split, and is no content:
    a row that has moved to another split must still be known as one that an earlier model was trained on.
    """
    content = [field for field in frame.schema.fields[:width] if field.name != fold]
    rows = numbered(frame, with_content=False).withColumn(_CONTENT, content_hash(content))
    rows = rows.withColumn(FIRST_ID, F.xxhash64(_CONTENT, F.lit(1)))
    return _identified(rows, _copy_number(*filter(None, [fold])), seed, shuffle, apart)


def numbered(frame: DataFrame, with_content: bool = True) -> DataFrame:
    """Adds `_order`, which is the frame's own, and a hash of each row's content."""
    content = content_hash(frame.schema.fields)
    return frame.select("*", *[content.alias(_CONTENT)] * with_content, F.monotonically_increasing_id().alias(ORDER))


def content_hash(fields: Sequence[T.StructField]) -> Column:
    """As one text, since building it from parts takes several calls to Java for each column."""
    # A hash passes over nulls, so (1, null) and (null, 1) differ only by the flags.
    flags = ", ".join(f"isnull({quoted(field.name)})" for field in fields)
    return F.expr(f"xxhash64({', '.join([*map(_hashable, fields), f'array({flags})'])})")


def in_drawn_order(rows: DataFrame, seed: int) -> tuple[int, DataFrame]:
    """Takes a persisted frame from `numbered`. Returns how many rows it has, and what `with_ids` would have given.

    Numbering identical rows moves whole rows between tasks. Where few hashes repeat, only those rows are moved.
    """
    copies = rows.groupBy(_CONTENT).agg(F.count("*").alias("copies"))
    repeated = F.when(F.col("copies") > 1, F.col(_CONTENT))
    # Null stands for all rows that have no twin, and comes first.
    found = copies.groupBy(repeated.alias(_CONTENT)).agg(F.sum("copies")).orderBy(_CONTENT).take(_MOST_REPEATED)
    if len(found) == _MOST_REPEATED:
        return rows.count(), _identified(rows, _copy_number(), seed)
    count, twins = sum(row[1] for row in found), [f"{row[0]}L" for row in found if row[0] is not None]
    if not twins:
        return count, _identified(rows, F.lit(1), seed)
    has_twin = F.expr(f"{_CONTENT} IN ({', '.join(twins)})")
    alone = _identified(rows.where(~has_twin), F.lit(1), seed)
    return count, alone.union(_identified(rows.where(has_twin), _copy_number(), seed))


def split_index(seed: int, validation: float, test: float) -> Column:
    """An index into `SPLITS`. A row keeps its split when other rows come and go."""
    draw = _unit(_draw(seed, "split"))
    return F.when(draw < test, 2).when(draw < test + validation, 1).otherwise(0)


def is_sampled(seed: int, share: float) -> Column:
    """True for about this share of the rows. A smaller sample lies within a larger one."""
    return _unit(_draw(seed, "sample")) < share


def group_key(column: T.StructField, seed: int) -> Column:
    """Puts the column's values in a random order. Null where the value is missing."""
    values = F.col(column.name)
    is_known = values.isNotNull()
    if isinstance(column.dataType, T.FloatType | T.DoubleType):
        is_known &= ~F.isnan(values)
    return F.when(is_known, F.xxhash64(F.expr(_hashable(column)), F.lit(seed).cast("long"), F.lit("group")))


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


def _copy_number(*first_by: str) -> Column:
    return F.row_number().over(Window.partitionBy(_CONTENT).orderBy(*first_by, ORDER))


def _identified(rows: DataFrame, copy: Column, seed: int, shuffle: bool = True, apart: str = "") -> DataFrame:
    row_id = F.xxhash64(_CONTENT, copy, F.lit(apart)) if apart else F.xxhash64(_CONTENT, copy)
    identified = rows.withColumn(ROW_ID, row_id).drop(_CONTENT)
    return identified.withColumn(ORDER, _draw(seed, "order")) if shuffle else identified


def _draw(seed: int, purpose: str) -> Column:
    return F.xxhash64(ROW_ID, F.lit(seed).cast("long"), F.lit(purpose))


def _unit(draw: Column) -> Column:
    """A 64-bit value as a number in [0, 1), in the same order."""
    return F.shiftright(draw, 11) / float(1 << 53) + 0.5


def _hashable(field: T.StructField) -> str:
    text, name = field.dataType.simpleString(), quoted(field.name)
    return f"to_json(struct({name}))" if "map<" in text or "variant" in text else name
