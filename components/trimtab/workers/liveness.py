"""Tells a worker that is frozen, or a group that is stalled, from one that is merely busy."""

import itertools
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from trimtab.store.location import Location

_CHECK_SECONDS = 1.0
_MISSED_BEATS = 3
"""The fewest that count as silence."""


class Pulse:
    """A worker's sign of life. A thread beats while the process lives, and each beat counts the work begun."""

    def __init__(self, events: Location, worker: int) -> None:
        self._file, self._beats, self._written = _pulse_file(events, worker), itertools.count(), -math.inf
        self.work, self._doing = 0, ""
        self.unreachable: list[int] = []
        """The workers that it has tried and failed to reach."""
        self._known: set[str] = set()
        self._writing = threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._keep_beating, daemon=True).start()

    def working(self, doing: str) -> None:
        self.work, self._doing = self.work + 1, doing
        is_free = self._file.is_local or time.monotonic() > self._written + self._file.beat_seconds / 2
        if doing not in self._known and is_free:
            # At once, since the first block of a model is the likeliest to get the process killed for its memory.
            self._known.add(doing)
            self._beat()

    def _keep_beating(self) -> None:
        while True:
            if (wait := self._written + self._file.beat_seconds - time.monotonic()) > 0:
                time.sleep(wait)
            else:
                self._beat()

    def _beat(self) -> None:
        with self._writing, suppress(OSError):  # One missed beat is harmless.
            self._written = time.monotonic()
            state = {"work": self.work, "doing": self._doing, "unreachable": self.unreachable}
            self._file.write_json({"beat": next(self._beats), **state})


class Watchdog:
    """Watches the pulses from the train step. It uses its own clock, so the hosts' clocks need not agree."""

    def __init__(
        self,
        events: Location,
        workers: int,
        frozen_seconds: float,
        stalled_seconds: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        least = _MISSED_BEATS * events.beat_seconds
        self._frozen_seconds, self._stalled_seconds = max(frozen_seconds, least), max(stalled_seconds, least)
        self._events, self._cut_seconds = events, 0.0
        self._clock, self._checked = clock, clock()
        self._beats: list[dict[str, Any]] = [{} for _ in range(workers)]
        self._silence, self._idleness = [0.0] * workers, [0.0] * workers

    def check(self) -> tuple[int, str] | None:
        """A worker to blame, and why. Call it often, from when all have started."""
        if (passed := self._clock() - self._checked) < _CHECK_SECONDS:
            return None
        # A long gap means that this process slept too, as when a laptop is shut, and says nothing about the workers.
        self._checked, passed = self._checked + passed, min(passed, 5 * _CHECK_SECONDS)
        for worker, last in enumerate(self._beats):
            beat = self._beats[worker] = self._read(worker) or last
            self._silence[worker] = self._silence[worker] + passed if beat == last else 0.0
            self._idleness[worker] = self._idleness[worker] + passed if beat.get("work") == last.get("work") else 0.0
        self._cut_seconds = self._cut_seconds + passed if any(beat.get("unreachable") for beat in self._beats) else 0.0
        if max(self._silence) > self._frozen_seconds:
            worker = self._silence.index(max(self._silence))
            return worker, f"gave no sign of life for {self._frozen_seconds:g} s (train.frozen_seconds)"
        if min(self._idleness) > self._stalled_seconds:
            worker = self._idleness.index(max(self._idleness))
            return worker, f"made no progress for {self._stalled_seconds:g} s (train.stalled_seconds)"
        return None

    def unreachable(self) -> dict[int, list[int]]:
        """The peers that each worker cannot reach, once that has lasted as long as silence may."""
        lists = {worker: beat["unreachable"] for worker, beat in enumerate(self._beats) if beat.get("unreachable")}
        return lists if self._cut_seconds > self._frozen_seconds else {}

    def doing(self, worker: int) -> str:
        """What the worker last said that it was at."""
        return str((self._read(worker) or self._beats[worker]).get("doing", ""))

    def _read(self, worker: int) -> Any:
        try:
            return _pulse_file(self._events, worker).read_json()
        except OSError:  # In an object store, a file that is replaced while it is read.
            return None


def _pulse_file(events: Location, worker: int) -> Location:
    return events / f"pulse-{worker}.json"
