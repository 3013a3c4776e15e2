"""An epoch as windows, which are the row groups that are shuffled together, and as batches that are read ahead."""

import bisect
import itertools
import math
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from trimtab.dataset.format.layout import Array, Batch, Field
from trimtab.dataset.format.pages import Pages
from trimtab.dataset.format.ragged import concatenate
from trimtab.dataset.shards import Piece
from trimtab.dataset.stream import threads

_MOST_SLOTS = 3
_ORDER_BYTES = 16
_MOST_BYTES_ON_TRUST = 256 << 20
"""Metadata only claims a number of rows. More memory than this is taken only once the rows have been read."""
_WIDE_BYTES = 64
"""A value that fills a cache line goes straight to its shuffled place. Narrower ones are gathered by column."""

_ALL_WINDOWS_BYTES = 128 << 20


class Window(NamedTuple):
    pieces: tuple[Piece, ...]
    order_key: tuple[int, ...] | None
    """Seeds the order of its rows. None keeps the stored one."""

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)


@dataclass(frozen=True)
class Source:
    fields: tuple[Field, ...]
    is_local: bool
    read: Callable[[Piece], Batch] = field(compare=False)


def plan(pieces: Sequence[Piece], window_rows: int, order_key: Sequence[int] | None) -> list[Window]:
    """Windows of about equal size: a small last window would be poorly mixed, just where an epoch ends."""
    if order_key is not None:
        pieces = [pieces[index] for index in np.random.default_rng([*order_key, 0]).permutation(len(pieces))]
    total = sum(piece.rows for piece in pieces)
    count = -(-total // window_rows)
    groups: dict[int, list[Piece]] = {}
    before = 0
    for piece in pieces:
        groups.setdefault(before * count // total, []).append(piece)
        before += piece.rows
    return [
        Window(tuple(group), None if order_key is None else (*order_key, number))
        for number, group in enumerate(groups.values(), 1)
    ]


class Loading:
    """A window on its way into memory. It leaves a core to the caller, until the caller has to wait."""

    def __init__(self, source: Source, window: Window) -> None:
        self.source, self.window = source, window
        slots = min(_MOST_SLOTS, threads.cores() - 1)
        self._slots, self._has_spare_core = threading.Semaphore(max(1, slots)), slots > 0
        self._threads = slots + 1 if source.is_local else threads.REQUESTS
        self._is_cancelled = False
        self._outcome: Batch | BaseException = CancelledError()
        self._thread = threading.Thread(target=self._run, name=threads.NAME)
        self._thread.start()

    def result(self) -> Batch:
        """Call it once."""
        if self._has_spare_core:
            self._slots.release()
        self._thread.join()
        outcome, self._outcome = self._outcome, CancelledError()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def cancel(self) -> None:
        self._is_cancelled = True
        # The garbage collector may close a stream in any thread, even in one that works for it.
        if not threading.current_thread().name.startswith(threads.NAME):
            self._thread.join()

    def _run(self) -> None:
        try:
            with ThreadPoolExecutor(self._threads, threads.NAME) as pool:
                self._outcome = self._load(pool)
        except BaseException as error:
            self._outcome = error

    def _task(self, work: Callable[..., Any], *arguments: Any) -> Any:
        with threads.computing(self._slots):
            if self._is_cancelled:
                raise CancelledError
            return work(*arguments)

    def _load(self, pool: ThreadPoolExecutor) -> Batch:
        pieces, rows = self.window.pieces, self.window.rows
        wide_fields, early = list(filter(is_wide, self.source.fields)), {}
        if rows * (_ORDER_BYTES + sum(f.row_bytes for f in wide_fields)) > _MOST_BYTES_ON_TRUST:
            early = dict(zip(pieces, pool.map(partial(self._task, self.source.read), pieces), strict=True))
        wide = {f.name: _empty((rows, *(f.fixed_shape or ())), f.dtype) for f in wide_fields}
        order = pool.submit(_order, self.window)

        def read(piece: Piece, first: int) -> Batch:
            part = early.pop(piece, None) or self.source.read(piece)
            for name, column in wide.items():
                values, places, start = part.pop(name), order.result()[0], first
                for array in values.arrays if isinstance(values, Pages) else [values]:
                    span, start = slice(start, start + len(array)), start + len(array)
                    _whole_rows(column)[span if places is None else places[span]] = _whole_rows(array)
            return part

        def gather(name: str) -> Any:
            joined, sources = concatenate([part.pop(name) for part in parts]), order.result()[1]
            if sources is None or not isinstance(joined, np.ndarray) or joined.dtype.hasobject:
                return joined if sources is None else joined[sources]
            # Under any other mode, NumPy would fill a copy first.
            return np.take(joined, sources, 0, _empty(joined.shape, joined.dtype), "clip")

        firsts = np.cumsum([0, *(piece.rows for piece in pieces)]).tolist()
        parts = list(pool.map(partial(self._task, read), pieces, firsts))
        narrow = list(parts[0])
        columns = wide | dict(zip(narrow, pool.map(partial(self._task, gather), narrow), strict=True))
        return {f.name: columns[f.name] for f in self.source.fields}


def _order(window: Window) -> tuple[Array, Array] | tuple[None, None]:
    """Row i of the joined pieces goes to `places[i]`, so row j of the window comes from `sources[j]`."""
    if window.order_key is None:
        return None, None
    places = np.random.default_rng(window.order_key).permutation(window.rows)
    sources = np.empty_like(places)
    sources[places] = np.arange(len(places))
    return places, sources


def is_wide(field: Field) -> bool:
    """Such a column is decoded to its declared type and shape, whatever a file holds."""
    is_tensor = field.codec not in ("plain", "list") and field.is_numeric and not (field.has_nulls or field.is_ragged)
    return is_tensor and bool(field.fixed_shape) and field.row_bytes >= _WIDE_BYTES


def _empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """From Arrow's pool, which reuses the last window's memory. NumPy would have the system clear new pages."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(pa.allocate_buffer(size), dtype).reshape(shape) if size else np.empty(shape, dtype)


def _whole_rows(values: Array) -> Array:
    """A view with each row as one element, which NumPy copies in one go."""
    return values.reshape(len(values), -1).view(f"V{values[0].nbytes}")[:, 0]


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
    stop: int | None,
    ahead: list[Loading],
    following: Sequence[Window],
) -> Generator[Batch, None, None]:
    """The rows `start` to `stop` of `windows`, in batches of `sizes` rows; the last may be short.

    Windows outside that range are not read. The next window is read while one is used. After the last, that is the
    first of `following`, which is left in `ahead` for its own stream.
    """
    edges = [0, *itertools.accumulate(window.rows for window in windows)]
    stop = edges[-1] if stop is None else stop
    first, last = bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)
    with closing(_loaded(source, windows[first:last], ahead, following)) as loaded:
        yield from _rebatch(loaded, iter(sizes), start - edges[first], stop - edges[first])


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


def _rebatch(windows: Iterable[Batch], sizes: Iterator[int], start: int, end: int) -> Generator[Batch, None, None]:
    held: list[Batch] = []
    wanted = 0
    for window in windows:
        names, columns, rows = list(window), list(window.values()), min(end, rows_in(window))
        while start < rows:
            wanted = wanted or next(sizes)
            stop = min(rows, start + wanted)
            held.append(dict(zip(names, map(itemgetter(slice(start, stop)), columns), strict=True)))
            start, wanted = stop, wanted - (stop - start)
            if not wanted:
                yield _joined(held)
                held = []
        start, end = 0, end - rows
    if held:
        yield _joined(held)


def _joined(parts: list[Batch]) -> Batch:
    return parts[0] if len(parts) == 1 else {name: concatenate([p[name] for p in parts]) for name in parts[0]}
