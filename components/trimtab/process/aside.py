"""Work that belongs to no run, in a process of its own."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from trimtab.errors import InputError, StepFailed
from trimtab.process import isolation
from trimtab.process.progress import reporter
from trimtab.runs.context import Outcome
from trimtab.spec.secrets import Scrubber
from trimtab.spec.standalone import Settings
from trimtab.store.location import Location


class TookTooLong(StepFailed):
    pass


def call_aside(
    module: str,
    argument: Any,
    say: Callable[[str], None],
    seconds: float | None = None,
    advance: Callable[[int, int, str], None] = lambda *_: None,
    scrub: Scrubber | None = None,
    python: str | None = None,
) -> Outcome:
    """As `isolation.call`, with a temporary log."""
    stopping = threading.Event()
    timer = threading.Timer(seconds or threading.TIMEOUT_MAX, stopping.set)
    listener = isolation.Listener(say, advance, stopping)
    with _temporary_log() as log:
        timer.start()
        try:
            return isolation.call(module, argument, log, scrub or Scrubber(), listener, python=python)
        except StepFailed:
            if not stopping.is_set():
                raise
            raise TookTooLong(f"There was no answer in {seconds:.0f} s.") from None
        finally:
            timer.cancel()


def call_as_step(name: str, module: str, argument: Any, pipeline: Settings, python: str | None = None) -> Outcome:
    """Shows its progress as a step's, and keeps the pipeline's secrets out of what it says."""
    with reporter() as progress:
        say, advance = partial(progress.say, name), partial(progress.advance, name)
        progress.started(name)
        return call_aside(module, argument, say, None, advance, Scrubber(pipeline.model_dump()), python)


@contextmanager
def _temporary_log() -> Iterator[Location]:
    """Kept only after an unexpected failure, whose message points to it."""
    with tempfile.NamedTemporaryFile(prefix="trimtab-", suffix=".log", delete=False) as file:
        log = Location(file.name)
    try:
        yield log
    except (InputError, TookTooLong, KeyboardInterrupt):
        log.delete_file()
        raise
    log.delete_file()
