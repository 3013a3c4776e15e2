"""Fits the encoding from the statistics."""

import math
import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from trimtab.errors import InputError
from trimtab.ingest.selection import Selected
from trimtab.ingest.statistics import MAX_CLASSES, ColumnStatistics
from trimtab.serving.columns import VALUE_TYPES
from trimtab.serving.encoder import UNKNOWN, Column, Encoding

Warn = Callable[[str], None]

_NUMBER = r"^[+-]?([\d.,'\pZ]*\d[.,]?)([eE][+-]?\d+)?$"


def fit_encoding(selected: Sequence[Selected], statistics: Sequence[ColumnStatistics], warn: Warn) -> Encoding:
    fitters = {"number": _number, "category": _category, "tensor": _tensor, "class": _classes}
    *features, label = [fitters[c.kind](c, found, warn) for c, found in zip(selected, statistics, strict=True)]
    if label.kind != "class" and not statistics[-1].moments.squares and not statistics[-1].not_finite:
        raise InputError(
            f"label: '{label.name}' is {statistics[-1].moments.mean:g} in every training row, so there is nothing to "
            "learn. Check the label column and any filter in source.sql."
        )
    return Encoding(features, label, [statistics[-1].counts[key] for key in label.values])


def _standardising(column: Selected, found: ColumnStatistics) -> tuple[float, float]:
    """The mean and the spread, rounded so that the order in which Spark's partitions add up does not show."""
    moments = found.moments
    spread = math.sqrt(moments.squares / moments.count) if moments.count else 0.0
    if not math.isfinite(spread):
        raise InputError(f"Column '{column.name}' has values too large to scale. Correct them in source.sql.")
    if spread <= abs(moments.mean) * 1e-13:
        return float(f"{moments.mean:.12g}"), 1.0
    return round(moments.mean, 7 - math.floor(math.log10(spread))), float(f"{spread:.8g}")


def _number(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    if not found.moments.count:
        warn(f"Column '{column.name}' has no finite value in any training row. Consider excluding it.")
    mean, spread = _standardising(column, found)
    fill = None if column.missing == "fail" else mean
    if column.settings.scale == "none":
        mean, spread = 0.0, 1.0
    return Column(column.name, "number", column.value_type, fill=fill, mean=mean, spread=spread)


def _category(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    keys, limit = list(found.counts), column.settings.max_values
    if column.value_type == "text" and not column.settings.kind:
        _refuse_spoilt_numbers(column.name, found.counts, warn)
    if len(keys) > limit:
        warn(
            f"Column '{column.name}' has over {limit:,} values; all but the most frequent count as unknown. "
            f"If it is an id, exclude it. Otherwise raise features.{column.name}.max_values."
        )
    elif len(keys) > 100 and sum(found.counts.values()) < 1.1 * len(keys):
        warn(f"Column '{column.name}' has a different value in nearly every row. If it is an id, exclude it.")
    fill = None if column.missing == "fail" else UNKNOWN
    return Column(column.name, "category", column.value_type, fill=fill, values=keys[:limit], stored_as="int32")


def _refuse_spoilt_numbers(name: str, counts: dict[str, int], warn: Warn) -> None:
    keys = pa.array(list(counts), pa.string())
    numeric = dict(zip(counts, pc.match_substring_regex(keys, _NUMBER).to_pylist(), strict=True))
    if sum(counts[key] for key in counts if numeric[key]) <= 0.9 * sum(counts.values()):
        return
    if odd := [key for key in counts if not numeric[key]] or [key for key in counts if re.search(r"[,'\s]", key)]:
        raise InputError(
            f"Column '{name}' looks like numbers, but holds text such as '{odd[0]}'. Convert it in source.sql "
            f"(try_cast turns such values into nulls), or declare it in features as a category."
        )
    warn(f"Column '{name}' holds numbers as text, and is taken as a category. To change that, give it kind: number.")


def _tensor(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    name, declared = column.name, column.settings.shape
    if not found.shapes or not all(map(math.prod, found.shapes)):
        raise InputError(f"Column '{name}' has empty arrays, or none at all. Exclude it, or filter in source.sql.")
    shape = declared or found.shapes[0]
    if odd := [s for s in found.shapes if (math.prod(s) != math.prod(shape) if declared else s != shape)]:
        raise InputError(
            f"Column '{name}' holds arrays of shape {odd[0]}, which do not fit {shape}. "
            f"{f'Correct features.{name}.shape, or pad' if declared else 'Pad'} or cut the arrays in source.sql."
        )
    scaled, fill = column.settings.scale == "auto", None if column.missing == "fail" else 0.0
    if column.is_label:
        mean, spread = _standardising(column, found) if scaled else (0.0, 1.0)
        return Column(name, "tensor", column.value_type, shape, mean=mean, spread=spread)
    least, greatest = found.train_range or (0, 0)
    eight_bit = column.value_type == "integer" and least >= 0 and 1 < greatest <= 255
    stored_as = "uint8" if found.fits_a_byte and not (fill is None and found.missing) else "float32"
    divisor = 255.0 if scaled and eight_bit else 1.0
    return Column(name, "tensor", column.value_type, shape, fill, stored_as=stored_as, divisor=divisor)


def _classes(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    name, keys = column.name, list(found.counts)
    typed = pa.array(keys, pa.string()).cast(VALUE_TYPES[column.value_type])
    has_fractions = pa.types.is_floating(typed.type) and not pc.all(pc.equal(pc.floor(typed), typed)).as_py()
    if len(keys) > MAX_CLASSES or (has_fractions and len(keys) > 100):
        count = f"over {MAX_CLASSES:,}" if len(keys) > MAX_CLASSES else f"{len(keys):,}"
        raise InputError(f"label: '{name}' has {count} different values. To predict a quantity, use task: regression.")
    if sum(map(bool, found.counts.values())) < 2:
        raise InputError(
            f"label: '{name}' has only one class in the training rows, '{keys[0]}', so there is nothing to learn. "
            "Check the label column and any filter in source.sql."
        )
    if untrained := [key for key in keys if not found.counts[key]]:
        warn(f"{len(untrained)} of the label's classes, such as '{untrained[0]}', have no training row.")
    ordered = [keys[index] for index in pc.sort_indices(typed).to_pylist()]
    return Column(name, "class", column.value_type, values=ordered, stored_as="int32")
