"""Turns the windows of an epoch into batches, and reads ahead."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from operator import itemgetter
from typing import Any

from trimtab.dataset.format.layout import Batch
from trimtab.dataset.format.ragged import concatenate
from trimtab.dataset.stream.windows import Loading, Source, Window

_ALL_WINDOWS_BYTES = 128 << 20


def window_bytes(num_shards: int) -> int:
    """One worker may serve every shard. The number of workers plays no part, or it would change the order."""
    return min(64 << 20, max(8 << 20, _ALL_WINDOWS_BYTES // num_shards))


def rows_in(batch: Batch) -> int:
    return len(next(iter(batch.values())))


class Ahead:
    """For each shard, the window that one epoch has started to load for the next. Pickles as empty."""

    def __init__(self) -> None:
        self._shards: dict[tuple[int, int], list[Loading]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Ahead, ()

    def of(self, shard: int) -> list[Loading]:
        # A forked process lacks the thread that loads its parent's window.
        return self._shards.setdefault((os.getpid(), shard), [])


def stream(
    source: Source,
    windows: Sequence[Window],
    sizes: Iterable[int],
    start: int,
    ahead: list[Loading],
    following: Sequence[Window],
) -> Generator[Batch, None, None]:
    """Every row of `windows` once, in batches of `sizes` rows; the last may be short.

    The first `start` rows are passed over, and windows that lie before them are not read. The next window is read
    while one is used. After the last, that is the first of `following`, which is left in `ahead` for its own stream.
    """
    first = 0
    while first < len(windows) and start >= windows[first].rows:
        start, first = start - windows[first].rows, first + 1
    with closing(_loaded(source, windows[first:], ahead, following)) as loaded:
        yield from _rebatch(loaded, iter(sizes), start)


def _loaded(
    source: Source, windows: Sequence[Window], ahead: list[Loading], following: Sequence[Window]
) -> Generator[Batch, None, None]:
    if not windows:
        return
    coming = _taken_over(ahead, source, windows[0]) or Loading(source, windows[0])
    try:
        for window in windows[1:]:
            rows = coming.result()
            coming = Loading(source, window)
            yield rows
        rows = coming.result()
        if following:
            ahead[:] = [Loading(source, following[0])]
        yield rows
    finally:
        coming.cancel()


def _taken_over(ahead: list[Loading], source: Source, window: Window) -> Loading | None:
    try:
        loading = ahead.pop()
    except IndexError:
        return None
    if (loading.source, loading.window) == (source, window):
        return loading
    loading.cancel()
    return None


def _rebatch(windows: Iterable[Batch], sizes: Iterator[int], start: int) -> Generator[Batch, None, None]:
    held: list[Batch] = []
    wanted = 0
    for window in windows:
        names, columns, rows = list(window), list(window.values()), rows_in(window)
        while start < rows:
            wanted = wanted or next(sizes)
            stop = min(rows, start + wanted)
            held.append(dict(zip(names, map(itemgetter(slice(start, stop)), columns), strict=True)))
            start, wanted = stop, wanted - (stop - start)
            if not wanted:
                yield _joined(held)
                held = []
        start = 0
    if held:
        yield _joined(held)


def _joined(parts: list[Batch]) -> Batch:
    return parts[0] if len(parts) == 1 else {name: concatenate([p[name] for p in parts]) for name in parts[0]}
