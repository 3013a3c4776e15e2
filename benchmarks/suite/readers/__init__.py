"""The contenders of the reading races, a module for each library. All deliver batches of NumPy arrays."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from suite.digest import digest
from suite.race import Turn
from suite.workloads import CATEGORIES, NUMBERS, Rows

BATCH_ROWS = 256
_LEAST_SECONDS = 0.7
_PACKED = {"number": NUMBERS, "category": CATEGORIES}


def timed(epoch: Callable[[], Iterable[Any]], as_rows: Callable[[Any], Rows] = dict) -> Iterator[Turn]:
    """A turn is whole epochs, each from a standing start. Only the warm-up pays for `as_rows` and the digest."""
    started = time.perf_counter()
    delivered = digest(map(as_rows, epoch()))
    yield Turn(int(delivered.partition(":")[0]), time.perf_counter() - started, delivered)
    while True:
        rows, started = 0, time.perf_counter()
        while time.perf_counter() - started < _LEAST_SECONDS:
            rows += sum(len(batch["label"]) for batch in epoch())
        yield Turn(rows, time.perf_counter() - started)


def each_row(columns: Rows) -> Iterator[dict[str, Any]]:
    """With a table's columns packed into two arrays, which stores of single rows read far faster than 40 fields."""
    if "number_00" in columns:
        packed = {k: np.stack([columns[f"{k}_{i:02d}"] for i in range(n)], axis=1) for k, n in _PACKED.items()}
        columns = packed | {"label": columns["label"]}
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def unpacked(batch: Rows) -> Rows:
    if "number" not in batch:
        return batch
    return {f"{k}_{i:02d}": batch[k][:, i] for k, n in _PACKED.items() for i in range(n)} | {"label": batch["label"]}


def by_brightness(batch: Rows) -> Rows:
    """No two libraries resize to the same pixels, so an image counts by being as bright as its label says."""
    return {"label": batch["label"], "image": np.abs(batch["image"].mean(axis=(1, 2, 3)) - batch["label"]) < 2}


def in_batches(rows: Iterator[Any]) -> Iterator[list[Any]]:
    while batch := list(itertools.islice(rows, BATCH_ROWS)):
        yield batch
