"""Decides which columns are used, and as what, and gives their values as Spark expressions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.errors import InputError, suggest
from trimtab.ingest.spark.versions import try_cast
from trimtab.runs.summary import BASELINE_COLUMN, GROUP_COLUMN, baseline_columns
from trimtab.serving import folded
from trimtab.serving.columns import NULL_WORDS
from trimtab.serving.encoder import SLATE
from trimtab.serving.kinds.column import KINDS
from trimtab.spec.data import Feature, Missing
from trimtab.spec.pipeline import Pipeline

KIND = "trimtab.kind"
"""In a Spark field's metadata: `image`, or `id` for a column that is no feature unless asked."""
_ADDED = {"_row_id": "the id", BASELINE_COLUMN: "a column", GROUP_COLUMN: "a column", SLATE: "a column"}


@dataclass(frozen=True)
class Selected:
    name: str
    """As the pipeline file spells it."""
    index: int
    """Its place among the table's columns."""
    kind: str
    value_type: str
    missing: Missing | Literal["mask"]
    """One of several labels is masked: a row that lacks it still trains the others."""
    settings: Feature
    is_label: bool = False
    may_be_sequence: bool = False
    """A tensor for now: the lengths of its lists will decide."""
    hot_width: int = 0
    """Of a label that the source has as a one-hot or a multi-hot vector."""
    tokenizer: str = ""
    """The content of a text's `tokenizer.json`."""

    @property
    def source_kind(self) -> str:
        return KINDS[self.kind].source_kind

    @property
    def is_feature(self) -> bool:
        return not self.is_label and self.kind != "weight"

    @property
    def has_tokens(self) -> bool:
        default = "category" if self.value_type == "text" or self.settings.vocabulary else "number"
        return self.source_kind == "sequence" and (self.settings.of or default) == "category"


def select_columns(pipeline: Pipeline, schema: T.StructType) -> list[Selected]:
    """The features, the rows' weight if there is one, and last the labels."""
    names = schema.names
    table = "the result of source.sql" if pipeline.source.sql else "the source"
    key = "labels" if pipeline.labels else "label"
    labels = {one.label: find_column(key, one.label, names, table) for one in pipeline.by_label}
    weights = {
        name: find_column("sample_weight", name, names, table) for name in filter(None, [pipeline.sample_weight])
    }
    features = {name: find_column("features", name, names, table) for name in pipeline.features or {}}
    excluded = {names[find_column("exclude", name, names, table)] for name in pipeline.exclude}
    if both := [name for name, index in features.items() if names[index] in excluded]:
        raise InputError(f"'{both[0]}' is in both features and exclude. Keep one.")
    if pipeline.split.column:
        fold = find_column("split.column", pipeline.split.column, names, table)
        if fold in (*labels.values(), *weights.values(), *features.values()):
            raise InputError(
                f"split.column: '{names[fold]}' is also a feature, the label or the weight. "
                "Remove it there, or name another column."
            )
        excluded.add(names[fold])
    if not pipeline.features:
        ids = [field.name for field in schema if field.metadata.get(KIND) == "id"]
        unused = {
            *excluded,
            *ids,
            *unnamed_index(names),
            *(names[index] for index in (*labels.values(), *weights.values())),
        }
        features = {name: index for index, name in enumerate(names) if name not in unused}
    if not features:
        raise InputError(f"features: {table} has no column left to learn from. It has: {', '.join(names)}.")
    taken: dict[int, str] = {}
    for name, index in (*features.items(), *weights.items(), *labels.items()):
        if names.count(names[index]) > 1:
            raise InputError(f"{table.capitalize()} has two columns named '{name}'. Rename one with AS in source.sql.")
        if added := (_ADDED | dict.fromkeys(baseline_columns(pipeline).values(), "a column")).get(name):
            raise InputError(f"'{name}' is the name of {added} that Trimtab adds. Exclude it, or rename it.")
        if taken.setdefault(index, name) != name:
            raise InputError(f"'{taken[index]}' and '{name}' both name the column '{names[index]}'. Keep one.")
    targets = [_label(one, labels[one.label], schema[labels[one.label]]) for one in pipeline.by_label]
    return [
        *(_feature(pipeline, name, index, schema[index]) for name, index in features.items()),
        *(_weight(name, index, schema[index]) for name, index in weights.items()),
        *(replace(one, missing="mask", may_be_sequence=False) if pipeline.labels else one for one in targets),
    ]


