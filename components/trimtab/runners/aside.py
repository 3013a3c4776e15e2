"""Work that belongs to no run, in a process of its own."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from trimtab.errors import InputError, StepFailed
from trimtab.runners import isolation
from trimtab.spec.secrets import Scrubber
from trimtab.steps.context import Outcome
from trimtab.store.location import Location


class TookTooLong(StepFailed):
    pass


@contextmanager
def temporary_log() -> Iterator[Location]:
    """Kept only after an unexpected failure, whose message points to it."""
    with tempfile.NamedTemporaryFile(prefix="trimtab-", suffix=".log", delete=False) as file:
        log = Location(file.name)
    try:
        yield log
    except (InputError, TookTooLong, KeyboardInterrupt):
        log.delete_file()
        raise
    log.delete_file()


def call_aside(module: str, argument: Any, say: Callable[[str], None], seconds: float | None = None) -> Outcome:
    """As `isolation.call`, with a temporary log."""
    stopping = threading.Event()
    timer = threading.Timer(seconds or threading.TIMEOUT_MAX, stopping.set)
    listener = isolation.Listener(say, lambda *_: None, stopping)
    with temporary_log() as log:
        timer.start()
        try:
            return isolation.call(module, argument, log, Scrubber(), listener)
        except StepFailed:
            if not stopping.is_set():
                raise
            raise TookTooLong(f"There was no answer in {seconds:.0f} s.") from None
        finally:
            timer.cancel()
