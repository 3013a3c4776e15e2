"""Starts a process as a fork of one that has its libraries imported, which saves seconds for each.

`multiprocessing`'s fork server will not do. Under Python 3.11 it imports the caller's script again, so `trimtab.run`
would fail without a `__main__` guard; and a step's workers would get a new server, which has imported nothing.
"""

import os
import signal
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from subprocess import TimeoutExpired

REQUESTS_VARIABLE = "TRIMTAB_FORKS_FD"

BASE = ("pandas", "pyarrow.parquet", "trimtab.runs.context", "trimtab.process.isolation")
MLFLOW = ("mlflow.pyfunc", "mlflow.store.tracking.sqlalchemy_store", "mlflow.store.model_registry.sqlalchemy_store")
TENSORFLOW = ("tensorflow", "keras")


@dataclass(frozen=True)
class Request:
    arguments: Sequence[str]
    """The module to run, and its arguments."""
    libraries: Sequence[str]
    """Imported before the fork, so that later forks have them too."""
    environment: Mapping[str, str]
    descriptors: Sequence[str]
    """The variables that get the numbers of the files that come with the request, after the reply's and the output."""


class Fork:
    """What `Child` uses of `subprocess.Popen`. The server is the real parent, and sends the exit status."""

    def __init__(self, replies: Connection) -> None:
        self._replies, self.pid = replies, int(replies.recv())
        self.returncode: int | None = None

    def poll(self) -> int | None:
        with suppress(TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not self._replies.poll(timeout):
                raise TimeoutExpired(str(self.pid), timeout or 0)
            try:
                self.returncode = int(self._replies.recv())
            except (EOFError, ConnectionError):
                # With the server gone nobody can tell how the process ends, so it ends now.
                with suppress(ProcessLookupError):
                    os.killpg(self.pid, signal.SIGKILL)
                self.returncode = -signal.SIGKILL
            self._replies.close()
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


class Forks:
    """A line to a fork server, which starts on first use: a run with nothing to do then imports nothing."""

    def __init__(self, connect: Callable[[], socket.socket]) -> None:
        self._connect, self._lock = connect, threading.Lock()
        self._requests: socket.socket | None = None

    def line(self) -> socket.socket:
        with self._lock:
            self._requests = self._requests or self._connect()
            return self._requests

    def fork(self, request: Request, files: Sequence[int]) -> Fork | None:
        """None if the server is gone or cannot fork. The caller then starts the process in the plain way."""
        ours, theirs = Pipe()
        try:
            with theirs:
                socket.send_fds(self.line(), [b"."], [theirs.fileno(), *files])
            ours.send(request)
            return Fork(ours)
        except (EOFError, OSError):
            ours.close()
            return None


def inherited_forks() -> Forks | None:
    """The server that forked this process, or None if it was started plainly."""
    number = os.environ.get(REQUESTS_VARIABLE)
    return Forks(lambda: socket.socket(fileno=os.dup(int(number)))) if number else None
