"""Scales the features that have `scale: auto`, from a sample of the training rows, and points out their outliers."""

import math
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from trimtab.dataset.format.layout import ROW_ID
from trimtab.ingest.fitting import scales
from trimtab.ingest.fitting.fitters import Warn
from trimtab.ingest.fitting.statistics import ColumnStatistics
from trimtab.ingest.selection import Selected
from trimtab.ingest.spark.internals import to_arrow_schema
from trimtab.ingest.spark.names import at
from trimtab.ingest.splitting import ordering
from trimtab.serving import Array, Column, Encoding, columns, sparse
from trimtab.serving.kinds.category import ClassColumn
from trimtab.serving.kinds.number import NumberColumn
from trimtab.serving.kinds.sequence import SequenceColumn, steps
from trimtab.serving.kinds.tensor import TensorColumn
from trimtab.serving.kinds.time import TimeColumn, days
from trimtab.serving.scaling import Scaling

_MOST_ROWS, _MOST_CELLS, _LEAST_ROWS = 50_000, 4_000_000, 50
_MOST_CHANNELS, _MOST_CLASSES, _MOST_SHOWN = 256, 20, 3
_MODERATE = 0.01, 20.0
"""A tensor whose largest magnitude lies between these needs no scaling."""
_EXACT_FROM = 2**48
"""From here on, a float64 mean has too few digits after the point."""


