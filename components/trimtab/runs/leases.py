"""Keeps a run id, or one of its steps, from being started while an earlier start is alive.

An object store has no lock. So each start writes a file of its own, keeps changing it, and then looks at the others.
"""

import itertools
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from trimtab.errors import InputError, StepFailed
from trimtab.runs.run_folder import RunFolder
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location

LEASES_FOLDER = "leases"
WHOLE_RUN = "run"
SILENCE_SECONDS = 20.0
"""After this long with no change, a start on another host is taken for dead."""
_BEAT_SECONDS = 2.0
_POLL_SECONDS = 0.2


class Lease:
    def __init__(self, run: RunFolder, scope: str) -> None:
        self._run, self._scope = run, scope
        self._file = run.location / LEASES_FOLDER / f"{scope}.{secrets.token_hex(8)}.json"
        self._owner = {"host": socket.gethostname(), "processes": _process_table(), "pid": os.getpid()}
        self._owner["started"] = _start_time(os.getpid())
        self._state, self._beats = "asking", itertools.count()
        self._writing = threading.Lock()
        # A pod whose node was cut off from Kubernetes is replaced while it still works. That is no mistake of a user's.
        self._replaces_a_pod = "TRIMTAB_POD_NAME" in os.environ

    @contextmanager
    def held(self, say: Callable[[str], None]) -> Iterator[None]:
        """Raises `InputError` if another start of the same scope, or of the whole run, is alive. A pod waits for it."""
        done = threading.Event()
        thread = threading.Thread(target=self._keep_beating, args=(done,), daemon=True)
        try:
            try:
                self._beat()
            except OSError as error:
                raise StepFailed(
                    f"Cannot write to the store, {self._run.store}: {Scrubber()(str(error))}. "
                    "If it is full, free some room, as `trimtab clean` does, and run again."
                ) from None
            thread.start()
            for name in self._file.parent.children():
                scopes = {self._scope, name.partition(".")[0]}
                if name != self._file.name and name.endswith(".json") and (len(scopes) == 1 or WHOLE_RUN in scopes):
                    self._outlast(self._file.parent / name, say)
            self._state = "holding"
            self._beat()
            yield
        finally:
            done.set()
            with self._writing, suppress(OSError):
                self._state = "over"
                self._file.delete_file()

    def leave(self) -> None:
        """This start is stopping. A next one then waits for it, and is not refused."""
        self._state = "leaving"
        with suppress(OSError):
            self._beat()

    def _outlast(self, file: Location, say: Callable[[str], None]) -> None:
        last, changed, has_said = None, time.monotonic(), False
        while file.exists():
            other = _read(file) or last
            is_here = bool(other and other["processes"] and other["processes"] == self._owner["processes"])
            if other and is_here and _start_time(other["pid"]) != other["started"]:
                break
            has_moved = bool(last and other != last)
            if other and (is_here or has_moved):
                changed = time.monotonic()
                # Of two that ask at once, the one with the later name gives way.
                is_first = other["state"] == "holding" or (other["state"] == "asking" and file.name < self._file.name)
                if is_first and not (self._replaces_a_pod and not is_here and other["state"] == "holding"):
                    raise InputError(
                        f"Run '{self._run.record.run_id}' is already running, as process {other['pid']} on "
                        f"{other['host']}. Wait for it, stop it, or use another run id."
                    )
            if time.monotonic() - changed > SILENCE_SECONDS:
                break
            if other and not has_said:
                say(f"Waiting to see whether its earlier start on {other['host']} is alive")
            last, has_said = other, has_said or bool(other)
            time.sleep(_POLL_SECONDS)
        with suppress(FileNotFoundError):
            file.delete_file()

    def _keep_beating(self, done: threading.Event) -> None:
        while not done.wait(_BEAT_SECONDS if self._file.is_local else SILENCE_SECONDS / 3):
            with suppress(OSError):  # One missed beat is harmless.
                self._beat()

    def _beat(self) -> None:
        with self._writing:
            if self._state != "over":
                self._file.write_json({**self._owner, "state": self._state, "beat": next(self._beats)})


def _read(file: Location) -> Any:
    try:
        return file.read_json()
    except OSError:  # In an object store, a file that is replaced while it is read.
        return None


def _process_table() -> str:
    """Equal for two processes that can see each other by id. Containers share a host's name, but not this."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return socket.gethostname()


def _start_time(pid: int) -> float | None:
    """None for a process that is gone. Counted from the boot, so that setting the clock changes nothing."""
    try:
        process = psutil.Process(pid)
        is_gone = process.status() == psutil.STATUS_ZOMBIE
        return None if is_gone else round(process.create_time() - psutil.boot_time(), 2)
    except psutil.Error:
        return None
