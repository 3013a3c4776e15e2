"""Turns the pieces of a shard into batches: shuffled by row group, then within a window of row groups."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np

from trimtab.dataset.layout import Array, Batch
from trimtab.dataset.ragged import Ragged, concatenate
from trimtab.dataset.shards import Piece

_ALL_WINDOWS_BYTES = 128 << 20


def window_bytes(num_shards: int) -> int:
    """One worker may serve every shard. The number of workers plays no part, or it would change the order."""
    return min(64 << 20, max(8 << 20, _ALL_WINDOWS_BYTES // num_shards))


def rows_in(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def stream(
    read: Callable[[Piece], Batch],
    pieces: Sequence[Piece],
    sizes: Iterable[int],
    window_rows: int,
    order_key: Sequence[int] | None,
    start: int = 0,
) -> Generator[Batch, None, None]:
    """Every row of `pieces` once, in batches of `sizes` rows; the last may be short.

    `order_key` seeds the order, and None keeps the stored one. The next window is read while this one is used.
    The first `start` rows of that order are passed over, and windows that lie before them are not read.
    """
    if order_key is not None:
        pieces = [pieces[index] for index in np.random.default_rng([*order_key, 0]).permutation(len(pieces))]
    windows = _windows(pieces, window_rows)

    starts = np.cumsum([0, *(sum(piece.rows for piece in window) for window in windows)])
    first = int(np.searchsorted(starts, start, side="right")) - 1

    def load(position: int) -> Batch:
        index = first + position
        skipped = max(0, start - starts[index])
        parts = [read(piece) for piece in windows[index]]
        rows = sum(piece.rows for piece in windows[index])
        places = None if order_key is None else np.random.default_rng([*order_key, index + 1]).permutation(rows)
        return {name: _gather([part[name] for part in parts], places)[skipped:] for name in parts[0]}

    with closing(_read_ahead(load, len(windows) - first)) as loaded:
        yield from _rebatch(loaded, iter(sizes))


def _windows(pieces: Sequence[Piece], window_rows: int) -> list[list[Piece]]:
    """Of about equal size: a small last window would be poorly mixed, just where an epoch ends."""
    total = sum(piece.rows for piece in pieces)
    count = -(-total // window_rows)
    windows: dict[int, list[Piece]] = {}
    before = 0
    for piece in pieces:
        windows.setdefault(before * count // total, []).append(piece)
        before += piece.rows
    return list(windows.values())


def _gather(parts: list[Any], places: Array | None) -> Any:
    """Joins and shuffles in one copy: row i of the joined parts goes to `places[i]`."""
    if places is None:
        return concatenate(parts)
    if isinstance(parts[0], Ragged):
        sources = np.empty_like(places)
        sources[places] = np.arange(len(places))
        return Ragged.concatenate(parts)[sources]
    window = np.empty((len(places), *parts[0].shape[1:]), np.result_type(*{part.dtype for part in parts}))
    start = 0
    for part in parts:
        window[places[start : start + len(part)]] = part
        start += len(part)
    return window


def _read_ahead(load: Callable[[int], Batch], count: int) -> Generator[Batch, None, None]:
    with ThreadPoolExecutor(1, thread_name_prefix="trimtab-read") as reader:
        coming = reader.submit(load, 0) if count else None
        for index in range(1, count + 1):
            assert coming
            window = coming.result()
            coming = reader.submit(load, index) if index < count else None
            yield window


def _rebatch(windows: Iterable[Batch], sizes: Iterator[int]) -> Generator[Batch, None, None]:
    held: list[Batch] = []
    size = 0
    for window in windows:
        start, rows = 0, rows_in(window)
        while start < rows:
            size = size if held else next(sizes)
            wanted = size - sum(map(rows_in, held))
            held.append({name: values[start : start + wanted] for name, values in window.items()})
            start += wanted
            if start <= rows:
                yield _joined(held)
                held = []
    if held:
        yield _joined(held)


def _joined(parts: list[Batch]) -> Batch:
    return parts[0] if len(parts) == 1 else {name: concatenate([p[name] for p in parts]) for name in parts[0]}
