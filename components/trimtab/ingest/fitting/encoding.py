"""Fits the encoding. A warm start keeps the earlier model's, so that its weights keep their meaning."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from trimtab.errors import InputError, suggest
from trimtab.ingest.fitting.fitters import FITTERS, Warn
from trimtab.ingest.fitting.statistics import ColumnStatistics
from trimtab.ingest.selection import Selected
from trimtab.serving import Column, Encoding, FreeText, columns, spellings
from trimtab.serving.unscaled import without_copy

_WAY_OUT = "Make the two agree, or remove warm_start to train from the start."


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
    if not label.values and len(set(found.train_range)) < 2 and not found.not_finite:
        if target.value_type == "integer" and abs(found.moments.mean) > 2**53:
            raise InputError(
                f"label: '{label.name}' is about {found.moments.mean:g} in every training row, and a prediction has "
                "too few digits to tell such values apart. Subtract a constant from it in source.sql."
            )
        raise InputError(
            f"label: '{label.name}' is {found.moments.mean:g} in every training row, so there is nothing to "
            "learn. Check the label column and any filter in source.sql."
        )
    refuse_clashing_names([*others, label])
    counts = [found.counts.get(key, 0) for key in label.values]
    features, weights = ([c for c in others if (c.kind == "weight") == wanted] for wanted in (False, True))
    return Encoding(features, label, counts, next(iter(weights), None), class_weights(class_weight, label, counts))


def _fitted(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    if column.may_be_sequence and len(set(found.lengths)) > 1:
        column = replace(column, kind="sequence")
        warn(
            f"Column '{column.name}' has lists of {found.lengths[0]:,} to {found.lengths[1]:,} steps: it is a sequence."
        )
    return FITTERS[column.kind](column, found, warn)


def refuse_clashing_names(fitted: Sequence[Column]) -> None:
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


def aligned(selected: Sequence[Selected], earlier: Encoding) -> list[Selected]:
    """In the earlier order, and with the earlier sizes wherever the new rows would decide them."""
    features = {column.name: column for column in selected if column.is_feature}
    known = [feature.name for feature in earlier.features]
    if lost := [name for name in known if name not in features]:
        raise InputError(
            f"warm_start: the earlier model needs the feature '{lost[0]}', which this run lacks. {_WAY_OUT}"
        )
    if added := [name for name in features if name not in known]:
        raise InputError(f"warm_start: the earlier model has no feature '{added[0]}'. {_WAY_OUT}")
    labels, names = [column for column in selected if column.is_label], [label.name for label in earlier.labels]
    if (earlier.heads or labels[0].missing == "mask") and [column.name for column in labels] != names:
        raise InputError(f"warm_start: the earlier model's labels are {', '.join(names)}, in that order. {_WAY_OUT}")
    if bool(earlier.heads) != (labels[0].missing == "mask"):
        raise InputError(
            f"warm_start: the earlier model has {'labels' if earlier.heads else 'label and task'}. {_WAY_OUT}"
        )
    for column, view in zip(labels, earlier.views, strict=True):
        if (task := view.target.task) != {"class": "classification", "tags": "multilabel"}.get(
            column.kind, "regression"
        ):
            whose = f" for '{column.name}'" * bool(earlier.heads)
            raise InputError(f"warm_start: the earlier model's task{whose} is {task}. {_WAY_OUT}")
    return [
        *(_sized(features[old.name], old) for old in earlier.features),
        *(column for column in selected if not (column.is_feature or column.is_label)),
        *map(_sized, labels, earlier.labels),
    ]


def carried_over(earlier: Encoding, fresh: Encoding, class_weight: str | Mapping[str, float] | None) -> Encoding:
    """`fresh` is fitted on the `aligned` columns. Only what describes the new rows is kept of it."""
    features = [_carried(old, new) for old, new in zip(earlier.features, fresh.features, strict=True)]
    # The new rows need not have every tag.
    label = _carried(earlier.label, replace(fresh.label, shape=earlier.label.shape) if fresh.has_tags else fresh.label)
    counts = []
    if label.values:
        try:
            keys = columns.keys(pa.array(fresh.label.values), label.name, label.value_type).to_pylist()
        except columns.ColumnError:
            keys = fresh.label.values
        if unknown := sorted(set(keys) - set(label.values), key=str):
            noun = "tag" if fresh.has_tags else "class"
            raise InputError(f"warm_start: the earlier model has no {noun} '{unknown[0]}'. {_WAY_OUT}")
        by_key = dict(zip(keys, fresh.class_counts, strict=True))
        counts = [by_key.get(key, 0) for key in label.values]
    return Encoding(features, label, counts, fresh.weight, class_weights(class_weight, label, counts))


def _sized(column: Selected, old: Column) -> Selected:
    settings = column.settings
    if old.kind == "sequence" and (column.kind == "sequence" or column.may_be_sequence):
        settings = settings.model_copy(update={"length": settings.length or old.shape[0]})
        return replace(column, kind="sequence", may_be_sequence=False, settings=settings)
    if old.kind == column.kind == "image":
        return replace(column, settings=settings.model_copy(update={"shape": settings.shape or old.shape}))
    return column


def _carried(old: Column, new: Column) -> Column:
    if isinstance(old, FreeText) and isinstance(new, FreeText):
        if (old.kind, getattr(old, "tokenizer", "")) != (new.kind, getattr(new, "tokenizer", "")):
            raise InputError(f"warm_start: the earlier model has another tokenizer for '{new.name}'. {_WAY_OUT}")
        old = replace(old, training_rows=new.training_rows)
        new = replace(new, shape=old.shape) if new.kind == "text" else new  # The new rows need not have every term.
    if (before := _form(old)) != (now := _form(new)):
        raise InputError(f"warm_start: '{new.name}' is {now}, but the earlier model's is {before}. {_WAY_OUT}")
    return replace(
        without_copy(old),
        name=new.name,
        fill=new.fill if new.fill is None or old.fill is None else old.fill,
        stored_as=old.stored_as if old.is_scaled else new.stored_as,
        mean_bytes=new.mean_bytes,
        source_name=new.source_name,
        spelling=new.spelling,
        unit=new.unit,
        takes_aliases=new.takes_aliases,
        is_one_hot=new.is_one_hot,
    )


def _form(column: Column) -> str:
    steps = " of categories" if column.kind == "sequence" and column.has_ids else ""
    follows = f", as long as '{column.follows}'" if column.follows else ""
    shared = f", with the vocabulary '{column.vocabulary}'" if column.vocabulary else ""
    return f"of kind {column.kind}{steps}{f' with shape {column.shape}' if column.shape else ''}{follows}{shared}"
