"""Gives each row its id, its place in the order, and its split."""

from collections import Counter
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from trimtab.dataset.layout import ROW_ID, SPLITS
from trimtab.errors import InputError
from trimtab.ingest import ordering
from trimtab.ingest.names import at, positional
from trimtab.ingest.selection import Selected
from trimtab.ingest.spark_values import for_arrow, is_missing
from trimtab.ingest.statistics import SPLIT
from trimtab.spec.pipeline import Pipeline


def with_splits(source: DataFrame, selected: Sequence[Selected], pipeline: Pipeline) -> DataFrame:
    rows = ordering.with_ids(positional(source), pipeline.seed, pipeline.materialize.shuffle)
    split = ordering.split_index(pipeline.seed, pipeline.split.validation, pipeline.split.test)
    lacks = [
        F.when(is_missing(F.col(at(column.index)), column), -1 - index)
        for index, column in sorted(enumerate(selected), key=lambda pair: not pair[1].is_label)
        if column.missing == "drop"
    ]

    values = [for_arrow(F.col(at(c.index)), source.schema[c.index].dataType).alias(at(c.index)) for c in selected]
    return rows.select(ROW_ID, ordering.ORDER, F.coalesce(*lacks, split).alias(SPLIT), *values)


def row_counts(splits: Counter[int], selected: Sequence[Selected]) -> dict[str, int]:
    total, kept = splits.total(), {name: splits[index] for index, name in enumerate(SPLITS)}
    if not total:
        raise InputError("source: it has no rows. Check source.path, and any filter in source.sql.")
    if not any(kept.values()):
        name = selected[-1 - splits.most_common(1)[0][0]].name
        raise InputError(f"source: all {total:,} rows were dropped, most for a missing '{name}'. Check that column.")
    for name in SPLITS[:2]:
        if not kept[name]:
            raise InputError(
                f"split: none of the {sum(kept.values())} rows fell into the {name} split. "
                "Use more rows, or give that split a larger share."
            )
    return {"source": total, "dropped": total - sum(kept.values()), **kept}
