"""How far a run's rows have drifted from an earlier run's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.serving import Array, CategoryColumn, ClassColumn, Encoding, NumberColumn, columns

_BINS, _MOST_VALUES = 10, 20
_LIMITS = {"psi": 0.2, "mean_shift": 0.5, "unknown_share": 0.1}
_CHANCE = 0.001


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
