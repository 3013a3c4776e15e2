"""Brings a ready test set to the source's types. Two files of one table often differ in what is inferred for them."""

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.errors import InputError
from trimtab.ingest.selection import Selected
from trimtab.ingest.spark.connect import analysed
from trimtab.ingest.spark.names import at, positional, quoted
from trimtab.ingest.spark.versions import try_cast
from trimtab.serving import folded
from trimtab.spec.source import TEST


def with_same_types(rows: DataFrame, test: DataFrame) -> tuple[DataFrame, DataFrame]:
    """Test columns take the source's spelling, and its type where no value changes. Other numbers widen both."""
    test = _with_names_of(rows, test)
    kinds = {column.name: column.dataType for column in rows.schema if rows.columns.count(column.name) == 1}
    changes = {}
    for column in test.schema:
        if column.name in kinds and kinds[column.name].simpleString() != column.dataType.simpleString():
            change = _changes(F.col(quoted(column.name)), column.dataType, kinds[column.name])
            if _is_valid(test, change):
                changes[column.name] = F.count_if(change)
    if not changes:
        return rows, test
    [counts] = test.agg(*changes.values()).collect()
    for name, count in zip(changes, counts, strict=True):
        values = F.col(quoted(name))
        if not count:
            test = test.withColumn(name, try_cast(values, kinds[name]))
        elif all(isinstance(_leaf(kind), T.NumericType) for kind in (kinds[name], test.schema[name].dataType)):
            wider = rows.select(values).union(test.select(values)).schema[0].dataType
            rows, test = (frame.withColumn(name, values.cast(wider)) for frame in (rows, test))
    return rows, test


def place_in_test(test: DataFrame, column: Selected, in_source: T.StructField) -> int:
    """Where a used column stands among the test set's columns. It must have the source's type."""
    names, wanted = test.columns, in_source.dataType
    if (name := in_source.name) not in names:
        raise InputError(
            f"{TEST}: it has no column '{name}'. It needs "
            f"{'the label' if column.is_label else 'every feature'}, and has: {', '.join(names)}."
        )
    index = names.index(name)
    if (kind := test.schema[index].dataType).simpleString() != wanted.simpleString():
        values, odd = positional(test).select(at(index)), _changes(F.col(at(index)), kind, wanted)
        example = values.where(odd).first() if _is_valid(values, odd) else None
        raise InputError(
            f"{TEST}: '{name}' has type {wanted.simpleString()} in the source, but {kind.simpleString()} here"
            f"{f', with values such as {example[0]!r}' if example else ''}. Correct it, or convert it in source.sql."
        )
    return index


def has_same(test: DataFrame, in_source: T.StructField) -> bool:
    """Whether the test set has a column of this name and type, and no other of the name."""
    return [kind for name, kind in test.dtypes if name == in_source.name] == [in_source.dataType.simpleString()]


def _with_names_of(rows: DataFrame, test: DataFrame) -> DataFrame:
    absent = {folded(name): name for name in rows.columns if name not in test.columns}
    return test.toDF(*(name if name in rows.columns else absent.pop(folded(name), name) for name in test.columns))


def _changes(values: Column, kind: T.DataType, wanted: T.DataType) -> Column:
    converted = try_cast(values, wanted)
    # Rounding to the source's floats, or parsing text, is no loss.
    if isinstance(_leaf(wanted), T.FloatType | T.DoubleType) or isinstance(_leaf(kind), T.StringType):
        return values.isNotNull() & converted.isNull()
    return ~try_cast(converted, kind).eqNullSafe(values)


def _is_valid(frame: DataFrame, expression: Column) -> bool:
    try:
        analysed(frame.select(expression))
    except AnalysisException:
        return False
    return True


def _leaf(kind: T.DataType) -> T.DataType:
    return _leaf(kind.elementType) if isinstance(kind, T.ArrayType) else kind
