"""Work that goes on beside the caller."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

NAME = "trimtab-read"
REQUESTS = 16
"""How many row groups of a remote store are read at once."""

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_current = threading.local()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def computing(slots: threading.Semaphore) -> Iterator[None]:
    """Many threads may wait for a store, but only those with a slot compute, or they would crowd out training."""
    with slots:
        _current.slots = slots
        try:
            yield
        finally:
            _current.slots = None


@contextmanager
def waiting() -> Iterator[None]:
    """Gives up this thread's slot for the while, if it has one. Wrap it around any lock that is held for a request."""
    slots, _current.slots = getattr(_current, "slots", None), None
    if slots:
        slots.release()
    try:
        yield
    finally:
        if slots:
            slots.acquire()
        _current.slots = slots


def mapped(work: Callable[[_Item], _Result], items: Iterable[_Item], depth: int) -> Generator[_Result, None, None]:
    """As `map`, with the next `depth` items in work meanwhile."""
    coming: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(max(1, depth), NAME) as pool:
        for item in items:
            coming.append(pool.submit(work, item))
            if len(coming) > depth:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
