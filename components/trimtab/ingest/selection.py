"""Decides which columns are used, and as what, from the pipeline file and the table's schema."""

from dataclasses import dataclass
from typing import Literal

from pyspark.sql import types as T

from trimtab.errors import InputError, suggest
from trimtab.spec.data import Feature, Missing
from trimtab.spec.pipeline import Pipeline

Kind = Literal["number", "category", "tensor", "class"]


@dataclass(frozen=True)
class Selected:
    name: str
    index: int
    """Its place among the table's columns."""
    kind: Kind
    value_type: str
    missing: Missing
    settings: Feature
    is_label: bool = False


def select_columns(pipeline: Pipeline, schema: T.StructType) -> list[Selected]:
    """The features, then the label."""
    names = schema.names
    table = "the result of source.sql" if pipeline.source.sql else "the source"
    named = {"label": [pipeline.label], "features": list(pipeline.features or {}), "exclude": pipeline.exclude}
    for key, wanted in named.items():
        for name in wanted:
            if name not in names:
                raise InputError(f"{key}: {table} has no column '{name}'. {suggest(name, names)}")
    unused = {pipeline.label, *pipeline.exclude, *unnamed_index(names)}
    features = pipeline.features or {name: Feature() for name in names if name not in unused}
    if not features:
        raise InputError(f"features: {table} has no column left to learn from. It has: {', '.join(names)}.")
    for name in (*features, pipeline.label):
        if names.count(name) > 1:
            raise InputError(f"{table.capitalize()} has two columns named '{name}'. Rename one with AS in source.sql.")
        if name == "_row_id":
            raise InputError("'_row_id' is the name of the id that Trimtab adds. Exclude that column, or rename it.")
    selected = [_feature(pipeline, schema, name, settings) for name, settings in features.items()]
    return [*selected, _label(pipeline, schema)]


def unnamed_index(names: list[str]) -> list[str]:
    """The row numbers that pandas and R write first, with no name in a CSV file. They are no feature unless asked."""
    is_unnamed = names[:1] == ["_c0"] and "_c1" not in names
    return [name for name in names if name == "__index_level_0__" or (is_unnamed and name == "_c0")]


def _value_type(kind: T.DataType) -> str | None:
    if isinstance(kind, T.IntegralType):
        return "integer"
    if isinstance(kind, T.NumericType | T.NullType):
        return "float32" if isinstance(kind, T.FloatType) else "float"
    words = {T.BooleanType: "boolean", T.StringType: "text", T.DateType: "date"}
    return next((word for spark_type, word in words.items() if isinstance(kind, spark_type)), None)


def _possible_kinds(kind: T.DataType) -> tuple[list[Kind], str]:
    """The kinds that a column can have, the default first; and the type of its values or elements."""
    if isinstance(kind, T.BinaryType):
        return ["tensor"], "integer"
    is_array = isinstance(kind, T.ArrayType)
    while isinstance(kind, T.ArrayType):
        kind = kind.elementType
    value_type = _value_type(kind)
    if value_type is None or (is_array and value_type in ("text", "date")):
        return [], ""
    if is_array:
        return ["tensor"], value_type
    if value_type == "date":
        return ["category"], value_type
    return ["category", "number"] if value_type in ("text", "boolean") else ["number", "category"], value_type


def _feature(pipeline: Pipeline, schema: T.StructType, name: str, settings: Feature) -> Selected:
    spark_type = schema[name].dataType
    kinds, value_type = _possible_kinds(spark_type)
    asked = settings.kind or ("tensor" if settings.shape else None)
    # Neither is taken unasked: a later date is always unknown, and bytes may be anything.
    needs_asking = isinstance(spark_type, T.DateType) or (isinstance(spark_type, T.BinaryType) and not settings.shape)
    if not kinds or (needs_asking and not asked):
        raise InputError(
            f"Column '{name}' has type {spark_type.simpleString()}, which cannot be a feature as it is. "
            f"{'Remove it from features' if pipeline.features else 'Add it to exclude'}, "
            "or derive numbers or categories from it in source.sql."
        )
    if asked and asked not in kinds:
        raise InputError(
            f"features.{name}: a column of type {spark_type.simpleString()} cannot be a {asked}. "
            f"Use kind: {' or '.join(kinds)}."
        )
    missing = settings.missing or pipeline.missing
    return Selected(name, schema.names.index(name), asked or kinds[0], value_type, missing, settings)


def _label(pipeline: Pipeline, schema: T.StructType) -> Selected:
    name, spark_type = pipeline.label, schema[pipeline.label].dataType
    kinds, value_type = _possible_kinds(spark_type)
    if pipeline.task == "classification":
        usable: list[Kind] = ["class"] if "category" in kinds else []
    else:
        usable = [kind for kind in kinds if kind != "category"]
    if not usable:
        raise InputError(
            f"label: '{name}' has type {spark_type.simpleString()}, which does not suit {pipeline.task}. "
            "Change label or task, or convert the column in source.sql."
        )
    settings = Feature(scale=pipeline.label_scale)
    return Selected(name, schema.names.index(name), usable[0], value_type, "drop", settings, is_label=True)
