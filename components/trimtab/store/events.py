"""What workers tell the train step, as small files: an object store has no append."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from trimtab.store.location import Location

Event = dict[str, Any]


class EventWriter:
    def __init__(self, folder: Location, worker: int) -> None:
        self._folder, self._worker, self._count = folder, worker, 0
        self._next_report = time.monotonic()

    def emit(self, kind: str, **fields: Any) -> None:
        event = {"kind": kind, "worker": self._worker, **fields}
        _event_file(self._folder, self._worker, self._count).write_json(event)
        self._count += 1

    def progress(self, done: int, total: int, text: str) -> None:
        """Replaces the last progress report. A remote store gets few of them, and training does not wait for it."""

        def write() -> None:
            with suppress(OSError):  # One missed report is harmless.
                (self._folder / "progress.json").write_json({"done": done, "total": total, "text": text})

        if self._folder.is_local:
            write()
        elif time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + self._folder.beat_seconds
            threading.Thread(target=write, daemon=True).start()


class EventReader:
    def __init__(self, folder: Location, workers: int) -> None:
        self._folder, self._counts = folder, [0] * workers

    def new_events(self) -> Iterator[Event]:
        """Each event once, in its worker's order."""
        for worker in range(len(self._counts)):
            while event := _event_file(self._folder, worker, self._counts[worker]).read_json():
                self._counts[worker] += 1
                yield event

    def progress(self) -> Event | None:
        try:
            report: Event | None = (self._folder / "progress.json").read_json()
        except OSError:  # In an object store, a file that is replaced while it is read.
            return None
        return report


def _event_file(folder: Location, worker: int, number: int) -> Location:
    return folder / f"worker-{worker}-{number:06d}.json"
