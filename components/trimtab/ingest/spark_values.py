"""A selected column's values, as Spark expressions."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.ingest.selection import Selected, is_vector
from trimtab.serving.columns import NULL_WORDS


def is_missing(values: Column, column: Selected) -> Column:
    if column.value_type == "text" and column.source_kind in ("number", "time"):
        # As the encoder reads such text.
        return values.isNull() | F.regexp_replace(values, r"(?U)^\s+|\s+$", "").isin(*NULL_WORDS)
    can_be_nan = column.source_kind in ("number", "category") and column.value_type.startswith("float")
    return values.isNull() | F.isnan(values) if can_be_nan else values.isNull()


def for_arrow(values: Column, kind: T.DataType) -> Column:
    """The values, cast to a type that the encoder reads."""
    if isinstance(kind, T.UserDefinedType):
        return F.unwrap_udt(values)
    if isinstance(kind, T.ArrayType) and is_vector(kind.elementType):
        from pyspark.ml.functions import vector_to_array  # It loads all of Spark ML.

        return F.transform(values, lambda vector: F.when(vector.isNotNull(), vector_to_array(vector)))
    readable = _with_doubles(kind)
    return values if readable == kind else values.cast(readable)


def is_bad(values: Column, kind: T.DataType, column: Selected) -> Column:
    """Whether the data scan will reject a value that is not missing. It cannot tell for an image."""
    if column.source_kind in ("category", "time", "image") or isinstance(kind, T.BinaryType):
        return F.lit(False)
    if is_vector(kind):
        return _not_finite(for_arrow(values, kind)["values"], T.ArrayType(T.DoubleType()))
    if column.has_tokens:
        return F.exists(values, lambda token: is_missing(token, column))
    if column.kind == "weight":
        return _not_finite(values, kind) | (values.try_cast("double") < 0)
    if isinstance(kind, T.ArrayType) and is_vector(kind.elementType):
        values, kind = for_arrow(values, kind), T.ArrayType(T.ArrayType(T.DoubleType()))
    return _not_finite(values, kind)


def _with_doubles(kind: T.DataType) -> T.DataType:
    if isinstance(kind, T.ArrayType):
        return T.ArrayType(_with_doubles(kind.elementType), kind.containsNull)
    return T.DoubleType() if isinstance(kind, T.DecimalType | T.NullType) else kind


def _not_finite(values: Column, kind: T.DataType, inside: bool = False) -> Column:
    if isinstance(kind, T.ArrayType):
        element = kind.elementType
        return F.exists(values, lambda item: item.isNull() | _not_finite(item, element, inside=True))
    number = values.try_cast("double")
    return (F.abs(number) == float("inf")) | (F.isnan(number) & F.lit(inside))
