"""Fits the encoding of a pipeline with several labels: each label as if it were the only one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trimtab.ingest.fitting.encoding import carried_over, fit_encoding, refuse_clashing_names
from trimtab.ingest.fitting.fitters import Warn
from trimtab.ingest.fitting.statistics import ColumnStatistics
from trimtab.ingest.selection import Selected
from trimtab.serving import Encoding
from trimtab.serving.labels import Head
from trimtab.spec.pipeline import Pipeline


def fit_labels(
    selected: Sequence[Selected],
    statistics: Sequence[ColumnStatistics],
    pipeline: Pipeline,
    known_shares: Mapping[str, float],
    warn: Warn,
    is_warm: bool,
) -> Encoding:
    """As `fit_encoding`, for one label or several. `known_shares` are of the training rows."""
    fitted, start, labels = [], 0, pipeline.by_label
    for end, one in enumerate(labels, len(selected) - len(labels) + 1):  # The features go with the first label.
        # Under a warm start, class_weight may name a class that only the earlier model has.
        fitted.append(
            fit_encoding(selected[start:end], statistics[start:end], warn, None if is_warm else one.class_weight)
        )
        start = end
    if not pipeline.labels:
        return fitted[0]
    heads = [
        Head(
            replace(own.label, fill=None),
            own.class_counts,
            own.class_weights,
            known_shares[name],
            settings.weight,
            settings.metric,
            settings.threshold.model_dump() if settings.threshold else None,
        )
        for own, (name, settings) in zip(fitted, pipeline.labels.items(), strict=True)
    ]
    encoding = fitted[0].with_heads(heads)
    refuse_clashing_names(encoding.columns)
    return encoding


def carry_labels(earlier: Encoding, fresh: Encoding, pipeline: Pipeline) -> Encoding:
    """As `carried_over`, for one label or several."""
    each = zip(earlier.views, fresh.views, pipeline.by_label, strict=True)
    carried = [carried_over(old, new, one.class_weight) for old, new, one in each]
    heads = [
        replace(head, label=own.label, class_counts=own.class_counts, class_weights=own.class_weights)
        for head, own in zip(fresh.heads, carried, strict=False)
    ]
    return carried[0].with_heads(heads) if heads else carried[0]
