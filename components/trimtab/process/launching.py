"""A child Python process whose output goes to a log file, and which cannot outlive its parent."""

import gc
import os
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from trimtab.process.forking import REQUESTS_VARIABLE, Fork, Forks, Request
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location

LIFELINE_VARIABLE = "TRIMTAB_LIFELINE_FD"
_PYTHON = sys.executable, "-P", "-u", "-m"
_QUIET_LIBRARIES = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "1"}


def python_command(module: str, *arguments: str, python: str | None = None) -> list[str]:
    # -P: a file such as `random.py` in the working folder must not stand in for a library.
    return [python or _PYTHON[0], *_PYTHON[1:], module, *arguments]


class Child:
    """Leads a process group of its own, so that stopping it also stops what it started, such as Spark's JVM."""

    def __init__(
        self,
        command: Sequence[str],
        log: Location,
        scrub: Callable[[str], str],
        environment: Mapping[str, str] | None = None,
        files: Mapping[str, int] | None = None,
        forks: Forks | None = None,
        libraries: Sequence[str] = (),
    ) -> None:
        """The child finds each of `files` by the number in that environment variable.

        With `forks`, a `python_command` runs as a fork that has `libraries` imported, and may ask for forks itself.
        """
        self.log = log
        self._tail: deque[str] = deque(maxlen=5)
        theirs, self._lifeline = os.pipe()
        self._output, output = os.pipe()
        passed = {LIFELINE_VARIABLE: theirs, **(files or {})}
        variables = {**_QUIET_LIBRARIES, **os.environ, "KERAS_BACKEND": "tensorflow", **(environment or {})}
        variables.pop(REQUESTS_VARIABLE, None)
        fork = None
        if forks and tuple(command[: len(_PYTHON)]) == _PYTHON:
            with_line = {**passed, REQUESTS_VARIABLE: forks.line().fileno()}
            request = Request(command[len(_PYTHON) :], libraries, variables, list(with_line))
            fork = forks.fork(request, [output, *with_line.values()])
        self._process: Fork | subprocess.Popen[bytes] = fork or subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=variables | {name: str(number) for name, number in passed.items()},
            pass_fds=list(passed.values()),
            start_new_session=True,
        )
        os.close(theirs)
        os.close(output)
        self._copier = threading.Thread(target=self._copy_output, args=(scrub,), daemon=True)
        self._copier.start()

    def poll(self) -> int | None:
        return self._process.poll()

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def stop(self, grace_seconds: float = 0) -> None:
        """Waits that long for the child to end by itself, then kills its group. Call it once, whatever happened."""
        self.wait(grace_seconds)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._lifeline)
        self._copier.join(10)

    def account(self) -> str:
        """How the child ended, for one that left no word of its own."""
        status = self._process.wait()
        if status == -signal.SIGKILL:
            return f"was killed by SIGKILL, which often means that memory ran out. Its log is {self.log}"
        how = f"was killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        return "\n  ".join([f"{how}. The end of its log, {self.log}:", *self._tail])

    def _copy_output(self, scrub: Callable[[str], str]) -> None:
        with open(self._output, "rb") as output, self.log.open_write() as log:
            for raw in output:
                line = scrub(raw.decode(errors="replace"))
                if line.strip():
                    self._tail.append(line.rstrip()[:300])
                with suppress(OSError):  # A full disk must not leave the child blocked on its output.
                    log.write(line.encode())


@contextmanager
def fork_server(libraries: Sequence[str], log: Location) -> Iterator[Forks | None]:
    """It imports `libraries` ahead of need, in their order. None on a system where forking is not safe."""
    with ExitStack() as stack:

        def start() -> socket.socket:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                command = python_command("trimtab.process.fork_server", *libraries)
                stack.callback(Child(command, log, Scrubber(), files={REQUESTS_VARIABLE: theirs.fileno()}).stop)
            return stack.enter_context(ours)

        yield Forks(start) if sys.platform == "linux" else None


def collect_garbage_less_often() -> None:
    """At Python's default rate, the collector takes a fifth of the time that importing TensorFlow does."""
    gc.set_threshold(100_000)


def exit_with_parent(grace_seconds: float = 0) -> None:
    """In a `Child`: once the parent is gone, however it went, sends this process SIGTERM and then kills its group."""
    lifeline = os.environ.pop(LIFELINE_VARIABLE, None)
    if lifeline is None:
        return

    def watch() -> None:
        os.read(int(lifeline), 1)
        if grace_seconds:
            os.kill(os.getpid(), signal.SIGTERM)
            threading.Event().wait(grace_seconds)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
