"""For a warm start: feeds new rows exactly as the earlier model's were fed, so that its weights keep their meaning."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from trimtab.errors import InputError
from trimtab.ingest.fitting.encoding import class_weights
from trimtab.ingest.selection import Selected
from trimtab.serving import columns
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import Column

_WAY_OUT = "Make the two agree, or remove warm_start to train from the start."


def aligned(selected: Sequence[Selected], earlier: Encoding) -> list[Selected]:
    """In the earlier order, and with the earlier sizes wherever the new rows would decide them."""
    features = {column.name: column for column in selected if not column.is_label and column.kind != "weight"}
    known = [feature.name for feature in earlier.features]
    if lost := [name for name in known if name not in features]:
        raise InputError(
            f"warm_start: the earlier model needs the feature '{lost[0]}', which this run lacks. {_WAY_OUT}"
        )
    if added := [name for name in features if name not in known]:
        raise InputError(f"warm_start: the earlier model has no feature '{added[0]}'. {_WAY_OUT}")
    if (selected[-1].kind == "class") != earlier.is_classification:
        task = "classification" if earlier.is_classification else "regression"
        raise InputError(f"warm_start: the earlier model's task is {task}. {_WAY_OUT}")
    return [
        *(_sized(features[old.name], old) for old in earlier.features),
        *(column for column in selected if column.kind == "weight"),
        _sized(selected[-1], earlier.label),
    ]


def carried_over(earlier: Encoding, fresh: Encoding, class_weight: str | Mapping[str, float] | None) -> Encoding:
    """`fresh` is fitted on the `aligned` columns. Only what describes the new rows is kept of it."""
    features = [_carried(old, new) for old, new in zip(earlier.features, fresh.features, strict=True)]
    label, counts = _carried(earlier.label, fresh.label), []
    if earlier.is_classification:
        try:
            keys = columns.keys(pa.array(fresh.label.values), label.name, label.value_type).to_pylist()
        except columns.ColumnError:
            keys = fresh.label.values
        if unknown := sorted(set(keys) - set(label.values), key=str):
            raise InputError(f"warm_start: the earlier model has no class '{unknown[0]}'. {_WAY_OUT}")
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
    if (before := _form(old)) != (now := _form(new)):
        raise InputError(f"warm_start: '{new.name}' is {now}, but the earlier model's is {before}. {_WAY_OUT}")
    return replace(
        old,
        name=new.name,
        fill=new.fill if new.fill is None or old.fill is None else old.fill,
        stored_as=old.stored_as if old.is_scaled else new.stored_as,
        mean_bytes=new.mean_bytes,
        source_name=new.source_name,
        spelling=new.spelling,
        unit=new.unit,
        takes_aliases=new.takes_aliases,
    )


def _form(column: Column) -> str:
    steps = " of categories" if column.kind == "sequence" and column.has_ids else ""
    follows = f", as long as '{column.follows}'" if column.follows else ""
    return f"of kind {column.kind}{steps}{f' with shape {column.shape}' if column.shape else ''}{follows}"
