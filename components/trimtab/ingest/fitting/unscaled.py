"""Decides how each feature's unscaled values are stored, for a run with a model that has inputs of its own."""

from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from trimtab.errors import InputError
from trimtab.ingest.fitting.statistics import ColumnStatistics
from trimtab.ingest.selection import Selected
from trimtab.ingest.spark.names import at
from trimtab.serving import CategoryColumn, Column, Encoding, SequenceColumn, TensorColumn, TimeColumn
from trimtab.serving.unscaled import TEXT, Copy, with_copy
from trimtab.spec.pipeline import Pipeline

_MOST_TEXT_BYTES = 20_000
"""Every row is padded to the longest."""


def with_unscaled(
    encoding: Encoding,
    selected: Sequence[Selected],
    statistics: Sequence[ColumnStatistics],
    rows: DataFrame,
    pipeline: Pipeline,
) -> Encoding:
    """`rows` are those of all splits. What no model could take is noted, and refused only if one asks for it."""
    fitted = list(zip(encoding.features, selected, statistics, strict=False))
    texts = {f.name: F.octet_length(F.col(at(chosen.index)).cast("string")) for f, chosen, _ in fitted if _is_text(f)}
    longest = dict(zip(texts, rows.agg(*map(F.max, texts.values())).collect()[0], strict=True)) if texts else {}
    features, taken = [], set(encoding.stored_names)
    for feature, chosen, found in fitted:
        copy = _copy(feature, longest.get(feature.name) or 1)
        is_asked = chosen.missing == "fill" and bool(chosen.settings.missing or "missing" in pipeline.model_fields_set)
        is_code = isinstance(feature, CategoryColumn) and copy.dtype != TEXT  # No number stands for an unknown one.
        has_numbers = feature.value_type == "integer" and copy.dtype != "int64"
        ends = [*found.train_range, *map(int, feature.values)] if has_numbers else []
        rounds = max(map(abs, ends), default=0) > (2**53 if copy.dtype == "float64" else 2**24)
        copy = replace(copy, fills=is_asked and not is_code, missing_rows=found.missing, rounds_integers=rounds)
        features.append(copied := with_copy(feature, copy))
        if clash := taken.intersection(copied.stored_names).difference(feature.stored_names):
            raise InputError(
                f"The column '{feature.name}' needs the name '{clash.pop()}' for its unscaled values, but another "
                "column has it. Exclude that one, or rename it in source.sql."
            )
    return replace(encoding, features=features)


def _is_text(feature: Column) -> bool:
    is_key = isinstance(feature, CategoryColumn) and feature.value_type in ("text", "date")
    return is_key or feature.source_kind == "text"


def _copy(feature: Column, longest_bytes: int) -> Copy:
    if _is_text(feature):
        if longest_bytes > _MOST_TEXT_BYTES:
            return Copy(refusal=f"has text of {longest_bytes:,} bytes. Cut it to {_MOST_TEXT_BYTES:,} in source.sql")
        return Copy(TEXT, [longest_bytes])
    if isinstance(feature, TimeColumn):
        return Copy(refusal="holds times. In source.sql, make of them the numbers that the model was trained on")
    if feature.is_scalar:
        return Copy("int64" if feature.has_ids and feature.value_type == "integer" else "float64")
    if feature.has_ids and feature.value_type == "text":
        return Copy(refusal="holds lists of text. In source.sql, make of them the ids that the model was trained on")
    is_changed = isinstance(feature, TensorColumn | SequenceColumn) and (feature.is_scaled or feature.has_ids)
    return Copy("float32", feature.shape) if is_changed else Copy()
