"""Finds held-out rows that were made from training rows. They equal none, so the split did not keep them apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trimtab.parity.reference import in_memory
from trimtab.serving import Array, Column, NumberColumn, SequenceColumn, TensorColumn
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.yardsticks.bench import Bench

_LEAST_COLUMNS, _LEAST_VALUES = 3, 50
_PROBES, _NEIGHBOURS, _FEW_NEIGHBOURS = 400, 256, 5
_GAP, _ALIGNED = 2.5, 0.99999
_LEAST_SHARE, _LEAST_ROWS, _STANDARD_ERRORS = 0.2, 10, 4
_LEAST_STEPS, _MOST_STEPS = 3, 8

_MOST_ROWS, _MOST_BYTES, _MOST_COLUMNS = 100_000, 20_000_000, 64


@dataclass(frozen=True)
class NearCopies:
    how: Literal["jittered", "interpolated"]
    share: float
    """Of the held-out rows of the class, or of all."""
    class_id: int | None


def near_copies(train: tuple[Array, Array], held: tuple[Array, Array], has_classes: bool) -> NearCopies | None:
    """Each pair is numbers (rows, columns) and labels (rows,). Only columns with many values are looked at."""
    (x, y), (held_x, held_y) = train, held
    columns = [len(np.unique(column)) >= _LEAST_VALUES for column in x[:2000].T]
    if sum(columns) < _LEAST_COLUMNS:
        return None
    probes = _probes(held_y if has_classes else np.zeros(len(held_y)))
    offsets, near = _neighbours(x[:, columns], held_x[probes][:, columns])
    distances, labels = np.linalg.norm(offsets, axis=2), held_y[probes]
    errors = y[near] != labels[:, None] if has_classes else np.square(y[near] - labels[:, None]) / (2 * y.var() or 1)

    # A twin lies far nearer than the rows behind it. Equal rows were the split's business.
    gaps = distances[:, 1:] / np.where(distances[:, :1] > 0, distances[:, :-1], np.inf)
    has_twin, twins = gaps.max(axis=1) > _GAP, gaps.argmax(axis=1) + 1
    if has_classes:  # A class that is one tight cluster is merely easy.
        has_twin &= twins < np.bincount(y, minlength=labels.max() + 1)[labels] / 4
    behind = np.minimum(twins[:, None] + np.arange(_FEW_NEIGHBOURS), near.shape[1] - 1)
    others, is_aligned = np.take_along_axis(errors, behind, axis=1).mean(axis=1), _is_aligned(offsets)

    def within(part: Array, class_id: int | None) -> NearCopies | None:
        if _are_many(has_twin[part]) and _twins_tell(errors[part & has_twin, 0], others[part & has_twin]):
            return NearCopies("jittered", float(has_twin[part].mean()), class_id)
        # Where all classes lie on lines, that is the shape of the data.
        if not part.all() and _are_many(is_aligned[part]) and is_aligned[~part].mean() < _LEAST_SHARE / 4:
            return NearCopies("interpolated", float(is_aligned[part].mean()), class_id)
        return None

    found = [one for each in np.unique(labels).tolist() if has_classes and (one := within(labels == each, each))]
    return found[0] if len(found) == 1 else within(np.full(len(labels), True), None) or next(iter(found), None)


def overlapping_share(train: Array, held: Array) -> float:
    """The share of held-out series that begin with values from inside a training series, or 0 if chance explains it.

    Both are (rows, steps), with NaN for padding.
    """
    if (steps := min(_MOST_STEPS, train.shape[1] // 2)) < _LEAST_STEPS:
        return 0.0
    starts = held[~np.isnan(held[:, :steps]).any(axis=1), :steps]
    inside = _hashes(train[:, 1:], steps)
    # Runs of a few common values are found read backwards too.
    is_found, by_chance = (np.isin(_hashes(run, steps)[:, 0], inside) for run in (starts, starts[:, ::-1]))
    return float(is_found.mean()) if _are_many(is_found) and by_chance.mean() < is_found.mean() / 5 else 0.0


def _probes(classes: Array) -> Array:
    """The positions of a few rows, with as many of each class as of any other."""
    order = np.random.default_rng(0).permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    place_in_class = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return np.asarray(order[np.argsort(place_in_class, kind="stable")[:_PROBES]])


def _neighbours(x: Array, probes: Array) -> tuple[Array, Array]:
    """For each probe, the way to its nearest rows (probes, rows, columns) and their positions, the nearest first."""
    mean, spread = x.mean(axis=0, dtype=np.float64), x.std(axis=0, dtype=np.float64)
    x, probes, count = (x - mean) / spread, (probes - mean) / spread, min(_NEIGHBOURS, len(x))
    halves = np.square(x).sum(axis=1) / 2
    parts = np.array_split(probes, 1 + len(probes) // 32)
    near = np.concatenate([np.argpartition(halves - part @ x.T, count - 1)[:, :count] for part in parts])
    near = np.take_along_axis(near, np.square(x[near] - probes[:, None]).sum(axis=2).argsort(axis=1), axis=1)
    return x[near] - probes[:, None], near


def _is_aligned(offsets: Array) -> Array:
    """Whether a probe lies on one line with two near neighbours. Rows that differ in a column or two do not count."""
    offsets = offsets[:, :_FEW_NEIGHBOURS]
    is_oblique = np.count_nonzero(offsets, axis=2, keepdims=True) >= _LEAST_COLUMNS
    directions = offsets / np.where(is_oblique, np.linalg.norm(offsets, axis=2, keepdims=True), np.inf)
    differ = (offsets[:, :, None] != offsets[:, None]).any(axis=3)
    return np.asarray((differ & (np.abs(directions @ directions.transpose(0, 2, 1)) > _ALIGNED)).any(axis=(1, 2)))


def _are_many(flags: Array) -> bool:
    return bool(flags.sum() >= _LEAST_ROWS and flags.mean() >= _LEAST_SHARE)


def _twins_tell(of_twins: Array, of_others: Array) -> bool:
    """Whether a twin gives a row's label away where the rows behind it do not. A guess has an error of 1."""
    gain = of_others - of_twins
    is_large = gain.mean() > 0.1 and of_twins.mean() < of_others.mean() / 4
    return bool(is_large and gain.mean() > _STANDARD_ERRORS * gain.std() / len(gain) ** 0.5)


