"""What makes a worker save before an epoch's end: the clock, and SIGTERM."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from trimtab.workers.protocol import EXIT_STOPPED, SAVING_SECONDS


class Stopped(Exception):
    """Training is saved, and the worker is to leave."""


class Signals:
    def __init__(self, checkpoint_seconds: float) -> None:
        self._seconds, self._saved = checkpoint_seconds, time.monotonic()
        self.must_stop = False

    @property
    def must_save(self) -> bool:
        return self.must_stop or time.monotonic() - self._saved >= self._seconds

    def saved(self) -> None:
        self._saved = time.monotonic()

    def leave_soon(self) -> None:
        """Ends the process within the time that it has after SIGTERM, whatever it then waits for."""
        threading.Timer(SAVING_SECONDS / 2, os._exit, [EXIT_STOPPED]).start()

    @contextmanager
    def unsaved_work(self) -> Iterator[None]:
        """Inside, SIGTERM sets `must_stop`. Outside there is nothing to save, and it ends the process at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "must_stop", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)
        if self.must_stop:
            raise Stopped