def find_column(key: str, name: str, names: Sequence[str], table: str = "the source") -> int:
    """The place of the column of that name, or else of the only one that differs from it by spelling alone."""
    if name in names:
        return names.index(name)
    found = [index for index, other in enumerate(names) if folded(other) == folded(name)]
    if not found:
        raise InputError(f"{key}: {table} has no column '{name}'. {suggest(name, names)}")
    if len(found) > 1:
        options = " or ".join(f"'{names[index]}'" for index in found)
        raise InputError(f"{key}: '{name}' could be {options} of {table}. Spell it as one of them.")
    return found[0]


def unselected_columns(names: Sequence[str], schema: T.StructType, selected: Sequence[Selected]) -> dict[str, int]:
    """The places of those of `names` that the table has once, in a type that a dataset can hold whatever the values."""
    taken, places = {column.name for column in selected} | set(_ADDED), {}
    for name in (name for name in names if name not in taken):
        with suppress(InputError):
            field = schema[index := find_column("", name, schema.names)]
            kinds, _ = _possible_kinds(field.dataType)
            element = getattr(field.dataType, "elementType", field.dataType)
            is_flat = isinstance(element, T.AtomicType | T.NullType)
            if kinds and is_flat and schema.names.count(field.name) == 1 and all(c.index != index for c in selected):
                places[name] = index
    return places


def unnamed_index(names: list[str]) -> list[str]:
    """The row numbers that pandas and R write first, with no name in a CSV file. They are no feature unless asked."""
    is_unnamed = names[:1] == ["_c0"] and "_c1" not in names
    return [name for name in names if name == "__index_level_0__" or (is_unnamed and name == "_c0")]


def is_vector(kind: T.DataType) -> bool:
    """A Spark ML or MLlib vector, or the struct that other programs write for one."""
    kind = kind.sqlType() if isinstance(kind, T.UserDefinedType) else kind
    if not isinstance(kind, T.StructType):
        return False
    parts = {field.name: field.dataType for field in kind}
    indices, values = (getattr(parts.pop(name, None), "elementType", None) for name in ("indices", "values"))
    has_lists = isinstance(indices, T.IntegralType) and isinstance(values, T.NumericType)
    return has_lists and all(name in ("type", "size") and isinstance(t, T.IntegralType) for name, t in parts.items())


def _value_type(kind: T.DataType) -> str | None:
    if isinstance(kind, T.IntegralType):
        return "integer"
    if isinstance(kind, T.NumericType | T.NullType):
        return "float32" if isinstance(kind, T.FloatType) else "float"
    if isinstance(kind, T.TimestampType | T.TimestampNTZType):
        return "timestamp"
    words = {T.BooleanType: "boolean", T.StringType: "text", T.DateType: "date"}
    return next((word for spark_type, word in words.items() if isinstance(kind, spark_type)), None)


def _possible_kinds(kind: T.DataType) -> tuple[list[str], str]:
    """The kinds that a column can have, the default first; and the type of its values or elements."""
    if isinstance(kind, T.BinaryType):
        return ["tensor", "image"], "integer"
    if is_vector(kind):
        return ["sparse", "tensor"], "float"
    depth = 0
    while isinstance(kind, T.ArrayType):
        kind, depth = kind.elementType, depth + 1
    if depth == 1 and isinstance(kind, T.UserDefinedType) and is_vector(kind):
        return ["tensor", "sequence"], "float"
    value_type = _value_type(kind) or ""
    is_number = value_type in ("integer", "float", "float32", "boolean")
    if depth and is_number:
        return ["tensor", "sequence", "sparse"] if depth == 1 else ["tensor", "sequence"], value_type
    if depth:
        return ["sequence"] if (depth, value_type) == (1, "text") else [], value_type
    scalars: dict[str, list[str]] = {
        "": [],
        "text": ["category", "number", "time", "text"],
        "boolean": ["category", "number"],
        "date": ["time", "category"],
        "timestamp": ["time"],
    }
    return scalars.get(value_type, ["number", "category"]), value_type