def _hashes(series: Array, steps: int) -> Array:
    """One for each run of so many steps."""
    bits = np.ascontiguousarray(series, np.float32).view(np.uint32).astype(np.uint64)
    factors = np.random.default_rng(0).integers(2**63, size=steps, dtype=np.uint64) | np.uint64(1)
    return np.asarray(sliding_window_view(bits, steps, axis=1) @ factors)


def shared_rows(bench: Bench) -> Iterator[str]:
    """Warns where the held-out rows are so like training rows that every score is too good."""
    context, encoding, label = bench.context, bench.encoding, bench.encoding.label
    kinds = NumberColumn, TensorColumn, SequenceColumn
    numeric = [one for one in encoding.features if isinstance(one, kinds) and not one.has_ids]
    # Under a time split, rows that resemble earlier ones are what the model will meet.
    if context.pipeline.split.time or not numeric:
        return
    folder = context.folder("materialize") / DATASETS_FOLDER
    most = in_memory.row_limit(encoding, _MOST_ROWS, _MOST_BYTES)
    sides = [in_memory.load_rows(folder / split, encoding, most, 0) for split in ("train", str(bench.split[-1]))]
    for feature in (one for one in numeric if not isinstance(one, NumberColumn)):
        if share := overlapping_share(*(_series(rows, feature) for rows in sides)):
            yield (
                f"In {share:.0%} of the held-out rows, '{feature.name}' overlaps that of a training row, so the scores "
                "may be far too good. For windows of a series, set split.time or split.group."
            )
            return
    train, held = ((_numbers(rows, numeric), rows.labels.reshape(len(rows), -1)[:, 0]) for rows in sides)
    if found := near_copies(train, held, encoding.is_classification):
        which = "" if found.class_id is None else f" of class '{label.values[found.class_id]}'"
        how = "are near-copies of training rows" if found.how == "jittered" else "lie on a line between training rows"
        yield (
            f"{found.share:.0%} of the held-out rows{which} {how}, so the scores may be far too good. Use the rows "
            "from before any oversampling, with class_weight, or name the column that ties them in split.group."
        )


def _series(rows: in_memory.Rows, feature: Column) -> Array:
    """The first value of each step, with NaN for padding."""
    values = rows.features[feature.name]
    series: Array = values.reshape(*values.shape[:2], -1)[:, :, 0]
    return series if (mask := feature.mask(rows.features)) is None else np.where(mask, series, np.nan)


def _numbers(rows: in_memory.Rows, features: Sequence[Column]) -> Array:
    """(rows, columns), with evenly spaced columns of a wider table."""
    values = np.concatenate([rows.features[one.name].reshape(len(rows), -1) for one in features], axis=1)
    return values[:, :: -(-values.shape[1] // _MOST_COLUMNS)]
