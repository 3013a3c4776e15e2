"""The split that a column of the source names for each row."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.format.layout import SPLITS
from trimtab.errors import InputError
from trimtab.ingest.selection import find_column
from trimtab.ingest.spark.names import at
from trimtab.spec.pipeline import Pipeline

_SHOWN_LENGTH = 60


def split_column(source: DataFrame, pipeline: Pipeline) -> int | None:
    """The place of `split.column` among the source's columns, or None if the pipeline has none."""
    if not pipeline.split.column:
        return None
    table = "the result of source.sql" if pipeline.source.sql else "the source"
    index = find_column("split.column", pipeline.split.column, source.columns, table)
    if not isinstance(kind := source.schema[index].dataType, T.AtomicType | T.NullType):
        raise InputError(
            f"split.column: '{source.columns[index]}' has type {kind.simpleString()}. "
            "Choose a column of text whose values are train, validation and test."
        )
    return index


def split_by_column(rows: DataFrame, index: int, pipeline: Pipeline) -> Column:
    """An index into `SPLITS`. Refuses any of `rows`, which have positional names, that names no split."""
    names, values = SPLITS[:2] if pipeline.source.test else SPLITS, F.col(at(index)).cast("string")
    if odd := rows.select(values.alias("value")).where(~F.coalesce(F.col("value").isin(*names), F.lit(False))).first():
        found = "has a missing value" if odd[0] is None else f"holds '{odd[0][:_SHOWN_LENGTH]}'"
        allowed = "train or validation, since source.test is given" if len(names) == 2 else "train, validation or test"
        raise InputError(
            f"split.column: '{pipeline.split.column}' {found}. Each value must be {allowed}. "
            "Convert the others with CASE in source.sql, or leave their rows out with WHERE."
        )
    return F.coalesce(*(F.when(values == name, number) for number, name in enumerate(names)))
