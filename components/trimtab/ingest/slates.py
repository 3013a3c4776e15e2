"""The pipeline's `ranking`: which held-out rows are ranked against each other."""

from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.format.layout import ROW_ID
from trimtab.errors import InputError
from trimtab.ingest.fitting.statistics import SPLIT
from trimtab.ingest.selection import Selected, find_column
from trimtab.ingest.spark.names import at
from trimtab.ingest.spark.versions import try_cast
from trimtab.ingest.splitting.ordering import group_key
from trimtab.serving import Encoding
from trimtab.serving.encoder import SLATE
from trimtab.spec.judging import Ranking
from trimtab.spec.source import TEST

_LEAST_SLATES = 2


def slate_key(rows: DataFrame, ranking: Ranking, seed: int, is_test: bool = False) -> Column:
    """For `rows` once they have positional names. Null where the group is missing."""
    index = find_column("ranking.group", ranking.group, rows.columns, TEST if is_test else "the source")
    return group_key(T.StructField(at(index), rows.schema[index].dataType), seed)


def with_slates(
    rows: DataFrame, encoding: Encoding, label: Selected, ranking: Ranking | None
) -> tuple[DataFrame, Encoding]:
    """Makes `slate_key` a slate of one split. Refuses a ranking that could not be scored, before any training."""
    if not ranking:
        return rows, replace(encoding, ranked_top=0)
    if encoding.outputs != 2 if encoding.is_classification else encoding.label.kind != "number":
        raise InputError(
            f"ranking: it needs a label of two classes or one number, and '{label.name}' is neither. "
            "Make the label each row's relevance in source.sql, or remove ranking."
        )
    # A row with no group is ranked against no other. Workers exchange slates as float64, which holds 52 bits.
    rows = rows.withColumn(SLATE, F.shiftrightunsigned(F.xxhash64(F.coalesce(SLATE, ROW_ID), SPLIT), 12))
    values = F.col(at(label.index))
    values = values if encoding.is_classification else try_cast(values, "double")
    slates = (
        rows.where(F.col(SPLIT) > 0).groupBy(SPLIT, SLATE).agg(F.min(values).alias("low"), F.max(values).alias("high"))
    )
    [[least, useful]] = slates.agg(
        F.min("low"), F.count_if((F.col(SPLIT) == 1) & (F.col("low") != F.col("high")))
    ).collect()
    if not encoding.is_classification and least is not None and least < 0:
        raise InputError(
            f"ranking: '{label.name}' is {least:g} in a held-out row, and a relevance cannot be negative. "
            "Shift or clip it in source.sql."
        )
    if useful < _LEAST_SLATES:
        raise InputError(
            f"ranking: only {useful} of the validation split's groups of '{ranking.group}' have rows that differ in "
            f"'{label.name}', so there is no order to judge. Name a column that many rows share, such as a user's id, "
            "or hold out whole groups with split.group."
        )
    return rows, replace(encoding, ranked_top=ranking.k)
