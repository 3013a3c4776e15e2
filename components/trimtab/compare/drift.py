"""What compare warns of in the data: drift from that of the current model, and a feature that gives the label away."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.serving import Array, CategoryColumn, ClassColumn, Encoding, NumberColumn, columns

_BINS, _MOST_VALUES = 10, 20
_LIMITS = {"psi": 0.2, "mean_shift": 0.5, "unknown_share": 0.1}
_CHANCE = 0.001

_SUSPICIOUS, _LEAST_ROWS = 0.9, 10
_BESIDE_THE_LAST, _NEAREST_SHARE = 0.5, 0.08


def between_rows(before: Mapping[str, pa.Array], now: Mapping[str, pa.Array]) -> list[dict[str, Any]]:
    """The population stability index of each column that both have. Times are left out: they always move."""
    found = []
    for name, values in now.items():
        if name in before and before[name].type == values.type and not pa.types.is_timestamp(values.type):
            found.append(_stability(name, *_counts(before[name], values)))
    return _ranked(found)


def from_encoding(before: Encoding, now: Mapping[str, pa.Array]) -> list[dict[str, Any]]:
    """For a model whose rows are gone: what its encoding still tells of them."""
    found = []
    for column in before.columns:
        if column.name not in now or not len(values := now[column.name].drop_null()):
            continue
        keys, is_text = pa.array(column.values, pa.string()), columns.is_text(values.type)
        is_closed = len(keys) <= len(values) / _BINS and not column.hash_buckets
        if isinstance(column, ClassColumn) and is_text:
            found.append(_stability(column.name, np.array([*before.class_counts, 0]), _tally(values, keys)[:-1]))
        elif isinstance(column, CategoryColumn) and is_text and is_closed:
            found.append(_entry(column.name, "unknown_share", _tally(values, keys)[-2] / len(values)))
        elif isinstance(column, NumberColumn) and values.type == pa.float64() and column.is_scaled:
            shift = column.scalings[0](values.to_numpy()).mean()
            found.append(_entry(column.name, "mean_shift", shift, abs(shift) * len(values) ** 0.5 > 3.3))
    return _ranked(found)


def _counts(before: pa.Array, now: pa.Array) -> tuple[Array, Array]:
    """The bins come from both sides, so that new values get bins of their own. The last is for missing values."""
    both = pa.concat_arrays([before, now]).drop_null()
    counts = pc.value_counts(both)
    if columns.is_text(both.type) or len(counts) <= _MOST_VALUES:
        keys = counts.field(0).take(pc.array_sort_indices(counts.field(1), "descending")[:_MOST_VALUES])
        return _tally(before, keys), _tally(now, keys)
    edges = np.unique(np.quantile(both.to_numpy(), np.arange(1, _BINS) / _BINS))

    def binned(values: pa.Array) -> Array:
        places = edges.searchsorted(values.drop_null().to_numpy())
        return np.append(np.bincount(places, minlength=len(edges) + 1), values.null_count)

    return binned(before), binned(now)


def _tally(values: pa.Array, keys: pa.Array) -> Array:
    """Rows with each key, then with any other, then with none."""
    places = pc.index_in(values.drop_null(), keys).fill_null(len(keys)).to_numpy()
    return np.append(np.bincount(places, minlength=len(keys) + 1), values.null_count)


def _stability(name: str, before: Array, now: Array) -> dict[str, Any]:
    from scipy.special import chdtri

    used = before + now > 0
    old, new = ((counts[used] + 0.5) / (counts[used] + 0.5).sum() for counts in (before, now))
    index = float(np.sum((new - old) * np.log(new / old)))
    # Two samples of one population give a chi-squared multiple of this, which is large for few rows.
    by_chance = chdtri(max(1, used.sum() - 1), _CHANCE) * (1 / before.sum() + 1 / now.sum())
    return _entry(name, "psi", index, index > by_chance)


def _entry(name: str, measure: str, value: float, is_no_chance: bool = True) -> dict[str, Any]:
    drifted = bool(is_no_chance and abs(value) > _LIMITS[measure])
    return {"column": name, "measure": measure, "value": float(value), "drifted": drifted}


def _ranked(found: list[dict[str, Any]]) -> list[dict[str, Any]]:
    finite = [entry for entry in found if np.isfinite(entry["value"])]
    return sorted(finite, key=lambda entry: (not entry["drifted"], -abs(entry["value"]) / _LIMITS[entry["measure"]]))


def find_leaks(
    features: Mapping[str, pa.Array], label: pa.Array, times: Sequence[pa.Array] = ()
) -> list[dict[str, Any]]:
    """`explained` is the share of the label's variation that one feature accounts for, with no model fitted.

    With the rows sorted by the feature, it is how much less the labels of neighbours differ than those of any two
    rows. That holds for any shape of dependence, also on whether the value is missing, and is near 0 for an id.

    Where the labels at successive `times` are alike, a feature must tell clearly more than the label before does.
    The present value of a series explains most of its next one, and is no leak.
    """
    is_class = columns.is_text(label.type)
    # Equal values must stand in a random order: the stored one may follow the label.
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(columns.is_valid(label)))
    keys = label.take(shuffled)
    # A number counts by its rank, or one outlier would hold all the variation.
    values = (keys.dictionary_encode().indices if is_class else pc.rank(keys, tiebreaker="min")).to_numpy()
    values, counts = values.astype(np.float64), np.unique(values, return_counts=True)[1]
    if len(values) - counts.max(initial=0) < _LEAST_ROWS:
        return []
    between_any = 1 - np.square(counts / len(values)).sum() if is_class else 2 * values.var()

    def unexplained(steps: Array) -> float:
        return float(np.mean(steps != 0 if is_class else np.square(steps)) / between_any)

    successive = [steps for time in times if len(steps := _successive(values, time.take(shuffled))) >= _LEAST_ROWS]
    most = min([1 - _SUSPICIOUS, *(_BESIDE_THE_LAST * unexplained(steps) for steps in successive)])
    found = []
    for name, feature in features.items():
        steps = np.diff(values[pc.array_sort_indices(feature.take(shuffled)).to_numpy()])
        if (rest := unexplained(steps)) <= most:
            found.append({"column": name, "explained": 1 - rest})
    return sorted(found, key=lambda leak: -leak["explained"])


def _successive(values: Array, time: pa.Array) -> Array:
    """The changes in `values` between those rows that lie nearest in time. Held-out rows have gaps between them."""
    order = pc.array_sort_indices(time).to_numpy()[: len(time) - time.null_count]
    steps: Array = np.diff(values[order])
    if columns.is_text(time.type) or not len(steps):
        return steps
    gaps = np.diff(time.take(order).to_numpy(zero_copy_only=False)).astype(np.float64)
    return np.asarray(steps[gaps <= np.quantile(gaps, _NEAREST_SHARE)])
