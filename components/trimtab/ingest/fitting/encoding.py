"""Fits the encoding from the statistics."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from trimtab.errors import InputError, suggest
from trimtab.ingest.fitting import arrays, scalars
from trimtab.ingest.fitting.scalars import Warn
from trimtab.ingest.fitting.statistics import ColumnStatistics
from trimtab.ingest.selection import Selected
from trimtab.serving import columns, spellings
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import Column

_FITTERS = scalars.FITTERS | arrays.FITTERS


def fit_encoding(
    selected: Sequence[Selected],
    statistics: Sequence[ColumnStatistics],
    warn: Warn,
    class_weight: str | Mapping[str, float] | None = None,
) -> Encoding:
    *pairs, (target, found) = zip(selected, statistics, strict=True)
    others = [_fitted(column, seen, warn) for column, seen in pairs]
    alike = [c for index, c in enumerate(others) if c.source_kind == "sequence" and index not in found.other_lengths]
    if alike and (target.may_be_sequence or target.kind == "sequence"):
        # The label has a value for each of that feature's steps, so the two must be cut in the same way.
        settings = target.settings.model_copy(update={"length": alike[0].shape[0], "keep": alike[0].keep})
        label = replace(
            _fitted(replace(target, kind="sequence", settings=settings), found, warn), follows=alike[0].name
        )
    else:
        label = _fitted(target, found, warn)
    if label.kind != "class" and len(set(found.train_range)) < 2 and not found.not_finite:
        if target.value_type == "integer" and abs(found.moments.mean) > 2**53:
            raise InputError(
                f"label: '{label.name}' is about {found.moments.mean:g} in every training row, and a prediction has "
                "too few digits to tell such values apart. Subtract a constant from it in source.sql."
            )
        raise InputError(
            f"label: '{label.name}' is {found.moments.mean:g} in every training row, so there is nothing to "
            "learn. Check the label column and any filter in source.sql."
        )
    _refuse_clashing_names([*others, label])
    counts = [found.counts[key] for key in label.values]
    features, weights = ([c for c in others if (c.kind == "weight") == wanted] for wanted in (False, True))
    return Encoding(features, label, counts, next(iter(weights), None), class_weights(class_weight, label, counts))


def _fitted(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    if column.may_be_sequence and len(set(found.lengths)) > 1:
        column = replace(column, kind="sequence")
        warn(
            f"Column '{column.name}' has lists of {found.lengths[0]:,} to {found.lengths[1]:,} steps: it is a sequence."
        )
    return _FITTERS[column.kind](column, found, warn)


def _refuse_clashing_names(fitted: Sequence[Column]) -> None:
    uses = Counter(name for column in fitted for name in {column.name, *column.stored_names})
    for column in fitted:
        if taken := [name for name in column.stored_names if name != column.name and uses[name] > 1]:
            raise InputError(
                f"The {column.kind} column '{column.name}' needs the name '{taken[0]}' for a part of itself, but "
                "another column has it. Exclude that one, or rename it in source.sql."
            )


def class_weights(setting: str | Mapping[str, float] | None, label: Column, counts: Sequence[int]) -> list[float]:
    if not setting:
        return []
    if isinstance(setting, str):
        return [sum(counts) / (sum(map(bool, counts)) * count) if count else 1.0 for count in counts]
    by_class = {_class_named(name, label): weight for name, weight in setting.items()}
    if len(by_class) < len(setting):
        raise InputError(f"class_weight: two of {', '.join(setting)} name the same class. Keep one.")
    weights = [by_class.get(key, 1.0) for key in label.values]
    if not any(weight and count for weight, count in zip(weights, counts, strict=True)):
        raise InputError("class_weight: every class with training rows has weight 0. Give one a larger weight.")
    return weights


def _class_named(name: str, label: Column) -> str:
    """YAML and the source need not agree on a value's type: `1` may be 1.0 there, and `yes` may be true."""
    if name in label.values:
        return name
    try:
        key = str(columns.keys(pa.array([name.removesuffix(".0")]), label.name, label.value_type)[0].as_py())
    except columns.ColumnError:
        key = name
    meanings = spellings.standard(pa.array([key, *label.values]), "switch").to_pylist()
    same = [value for value, meaning in zip(label.values, meanings[1:], strict=True) if meaning == meanings[0]]
    if key not in label.values and len(same) != 1:
        raise InputError(f"class_weight: '{label.name}' has no class '{name}'. {suggest(name, label.values)}")
    return key if key in label.values else same[0]
