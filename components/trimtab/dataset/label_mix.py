"""Measures how evenly the labels are spread over the shards, and along the stored order."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from pydantic import BaseModel

from trimtab.dataset.format.layout import Array, Batch
from trimtab.dataset.reader import Dataset
from trimtab.serving import Column
from trimtab.serving.labels import label_for

STRETCH_ROWS = 1000
_EDGES = np.array([-0.84, -0.25, 0.25, 0.84])  # Fifths of a normal distribution.
_BANDS = ["very low", "low", "middle", "high", "very high"]


class LabelMix(BaseModel):
    groups: list[str]
    """The classes; for a regression, bands of the label."""
    shard_counts: list[list[int]]
    stretch_distance: float
    """Mean total variation distance between the mix in a stretch of stored rows and the overall mix."""

    def unevenness(self) -> str | None:
        """The evidence, in words, that the rows are ordered by their label. None where chance explains the mix."""
        counts = np.array(self.shard_counts)
        overall, shares = counts.sum(axis=0) / counts.sum(), counts / counts.sum(axis=1, keepdims=True)
        shard = int(np.abs(shares - overall).sum(axis=1).argmax())
        if _distance(shares[shard], overall) > _beyond_chance(overall, int(counts[shard].sum())):
            group = int((shares[shard] - overall).argmax())
            return (
                f"the label mix differs between shards: {shares[shard, group]:.0%} of shard {shard} has the label "
                f"'{self.groups[group]}', against {overall[group]:.0%} of all training rows"
            )
        stretch = _stretch_rows(int(counts.sum()))
        if self.stretch_distance > _beyond_chance(overall, min(stretch, int(counts.sum(axis=1).min()))):
            return (
                f"the label mix of {stretch:,} consecutive rows differs from that of all training rows "
                f"by {self.stretch_distance:.0%} on average"
            )
        return None


def measure(dataset: Dataset, label: Column, num_shards: int, may_lack: bool = False) -> LabelMix:
    """Reads the label column only, a stretch at a time. With `may_lack`, the rows without it are a group too."""
    groups = [*(label.values if label.has_ids else _BANDS), *["(none)"] * may_lack]
    group_of, is_known = _grouping(dataset, label), label_for(label).is_known
    stretch = _stretch_rows(dataset.num_rows)

    def count(batch: Batch) -> Array:
        ids = np.where(is_known(batch[label.name]), group_of(batch), len(groups)) if may_lack else group_of(batch)
        return np.bincount(np.clip(ids, 0, len(groups) - 1), minlength=len(groups))

    def stretches(shard: int) -> Iterator[Array]:
        batches = dataset.batches(stretch, label.stored_names, shuffle=False, shard=shard, num_shards=num_shards)
        return (count(batch) for batch in batches)

    counts = np.array([sum(stretches(shard)) for shard in range(num_shards)])
    overall = counts.sum(axis=0) / counts.sum()
    distance = sum(
        _distance(part / part.sum(), overall) * part.sum() for shard in range(num_shards) for part in stretches(shard)
    )
    return LabelMix(groups=groups, shard_counts=counts.tolist(), stretch_distance=distance / dataset.num_rows)


def along(labels: Array, label: Column) -> LabelMix:
    """Of one shard, from each row's class or mean label in the order of the rows."""
    groups = label.values if label.has_ids else _BANDS
    if not label.has_ids:
        labels = np.searchsorted(labels.mean() + _EDGES * labels.std(), labels)
    stretch_of = np.arange(len(labels)) // _stretch_rows(len(labels))
    cells = stretch_of * len(groups) + np.clip(labels.astype(np.int64), 0, len(groups) - 1)
    counts = np.bincount(cells, minlength=(stretch_of[-1] + 1) * len(groups)).reshape(-1, len(groups))
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0) / len(labels))
    distance = _distance(counts, expected) / len(labels)
    return LabelMix(groups=groups, shard_counts=[counts.sum(axis=0).tolist()], stretch_distance=distance)


def _stretch_rows(rows: int) -> int:
    return max(1, min(STRETCH_ROWS, rows // 4))


def _grouping(dataset: Dataset, label: Column) -> Callable[[Batch], Array]:
    if label.has_ids:
        return lambda batch: batch[label.name]

    def row_means(batch: Batch) -> Array:
        finite = np.nan_to_num(batch[label.name].astype(np.float64), posinf=0, neginf=0)
        means: Array = finite.reshape(len(finite), -1).mean(axis=1)
        if (mask := label.mask(batch)) is not None:  # Its padding is zeros.
            means *= label.shape[0] / np.maximum(mask.sum(axis=1), 1)
        return means

    sums = np.zeros(3)
    for batch in dataset.batches(STRETCH_ROWS, label.stored_names, shuffle=False):
        means = row_means(batch)[label_for(label).is_known(batch[label.name])]
        sums += means.sum(), np.square(means).sum(), len(means)
    mean, square = sums[:2] / max(1, sums[2])
    edges = mean + _EDGES * math.sqrt(max(0, square - mean**2))
    return lambda batch: np.searchsorted(edges, row_means(batch))


def _distance(one: Array, other: Array) -> float:
    return float(np.abs(one - other).sum() / 2)


def _beyond_chance(overall: Array, rows: int) -> float:
    """Well above the distance that a random sample of this many rows has."""
    return 0.05 + 1.2 * float(np.sqrt(overall * (1 - overall) / rows).sum())