def _feature(pipeline: Pipeline, name: str, index: int, field: T.StructField) -> Selected:
    settings, spark_type = (pipeline.features or {}).get(name, Feature()), field.dataType
    kinds, value_type = _possible_kinds(spark_type)
    is_image = field.metadata.get(KIND) == "image" and "image" in kinds
    asked = settings.kind or ("image" if is_image else "tensor" if settings.shape else None)
    if settings.tokenizer:
        asked = "text"
    if settings.vocabulary and not asked:
        asked = "sequence" if "sequence" in kinds else "category"
    way_out = "Remove it from features" if pipeline.features else "Add it to exclude"
    refusal = f"Column '{name}' has type {_type_name(spark_type)}, which cannot be a feature as it is. {way_out}, or"
    if not kinds:
        raise InputError(f"{refusal} derive numbers or categories from it in source.sql.")
    if isinstance(spark_type, T.BinaryType) and not asked:  # Bytes may be anything.
        raise InputError(f"{refusal} declare it in features: as an image, or as a tensor of bytes.")
    if asked and KINDS[asked].source_kind not in kinds:
        raise InputError(
            f"features.{name}: a column of type {_type_name(spark_type)} cannot be a{'n' * (asked == 'image')} "
            f"{asked}. Use kind: {' or '.join(kinds)}."
        )
    kind, missing = asked or kinds[0], settings.missing or pipeline.missing
    open_ended = not asked and kind == "tensor" and "sequence" in kinds
    column = Selected(name, index, kind, value_type, missing, settings, may_be_sequence=open_ended)
    if column.has_tokens and not _value_type(getattr(spark_type, "elementType", spark_type)):
        raise InputError(f"features.{name}: the steps of {_type_name(spark_type)} cannot be categories. Remove `of`.")
    return column


def _weight(name: str, index: int, field: T.StructField) -> Selected:
    kinds, value_type = _possible_kinds(field.dataType)
    if "number" not in kinds:
        raise InputError(f"sample_weight: '{name}' has type {_type_name(field.dataType)}. Name a column of numbers.")
    return Selected(name, index, "weight", value_type, "fail", Feature())


def _label(pipeline: Pipeline, index: int, field: T.StructField) -> Selected:
    kinds, value_type = _possible_kinds(field.dataType)
    is_list = isinstance(getattr(field.dataType, "elementType", None), T.AtomicType) or is_vector(field.dataType)
    if pipeline.task == "multilabel":
        if is_list and kinds:
            tokens = Feature(kind="sequence", of="category")
            return Selected(pipeline.label, index, "tags", value_type, "drop", tokens, True)
        hint = f"array_remove(split(`{pipeline.label}`, ','), '')" if value_type == "text" else "array(...)"
        raise InputError(
            f"label: '{pipeline.label}' has type {_type_name(field.dataType)}, and task: multilabel needs a list of "
            f"tags. Make one with {hint} in source.sql."
        )
    if pipeline.task == "classification":
        usable: list[str] = ["class"] if "category" in kinds or (is_list and "tensor" in kinds) else []
    else:
        wanted = ("number", "tensor") if pipeline.label_kind == "auto" else (pipeline.label_kind,)
        usable = [kind for kind in kinds if kind in wanted and (kind, value_type) != ("sequence", "text")]
    if not usable:
        use = pipeline.task if pipeline.label_kind == "auto" else f"label_kind: {pipeline.label_kind}"
        raise InputError(
            f"label: '{pipeline.label}' has type {_type_name(field.dataType)}, which does not suit {use}. "
            "Change label or task, or convert the column in source.sql."
            + " For a list of tags, use task: multilabel."
            * (kinds == ["sequence"])
        )
    settings = Feature(kind="sequence", scale=pipeline.label_scale, length=pipeline.label_length)
    open_ended = pipeline.label_kind == "auto" and "sequence" in kinds
    return Selected(pipeline.label, index, usable[0], value_type, "drop", settings, True, open_ended)


def _type_name(kind: T.DataType) -> str:
    name = kind.simpleString()
    return name if len(name) <= 200 else f"{name[:200]}..."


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
        return _not_finite(values, kind) | (try_cast(values, "double") < 0)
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
    number = try_cast(values, "double")
    return (F.abs(number) == float("inf")) | (F.isnan(number) & F.lit(inside))
