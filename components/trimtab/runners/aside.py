"""Work that belongs to no run, in a process of its own."""

import tempfile
import threading
from collections.abc import Callable
from typing import Any

from trimtab.errors import InputError, StepFailed
from trimtab.runners import isolation
from trimtab.spec.secrets import Scrubber
from trimtab.steps.context import Outcome
from trimtab.store.location import Location


class TookTooLong(StepFailed):
    pass


def call_aside(module: str, argument: Any, say: Callable[[str], None], seconds: float | None = None) -> Outcome:
    """As `isolation.call`. The log is a temporary file, kept only after an unexpected failure, which points to it."""
    stopping = threading.Event()
    timer = threading.Timer(seconds or threading.TIMEOUT_MAX, stopping.set)
    with tempfile.NamedTemporaryFile(prefix="trimtab-", suffix=".log", delete=False) as file:
        log = Location(file.name)
    timer.start()
    try:
        outcome = isolation.call(module, argument, log, Scrubber(), isolation.Listener(say, lambda *_: None, stopping))
    except InputError:
        log.delete_file()
        raise
    except StepFailed:
        if not stopping.is_set():
            raise
        log.delete_file()
        raise TookTooLong(f"There was no answer in {seconds:.0f} s.") from None
    finally:
        timer.cancel()
    log.delete_file()
    return outcome
