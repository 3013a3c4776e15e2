"""Runs a step's function in a process of its own: its libraries' noise goes to a log, and a crash is survived."""

import importlib
import json
import os
import pickle
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from trimtab.errors import EXIT_FAILED, InputError, StepFailed, TrimtabError, describe, error_for
from trimtab.process.forking import Forks
from trimtab.process.launching import Child, collect_garbage_less_often, exit_with_parent, python_command
from trimtab.process.progress import reporter
from trimtab.runs.context import Outcome
from trimtab.runs.results import Verdict
from trimtab.spec.pipeline import Settings
from trimtab.spec.secrets import Scrubber, scrubbed
from trimtab.store.location import Location

_GRACE_SECONDS = 25  # Workers save a checkpoint first, and a pod has 30 s.
_POLL_SECONDS = 0.2
_PARENT_VARIABLE = "TRIMTAB_PARENT_FD"
# The keys of a result that hold sentences. Later steps act on its other texts, such as names and paths.
_PROSE = ("message", "notes", "warnings", "finding", "evidence", "reason", "description", "overlaps")
_parent: Connection | None = None
_sending = threading.Lock()


@dataclass(frozen=True)
class Listener:
    say: Callable[[str], None]
    advance: Callable[[int, int, str], None]
    stopping: threading.Event
    """Set it to end the process early."""


def say(text: str) -> None:
    """Sends a line from the step's process to its parent. A step is handed this and `advance`."""
    _send("say", text)


def advance(done: int, total: int, text: str) -> None:
    _send("advance", done, total, text)


def call(
    module: str,
    argument: Any,
    log: Location,
    scrub: Callable[[str], str],
    listener: Listener,
    forks: Forks | None = None,
    libraries: Sequence[str] = (),
    python: str | None = None,
) -> Outcome:
    """Calls `module.run(argument)`, under `python` if given. Raises a `TrimtabError` however that fails.

    Secrets are hidden here in all that the step says, since a later step may run where they are not known.
    """
    ours, theirs = Pipe()
    environment = {"MLFLOW_LOG_UV_FILES": "false", "MLFLOW_UV_AUTO_DETECT": "false"}
    command = python_command("trimtab.process.child", module, python=python)
    child = Child(command, log, scrub, environment, {_PARENT_VARIABLE: theirs.fileno()}, forks, libraries)
    theirs.close()
    last: list[Any] = []
    try:
        ours.send_bytes(pickle.dumps(argument))
        while not last and not listener.stopping.is_set():
            if ours.poll(_POLL_SECONDS):
                kind, *fields = json.loads(ours.recv_bytes())
                if kind == "say":
                    listener.say(scrub(*fields))
                elif kind == "advance":
                    listener.advance(*fields)
                else:
                    last = [kind, *fields]
            elif child.poll() is not None and not ours.poll():
                break
    except (EOFError, ConnectionError):
        child.wait(_GRACE_SECONDS)
    finally:
        if not last:
            child.signal(signal.SIGTERM)
        child.stop(_GRACE_SECONDS)
        ours.close()
    if last:
        return outcome_from(without_secrets(last, scrub), log)
    raise StepFailed("it was stopped." if listener.stopping.is_set() else f"its process {child.account()}")


def ending_of(module: str, argument: Callable[[], Any]) -> list[Any]:
    """Calls `module.run(argument())` here, and gives how that ended as JSON."""
    try:
        outcome = importlib.import_module(module).run(argument())
        verdicts = outcome.verdict, *outcome.other_verdicts
        ending = ["outcome", outcome.result, *(verdict and verdict.model_dump() for verdict in verdicts)]
        return list(json.loads(json.dumps(ending, allow_nan=False)))
    except Exception as error:
        traceback.print_exc()
        return ["error", getattr(error, "exit_status", EXIT_FAILED), describe(error), isinstance(error, TrimtabError)]


def without_secrets(ending: list[Any], scrub: Callable[[str], str]) -> list[Any]:
    kind, first, *rest = ending
    if kind == "error":
        return [kind, first, *scrubbed(rest, scrub)]
    return [kind, scrubbed(first, scrub, _PROSE), *(scrubbed(one, scrub, ("message", "details")) for one in rest)]


def outcome_from(ending: list[Any], log: Location) -> Outcome:
    """Raises the error that `ending` tells of, if any."""
    kind, first, *rest = ending
    if kind == "error":
        message, is_worded = rest
        raise error_for(first, message if is_worded else f"{message}\nThe traceback is in {log}")
    own, *others = (one and Verdict.model_validate(one) for one in rest)
    return Outcome(first, own, others)


def _send(*message: Any) -> None:
    assert _parent
    data = json.dumps(message, allow_nan=False).encode()
    with _sending:
        try:
            _parent.send_bytes(data)
        except ConnectionError:
            print(*message)


def serve() -> None:
    """The other end of `call`."""
    global _parent
    _parent = Connection(int(os.environ.pop(_PARENT_VARIABLE)))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    exit_with_parent(_GRACE_SECONDS)
    collect_garbage_less_often()
    parent = _parent
    _send(*ending_of(sys.argv[1], lambda: pickle.loads(parent.recv_bytes())))
    # Everything is written and closed by now, and unloading TensorFlow takes a second.
    os._exit(0)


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
    """As `call`, for work that belongs to no run. Its log is temporary."""
    stopping = threading.Event()
    timer = threading.Timer(seconds or threading.TIMEOUT_MAX, stopping.set)
    listener = Listener(say, advance, stopping)
    with _temporary_log() as log:
        timer.start()
        try:
            return call(module, argument, log, scrub or Scrubber(), listener, python=python)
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