def with_scales(
    encoding: Encoding,
    selected: Sequence[Selected],
    statistics: Sequence[ColumnStatistics],
    training: DataFrame,
    rows: int,
    seed: int,
    warn: Warn,
) -> Encoding:
    """`training` has the `rows` training rows. The sample goes by their ids, so partitioning does not change it."""
    fitted = list(zip(encoding.columns, selected, statistics, strict=True))
    wanted = [(column, chosen, found) for column, chosen, found in fitted if _is_sampled(column, chosen)]
    if all(isinstance(column, ClassColumn) for column, _, _ in wanted):
        return encoding
    cells = sum(max(found.lengths, default=1) * math.prod(column.shape[1:]) for column, _, found in wanted)
    share = min(_MOST_ROWS, max(_LEAST_ROWS, _MOST_CELLS // cells)) / rows
    names = [at(chosen.index) for _, chosen, _ in wanted]
    sample = training.where(ordering.is_sampled(seed, share)).select(ROW_ID, *names)
    # One task does it, since the driver may be a user's notebook, which is to get no rows.
    task = partial(_scaled, wanted, encoding.labels[0], to_arrow_schema(sample.schema))
    [[result]] = sample.repartition(1).mapInArrow(task, "result binary").collect()
    scaled, warnings = pickle.loads(result)
    for text in warnings:
        warn(text)
    features = [scaled.get(feature.name, feature) for feature in encoding.features]
    heads = [replace(head, label=scaled.get(head.label.name, head.label)) for head in encoding.heads]
    label = encoding.label if heads else scaled.get(encoding.label.name, encoding.label)
    return replace(encoding, features=features, label=label, heads=heads)


def _scaled(
    wanted: Sequence[tuple[Column, Selected, ColumnStatistics]],
    label: Column,
    schema: pa.Schema,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """Gives one pickle, of the scaled columns by name and the warnings."""
    table = pa.concat_tables([pa.table(batch) for batch in batches] or [schema.empty_table()]).sort_by(ROW_ID)
    raw = {column.name: columns.plain(table[at(chosen.index)]) for column, chosen, _ in wanted}
    warnings: list[str] = []
    scaler, scaled = _Scaler(*_label_values(label, raw.get(label.name)), warnings.append), {}
    for column, chosen, found in wanted:
        method = scaler.label if chosen.is_label else scaler.array if found.lengths else scaler.scalar
        scaled[column.name] = method(column, raw[column.name], found)
    yield pa.record_batch({"result": [pickle.dumps((scaled, warnings))]})


def _is_sampled(column: Column, chosen: Selected) -> bool:
    if chosen.is_label:
        return isinstance(column, ClassColumn | NumberColumn) or _has_outputs(column)
    if chosen.settings.scale != "auto" or column.has_ids:
        return False
    if isinstance(column, TensorColumn):
        # Integers may be ids or pixels, and more axes an image for a pretrained network.
        is_declared = chosen.settings.kind or chosen.settings.shape
        return bool(column.flat_width) and column.value_type.startswith("float") and not is_declared
    return isinstance(column, NumberColumn | TimeColumn | SequenceColumn)


def _has_outputs(label: Column) -> bool:
    """True for a standardised label of a few numbers, which may each be in units of their own."""
    return isinstance(label, TensorColumn) and bool(label.flat_width) and label.is_scaled


def _label_values(label: Column, raw: pa.Array | None) -> tuple[Array | None, Array | None]:
    """A regression's label if all its values are finite, and `targets` as `scales.telling_fill` takes them."""
    if raw is None or label.shape:
        return None, None
    if isinstance(label, ClassColumn):
        ids = label.stored(raw)
        return None, (
            ids[:, None] == np.argsort(-np.bincount(ids[ids >= 0], minlength=1), kind="stable")[:_MOST_CLASSES]
        ).astype(float)
    values = columns.numbers(raw, label.name)
    ranks = pc.rank(pa.array(values), tiebreaker="min").to_numpy().astype(float)
    ranks[np.isnan(values)] = (
        1 + np.sum(~np.isnan(values))
    ) / 2  # A row that lacks one of several labels tells nothing.
    return values if np.isfinite(values).all() else None, ranks[:, None]


@dataclass(frozen=True)
class _Scaler:
    labels: Array | None
    targets: Array | None
    warn: Warn

    def scalar(self, column: Column, raw: pa.Array, found: ColumnStatistics) -> Column:
        """Scales a number or a time. Where a number has only one value, that is fed as 0 and a missing one as -1."""
        if not found.train_range:
            return replace(column, is_constant=True)
        origin = _origin(column, raw)
        values = days(raw, column.name) if isinstance(column, TimeColumn) else columns.centred(raw, column.name, origin)
        is_known = np.isfinite(values)
        # As floats, the ends of such large integers are off by as much as is ignored here.
        ends = np.array([end - origin for end in found.train_range if not origin or abs(end - origin) > 4096])
        labels = self.labels[is_known] if self.labels is not None and is_known.any() else None
        fit = scales.fit(
            values[is_known] if is_known.any() else ends, ends, labels, may_curve=not isinstance(column, TimeColumn)
        )
        self._point_out(column, fit, values, origin)
        scaling, fill = fit.scaling, None
        if scaling.is_constant and found.missing and isinstance(column, NumberColumn):  # It is there, or it is not.
            spread = max(1.0, abs(scaling.mean) / 2**30)
            scaling = replace(scaling, spread=spread, knees=[-1.0, 1.0], is_constant=False)
            fill = scaling.mean - spread
        elif (
            found.missing and isinstance(column, NumberColumn) and column.fill is not None and self.targets is not None
        ):
            fill = scales.telling_fill(fit, values, self.targets)
        if fit.is_plain and not origin:  # All rows gave these.
            scaling = replace(scaling, mean=column.mean, spread=column.spread)
            bottom, top = replace(scaling, knees=[])(np.array(fit.body)).tolist()
            scaling = replace(scaling, knees=scales.knees(bottom, top))
        if fill is None:
            fill = float(np.median(values[is_known])) if scaling.curve else scaling.mean
        if origin:
            scaling, fill = replace(scaling, mean=origin + round(scaling.mean)), origin + round(fill)
        beyond = [part for part in np.split(fit.outliers, [fit.outliers.searchsorted(fit.body[0])]) if len(part)]
        seen = [[float(part[0] + origin), float(part[-1] + origin)] for part in [np.array(fit.body), *beyond]]
        fill = column.fill if column.fill is None or isinstance(column, TimeColumn) else fill
        return replace(column, **asdict(scaling), fill=fill, seen=seen)

    def label(self, column: Column, raw: pa.Array, found: ColumnStatistics) -> Column:
        """It stays linear, since its error is measured in its own units."""
        if column.shape:
            return _by_output(column, raw)
        if isinstance(column, ClassColumn) or not np.isfinite(values := columns.numbers(raw, column.name)).any():
            return column
        fit = scales.fit(values[np.isfinite(values)], np.array(found.train_range))
        if len(fit.outliers) and len(np.unique(values)) > _MOST_CLASSES:
            self.warn(
                f"The label {_outlier_words(column, fit, values, 0)} They will dominate the loss. "
                "If they stand for an unknown value, filter those rows in source.sql."
            )
        return column

    def array(self, column: Column, raw: pa.Array, found: ColumnStatistics) -> Column:
        """Scales a list or a sequence's steps. Up to 256 numbers of unlike ranges each get a scaling of their own."""
        if pa.types.is_struct(raw.type):
            raw = sparse.densified(raw, column.name, math.prod(column.shape))
        shape = column.shape if isinstance(column, TensorColumn) else column.shape[1:]
        read = columns.tensor_rows if isinstance(column, TensorColumn) else steps
        values = read(raw, column.name)[0].astype(np.float64)
        values = values[np.isfinite(values).all(axis=1)]
        largest = max(map(abs, found.train_range), default=0)
        if not values.size or (isinstance(column, TensorColumn) and _MODERATE[0] < largest <= _MODERATE[1]):
            return column
        if len(shape) == 1 and 1 < shape[0] <= _MOST_CHANNELS:
            fits = [scales.fit(channel, channel[:0]) for channel in values.T]
            if not _are_alike(fits):
                if odd := [(fit, own) for fit, own in zip(fits, values.T, strict=True) if len(fit.outliers)]:
                    self._point_out(column, *odd[0])
                # An element that the sample has as constant may vary in other rows.
                kept = [replace(f.scaling, is_constant=False, knees=f.scaling.knees or [-1.0, 1.0]) for f in fits]
                return replace(column, channels=list(map(asdict, kept)))
        fit = scales.fit(values.ravel(), np.array(found.train_range))
        self._point_out(column, fit, values.ravel())
        fill = fit.scaling.mean if isinstance(column, TensorColumn) and column.fill is not None else column.fill
        return replace(column, **asdict(fit.scaling), fill=fill)

    def _point_out(self, column: Column, fit: scales.Fit, values: Array, origin: int = 0) -> None:
        if len(fit.outliers):
            self.warn(
                f"Column {_outlier_words(column, fit, values, origin)} "
                "If they stand for an unknown value, make them null with nullif in source.sql."
            )


def _by_output(label: Column, raw: pa.Array) -> Column:
    """Under one scale for all, an output in small units would be lost in the errors of one in large units."""
    if pa.types.is_struct(raw.type):
        raw = sparse.densified(raw, label.name, label.shape[0])
    values = columns.tensor_rows(raw, label.name)[0].astype(np.float64)
    if len(values := values[np.isfinite(values).all(axis=1)]) < 2:
        return label
    means, spreads = values.mean(axis=0), values.std(axis=0)
    varies = spreads > 1e-12 * np.abs(means)
    if not varies.any() or (least := spreads[varies].min()) > label.spread / 4:
        return label
    pairs = zip(means.tolist(), np.where(varies, spreads, least).tolist(), strict=True)
    return replace(label, channels=[asdict(Scaling(*scales.rounded(*pair))) for pair in pairs])


def _origin(column: Column, raw: pa.Array) -> int:
    """For integers that are too large for floats, their median; otherwise 0."""
    if not isinstance(column, NumberColumn) or not pa.types.is_integer(raw.type) or raw.null_count == len(raw):
        return 0
    known = np.sort(raw.drop_null().to_numpy())
    return middle if abs(middle := int(known[len(known) // 2])) >= _EXACT_FROM else 0


def _are_alike(fits: Sequence[scales.Fit]) -> bool:
    """Whether one scaling serves all, which keeps them comparable: none is a small part of what they span together."""
    span = max(fit.body[1] for fit in fits) - min(fit.body[0] for fit in fits)
    return all(fit.scaling.is_constant or fit.body[1] - fit.body[0] > span / 4 for fit in fits)


def _outlier_words(column: Column, fit: scales.Fit, values: Array, origin: int) -> str:
    def shown(value: float) -> str:
        if isinstance(column, TimeColumn):
            return str(np.datetime64(math.floor(value), "D"))
        return f"{round(value) + origin}" if origin or (value.is_integer() and abs(value) < 1e19) else f"{value:.6g}"

    low, high = fit.body
    furthest = sorted(fit.outliers.tolist(), key=lambda value: -max(low - value, value - high))[:_MOST_SHOWN]
    share = float(np.isin(values, fit.outliers).mean())
    return (
        f"'{column.name}' has outliers, such as {', '.join(map(shown, furthest))}: "
        f"{f'{share:.1%}' if share >= 0.001 else 'under 0.1%'} of its training values lie far from the rest, "
        f"which go from {shown(low)} to {shown(high)}."
    )
