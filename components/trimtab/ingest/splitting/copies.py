"""Held-out rows that are not new to the model. Copies are kept in one split, and other overlaps are pointed out."""

import math
from collections.abc import Callable, Iterator, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.format.layout import ROW_ID, SPLITS
from trimtab.ingest.fitting.identifiers import names_an_entity
from trimtab.ingest.fitting.statistics import SPLIT
from trimtab.ingest.selection import Selected
from trimtab.ingest.spark.names import at, positional
from trimtab.ingest.splitting import ordering
from trimtab.runs.summary import GROUP_COLUMN
from trimtab.spec.pipeline import Pipeline

_LEAST_GROUPS = 5
"""That the smallest split should expect."""
_NEVER_FREQUENT, _TIMES_THE_MEAN = 10, 10
_NOTABLE_SHARE, _MIXED_SHARE = 0.01, 0.05
_FULL_GRID, _FULL_GRID_IF_MIXED, _MOST_GRID_COLUMNS = 0.5, 0.01, 40
_KEY, _LABEL, _SIZE, _LABELS = "_key", "_label", "_size", "_labels"

_LEAST_ENTITIES, _LEAST_ROWS_EACH, _MOST_COLUMNS = 30, 1.5, 5
_LEAST_SHARE, _MOSTLY_DIFFERENT = 0.1, 0.9


def with_copies_together(
    rows: DataFrame, selected: Sequence[Selected], pipeline: Pipeline, warn: Callable[[str], None]
) -> DataFrame:
    """Takes the persisted rows of `with_splits`. Copies get a `_group`, and the split of one of them.

    Rows are grouped by their features alone. Were the label part of it, a held-out row would have left behind in
    training just those of its kind that have another label.
    """
    if pipeline.split.time or pipeline.split.group or pipeline.split.column:
        return rows
    shares = pipeline.split.validation, 0.0 if pipeline.source.test else pipeline.split.test
    features = [rows.schema[at(column.index)] for column in selected if column.is_feature]
    targets = [column for column in selected if column.is_label]
    key, label = ordering.content_hash(features), ordering.content_hash([rows.schema[at(one.index)] for one in targets])
    is_drawn = F.col(SPLIT).between(0, SPLITS.index("test" if shares[1] else "validation"))
    # Most tables have no equal rows, and this finds that out with one number a row.
    [[drawn, distinct]] = (
        rows.where(is_drawn).select(key.alias(_KEY)).agg(F.count("*"), F.count_distinct(_KEY)).collect()
    )
    if drawn == distinct:
        return rows
    groups = (
        rows.where(is_drawn)
        .select(key.alias(_KEY), label.alias(_LABEL), ordering.FIRST_ID)
        .groupBy(_KEY)
        .agg(F.count("*").alias(_SIZE), F.count_distinct(_LABEL).alias(_LABELS), F.min(ordering.FIRST_ID).alias(ROW_ID))
    )
    size, labels = F.col(_SIZE), F.col(_LABELS)
    # Two classes coincide by chance, so a pair with both must be treated as a pair with one is.
    is_repeated = size > (1 if all(one.kind in ("class", "tags") for one in targets) else labels)
    counts = F.sum(size), F.sum(size - labels), F.count("*"), F.count_if(size > 1), F.count_if(labels > 1), F.max(size)
    [[total, copies, different, repeated, mixed, largest]] = groups.agg(*counts).collect()
    if not copies:
        return rows
    least_share, is_notable = min(filter(None, shares)), copies >= _NOTABLE_SHARE * total
    if different * least_share < _LEAST_GROUPS or (
        is_notable and _coincide(rows.where(is_drawn), [f.name for f in features], different, mixed / repeated)
    ):
        warn(
            f"The {total:,} rows have only {different:,} different combinations of features, so held-out rows have "
            "their like in training. The scores hold for these combinations, and say little about new ones."
        )
        return rows
    # A row so frequent is a part of the population. In one split it would swamp that, and be absent from the others.
    usual = max(math.sqrt(total), _TIMES_THE_MEAN * total / different)
    most = int(max(_NEVER_FREQUENT, min(usual, total * least_share / _LEAST_GROUPS)))
    if is_notable:
        frequent = f", but for those that come over {most:,} times, which split in proportion" * (largest > most)
        warn(
            f"{copies:,} of the {total:,} rows repeat another's features and label. Copies stay in one split"
            f"{frequent}. If they are a mistake, remove them with DISTINCT in source.sql."
        )
    moved = groups.where(is_repeated & (size <= most)).select(
        F.col(_KEY).alias(GROUP_COLUMN), ordering.split_index(pipeline.seed, *shares).alias("_shared")
    )
    joined = rows.withColumn(GROUP_COLUMN, F.when(is_drawn, key)).join(moved.localCheckpoint(), GROUP_COLUMN, "left")
    group = F.when(F.col("_shared").isNotNull(), F.col(GROUP_COLUMN)).otherwise(F.col(ROW_ID))
    return joined.withColumns({SPLIT: F.coalesce("_shared", SPLIT), GROUP_COLUMN: group}).drop("_shared")


