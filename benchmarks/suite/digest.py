"""A digest of rows that ignores their order, and nothing else: a row that is lost, doubled or changed shows."""

import zlib
from collections.abc import Iterable, Mapping

import numpy as np


def digest(batches: Iterable[Mapping[str, np.ndarray]]) -> str:
    """Columns count by name and numbers by value, whatever their type. An object array holds bytes or arrays."""
    rows = total = 0
    for batch in batches:
        hashes = np.uint64(0)
        for name in sorted(batch):
            hashes = _mixed(hashes + _row_hashes(np.asarray(batch[name])) + np.uint64(zlib.crc32(name.encode())))
        rows, total = rows + len(hashes), total + int(hashes.sum())
    return f"{rows}:{total % 2**64:016x}"


def _row_hashes(values: np.ndarray) -> np.ndarray:
    rows = values if values.dtype == object else values.reshape(len(values), -1)
    if values.dtype != object and rows.shape[1] == 1:
        return rows[:, 0].astype(np.float64).view(np.uint64)
    return np.array([zlib.crc32(row if isinstance(row, bytes) else row.astype(np.float32)) for row in rows], np.uint64)


def _mixed(hashes: np.ndarray) -> np.ndarray:
    """Not linear, or values that swapped rows would cancel in the sum."""
    for _ in range(2):
        hashes = (hashes ^ hashes >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return hashes
