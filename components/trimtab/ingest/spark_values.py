"""A selected column's values, as Spark expressions."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.ingest.selection import Selected


def is_missing(values: Column, column: Selected) -> Column:
    can_be_nan = column.kind != "tensor" and column.value_type.startswith("float")
    return values.isNull() | F.isnan(values) if can_be_nan else values.isNull()


def for_arrow(values: Column, kind: T.DataType) -> Column:
    """In a type that the encoder reads."""
    return values.cast("double") if isinstance(kind, T.DecimalType | T.NullType) else values