def _coincide(rows: DataFrame, features: Sequence[str], different: int, mixed_share: float) -> bool:
    """Whether equal rows are separate observations, because the features allow few combinations beyond those seen.

    Less is asked where rows with equal features often differ in their labels, as copies would not.
    """
    if len(features) > _MOST_GRID_COLUMNS:
        return False
    counts = [F.count_distinct(F.xxhash64(name)) for name in features]
    varying = [count for count in rows.agg(*counts).collect()[0] if count > 1]
    if mixed_share > _MIXED_SHARE:
        return different >= _FULL_GRID_IF_MIXED * math.prod(varying)
    return len(varying) > 1 and different >= _FULL_GRID * math.prod(varying)


def repeated_entities(source: DataFrame, selected: Sequence[Selected], pipeline: Pipeline) -> Iterator[str]:
    """An id that is no feature says that the model is meant for new ones, and a random split does not test that."""
    if pipeline.split.group or pipeline.split.time or pipeline.split.column or pipeline.source.test:
        return
    used = {column.index for column in selected}
    places = [
        index
        for index, field in enumerate(source.schema)
        if index not in used
        and isinstance(field.dataType, T.IntegralType | T.StringType)
        and names_an_entity(field.name)
    ][:_MOST_COLUMNS]
    counts = [part for index in places for part in (F.count(at(index)), F.approx_count_distinct(at(index), 0.02))]
    found = positional(source).agg(*counts).collect()[0] if places else ()
    for index, rows, different in zip(places, found[::2], found[1::2], strict=True):
        if different >= _LEAST_ENTITIES and rows >= _LEAST_ROWS_EACH * different:
            name = source.columns[index]
            yield (
                f"Each '{name}' has about {rows / different:.3g} rows, which fall into different splits, so the scores "
                f"may be far too good for a new one. Set split.group: {name}, or split.time."
            )


def copied_test_rows(rows: DataFrame, selected: Sequence[Selected], pipeline: Pipeline) -> Iterator[str]:
    """`rows` are those of `with_splits`. Where training's own rows repeat, the test rows may do so by chance."""
    if not (pipeline.source.test or pipeline.split.column):
        return
    key = ordering.content_hash([rows.schema[at(column.index)] for column in selected])
    trained, tested = (F.count_if(F.col(SPLIT) == SPLITS.index(name)).alias(name) for name in ("train", "test"))
    train, test = F.col("train"), F.col("test")
    sums = F.sum(train), F.count_if(train > 0), F.sum(test), F.sum(F.when(train > 0, test).otherwise(0))
    [[training, different, testing, shared]] = rows.groupBy(key).agg(trained, tested).agg(*sums).collect()
    if different >= _MOSTLY_DIFFERENT * training and shared > _LEAST_SHARE * testing:
        where = "source.test" if pipeline.source.test else "the test split"
        yield (
            f"{shared:,} of the {testing:,} rows of {where} are training rows too, so the test scores are too "
            "good. Take them out of the source."
        )
