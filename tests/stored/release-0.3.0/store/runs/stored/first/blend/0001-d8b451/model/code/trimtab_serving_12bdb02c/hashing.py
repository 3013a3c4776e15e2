"""The hash of a category's rare values. Stored models depend on it, so it must never change."""

import numpy as np
import pyarrow as pa

from . import columns
from .columns import Array


def buckets(keys: pa.Array, count: int) -> Array:
    """int64 (rows,) below `count`, from text with no nulls: the mixed sum of each UTF-8 byte mixed with its place."""
    data = columns.byte_lists(keys)
    sizes = columns.lengths(data)
    mixed = _mixed((columns.positions(sizes) * 256 + data.flatten().to_numpy()).astype(np.uint64))
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed)])
    ends = np.cumsum(sizes)
    return (_mixed(running[ends] - running[ends - sizes]) % np.uint64(count)).astype(np.int64)


def _mixed(values: Array) -> Array:
    """One step of the SplitMix64 generator."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    mixed: Array = values ^ (values >> np.uint64(31))
    return mixed
