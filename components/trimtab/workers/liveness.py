"""Tells a worker that is frozen, or a group that is stalled, from one that is merely busy."""

import itertools
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from trimtab.store.location import Location

BEAT_SECONDS = 1.0


class Pulse:
    """A worker's sign of life. A thread beats while the process lives, and each beat counts the work begun."""

    def __init__(self, events: Location, worker: int) -> None:
        self._file, self._beats = _pulse_file(events, worker), itertools.count()
        self._work, self._doing = 0, ""
        self._known: set[str] = set()
        self._writing = threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._keep_beating, daemon=True).start()

    def working(self, doing: str) -> None:
        self._work, self._doing = self._work + 1, doing
        if doing not in self._known:
            # At once, since the first block of a model is the likeliest to get the process killed for its memory.
            self._known.add(doing)
            self._beat()

    def _keep_beating(self) -> None:
        while True:
            self._beat()
            time.sleep(BEAT_SECONDS)

    def _beat(self) -> None:
        with self._writing, suppress(OSError):  # One missed beat is harmless.
            self._file.write_json({"beat": next(self._beats), "work": self._work, "doing": self._doing})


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
        self._events, self._frozen_seconds, self._stalled_seconds = events, frozen_seconds, stalled_seconds
        self._clock, self._checked = clock, clock()
        self._beats: list[dict[str, Any]] = [{} for _ in range(workers)]
        self._silence, self._idleness = [0.0] * workers, [0.0] * workers

    def check(self) -> tuple[int, str] | None:
        """A worker to blame, and why. Call it often, from when all have started."""
        if (passed := self._clock() - self._checked) < BEAT_SECONDS:
            return None
        # A long gap means that this process slept too, as when a laptop is shut, and says nothing about the workers.
        self._checked, passed = self._checked + passed, min(passed, 5 * BEAT_SECONDS)
        for worker, last in enumerate(self._beats):
            beat = self._beats[worker] = self._read(worker) or last
            self._silence[worker] = self._silence[worker] + passed if beat == last else 0.0
            self._idleness[worker] = self._idleness[worker] + passed if beat.get("work") == last.get("work") else 0.0
        if max(self._silence) > self._frozen_seconds:
            worker = self._silence.index(max(self._silence))
            return worker, f"gave no sign of life for {self._frozen_seconds:g} s (train.frozen_seconds)"
        if min(self._idleness) > self._stalled_seconds:
            worker = self._idleness.index(max(self._idleness))
            return worker, f"made no progress for {self._stalled_seconds:g} s (train.stalled_seconds)"
        return None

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
