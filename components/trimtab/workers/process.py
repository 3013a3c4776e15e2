"""A child Python process whose output goes to a log file, and which cannot outlive its parent."""

import gc
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from trimtab.store.location import Location

_LIFELINE = "TRIMTAB_LIFELINE_FD"
_QUIET_LIBRARIES = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "1"}


def python_command(module: str, *arguments: str) -> list[str]:
    # -P: a file such as `random.py` in the working folder must not stand in for a library.
    return [sys.executable, "-P", "-u", "-m", module, *arguments]


class Child:
    """Leads a process group of its own, so that stopping it also stops what it started, such as Spark's JVM."""

    def __init__(
        self,
        command: Sequence[str],
        log: Location,
        scrub: Callable[[str], str],
        environment: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.log = log
        self._tail: deque[str] = deque(maxlen=5)
        theirs, self._lifeline = os.pipe()
        own = {"KERAS_BACKEND": "tensorflow", _LIFELINE: str(theirs), **(environment or {})}
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**_QUIET_LIBRARIES, **os.environ, **own},
            pass_fds=[theirs, *pass_fds],
            start_new_session=True,
        )
        os.close(theirs)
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
        status = self._process.returncode
        if status == -signal.SIGKILL:
            return f"was killed by SIGKILL, which often means that memory ran out. Its log is {self.log}"
        how = f"was killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        return "\n  ".join([f"{how}. The end of its log, {self.log}:", *self._tail])

    def _copy_output(self, scrub: Callable[[str], str]) -> None:
        assert self._process.stdout
        with self._process.stdout as output, self.log.open_write() as log:
            for raw in output:
                line = scrub(raw.decode(errors="replace"))
                if line.strip():
                    self._tail.append(line.rstrip()[:300])
                with suppress(OSError):  # A full disk must not leave the child blocked on its output.
                    log.write(line.encode())


def collect_garbage_less_often() -> None:
    """At Python's default rate, the collector takes a fifth of the time that importing TensorFlow does."""
    gc.set_threshold(100_000)


def exit_with_parent(grace_seconds: float = 0) -> None:
    """In a `Child`: once the parent is gone, however it went, sends this process SIGTERM and then kills its group."""
    lifeline = os.environ.pop(_LIFELINE, None)
    if lifeline is None:
        return

    def watch() -> None:
        os.read(int(lifeline), 1)
        if grace_seconds:
            os.kill(os.getpid(), signal.SIGTERM)
            threading.Event().wait(grace_seconds)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
