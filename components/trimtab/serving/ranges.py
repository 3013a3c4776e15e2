"""Tells the values that lie far outside anything that a feature had in training."""

import numpy as np

from .columns import Array
from .encoder import Column

_FAR_WIDTHS, _FAR_SHARE, _SPREADS = 2.0, 0.5, 2.5
_MOST_CLOSED_VALUES = 1000


def training_range(feature: Column) -> list[float] | None:
    """A number's, but for outliers. An encoding of release 0.3.0 has only the mean and the spread to go by."""
    if feature.kind != "number" or feature.is_constant:
        return None
    if feature.seen:
        return feature.seen[0]
    reach = _SPREADS * feature.spread
    return [feature.mean - reach, feature.mean + reach] if feature.is_scaled else None


def is_far(feature: Column, values: Array) -> Array:
    """Far in widths of the training range, and also beside the values' size: years and epoch seconds move on."""
    if not (usual := training_range(feature)):
        return np.zeros(len(values), bool)
    margin = max(_FAR_WIDTHS * (usual[1] - usual[0]), _FAR_SHARE * max(map(abs, usual)))
    far: Array = np.all(
        [(values < low - margin) | (values > high + margin) for low, high in feature.seen or [usual]], 0
    )
    return far


def expects_new_values(feature: Column) -> bool:
    """True for a category of ids or dates, which may well be all new in a later table."""
    is_dated = feature.value_type == "date" or all(
        key[:2] in ("19", "20") and key[4:5] == "-" for key in feature.values
    )
    return feature.is_open or is_dated or bool(feature.hash_buckets) or len(feature.values) > _MOST_CLOSED_VALUES
