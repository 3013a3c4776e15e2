"""Where a model's time goes on this worker."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

from trimtab.training.progress import Progress

Part = Literal["input", "graph", "averaging", "validation", "building"]


class Clock:
    """Apart from `Progress`, which a hopping model replaces whenever it comes back from another worker."""

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(get_args(Part), 0.0)

    def add(self, part: Part, seconds: float) -> None:
        self._seconds[part] += seconds

    @contextmanager
    def timing(self, part: Part) -> Iterator[None]:
        """What is timed inside it counts for the inner part alone."""
        started, before = time.perf_counter(), sum(self._seconds.values())
        yield
        inner = sum(self._seconds.values()) - before
        self.add(part, max(0.0, time.perf_counter() - started - inner))

    def book(self, progress: Progress) -> None:
        """Moves what was measured to the record of the present epoch."""
        progress.seconds_in = {part: progress.seconds_in.get(part, 0.0) + more for part, more in self._seconds.items()}
        self._seconds = dict.fromkeys(self._seconds, 0.0)
