"""The pipeline's `baseline`: a column or SQL expression whose values are predictions of the label.

It is computed after `source.sql`, may name excluded columns, and changes no row's id.
"""

from contextlib import suppress

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.errors import InputError
from trimtab.ingest.selection import Selected, find_column
from trimtab.ingest.spark.errors import worded_errors
from trimtab.ingest.spark.names import quoted
from trimtab.ingest.spark.versions import to_arrow
from trimtab.serving import columns
from trimtab.serving.kinds import column as kinds
from trimtab.spec.source import TEST

_FRACTIONS = T.FloatType | T.DoubleType | T.DecimalType


def baseline_of(rows: DataFrame, text: str, label: Selected, is_test: bool = False) -> Column:
    """The baseline's values for `rows`: doubles, or for a classification also integers, booleans, text or dates."""
    place = f"baseline, on {TEST}" if is_test else "baseline"
    if label.kind not in ("class", "number"):
        raise InputError(f"baseline: it needs a label that is a class or one number, and '{label.name}' holds lists.")
    with worded_errors(place):
        try:
            name = rows.columns[find_column(place, text, rows.columns)]
            values = F.col(quoted(name))
        except InputError:
            name, values = "", F.expr(text)
        added = rows.select("*", values).schema.fields[len(rows.columns) :]
    if columns.folded(name) == columns.folded(label.name):
        raise InputError(f"baseline: '{text}' is the label itself. Name a prediction that is made without it.")
    kind = added[0].dataType if len(added) == 1 else T.StructType(added)
    if isinstance(kind, _FRACTIONS) or (label.kind == "number" and isinstance(kind, T.IntegralType)):
        return F.nanvl(values.cast("double"), F.lit(None).cast("double"))
    if label.kind == "class" and isinstance(kind, T.IntegralType | T.BooleanType | T.StringType | T.DateType):
        return values
    wanted = "a class or a probability" if label.kind == "class" else "a number"
    raise InputError(f"{place}: its type is {kind.simpleString()}, but it must give {wanted}. Convert it with CAST.")


def check_values(held_out: DataFrame, label: kinds.Column, column: str) -> None:
    """Refuses a baseline that could not be scored, before any model is trained. `held_out` has its `column`."""
    values = F.col(column)
    known = held_out.select(values).dropna()
    ends = known.agg(F.min(values), F.max(values)).collect()[0]
    if ends[0] is None:
        raise InputError("baseline: it is null in every held-out row. Correct it, or remove it.")
    is_number = isinstance(ends[0], int | float) and not isinstance(ends[0], bool)
    if is_number and float("inf") in map(abs, ends):
        raise InputError("baseline: it is infinite in some held-out rows. Make those null, or correct them.")
    if label.kind != "class" or (is_number and len(label.values) == 2 and ends[0] >= 0 and ends[1] <= 1):
        return
    found = to_arrow(known.distinct().orderBy(values).limit(len(label.values) + 1))[column]
    if odd := [value for value in found.to_pylist() if not _is_class(value, label)]:
        probability = ", or a probability" * (len(label.values) == 2)
        raise InputError(
            f"baseline: it gives {odd[0]!r}, which is no class of '{label.name}'. It must give one of "
            f"{', '.join(label.values[:10])}{', ...' * (len(label.values) > 10)}{probability}."
        )


def _is_class(value: object, label: kinds.Column) -> bool:
    with suppress(columns.ColumnError):
        return columns.keys(pa.array([value]), label.name, label.value_type)[0].as_py() in label.values
    return False
