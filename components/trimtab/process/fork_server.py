"""The process that `forking` asks. It imports the libraries in its arguments, and never uses them.

So it has no device open and no thread of TensorFlow's or Arrow's pools, which is what makes a fork of it sound.
"""

import gc
import importlib
import os
import runpy
import select
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from trimtab.process.forking import REQUESTS_VARIABLE, Request
from trimtab.process.launching import LIFELINE_VARIABLE

_MOST_FILES = 16


class ForkServer:
    def __init__(self) -> None:
        self._requests = socket.socket(fileno=int(os.environ[REQUESTS_VARIABLE]))
        self._lifeline = int(os.environ[LIFELINE_VARIABLE])
        self._running: dict[int, Connection] = {}
        self._is_sound = True
        self._woken, self._waking = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def serve(self, libraries: Sequence[str]) -> None:
        """Imports them one by one while no request waits.

        Once its parent is gone it stays for its forks alone: workers that save must still be seen to end.
        """
        ahead, has_parent = list(libraries), True
        signal.signal(signal.SIGCHLD, lambda *_: self._reap())
        # A signal that comes just before `select`, or to another thread, would otherwise not be handled until later.
        signal.set_wakeup_fd(self._waking, warn_on_full_buffer=False)
        watched = [self._lifeline, self._woken, self._requests.fileno()]
        while has_parent or self._running:
            ready = select.select(watched, [], [], 0 if ahead else None)[0]
            if self._lifeline in ready:
                watched.remove(self._lifeline)
                ahead, has_parent = [], False
            elif self._woken in ready:
                os.read(self._woken, 4096)
            elif ready:
                if not self._answer():
                    watched.remove(self._requests.fileno())
            else:
                self._import(ahead.pop(0))

    def _answer(self) -> bool:
        """False if nobody is left who could ask."""
        if not (received := socket.recv_fds(self._requests, 1, _MOST_FILES)[1]):
            return False
        replies, files = Connection(received[0]), received[1:]
        with suppress(EOFError, ConnectionError):  # Whoever asked has ended meanwhile.
            request: Request = replies.recv()
            for library in request.libraries:
                self._import(library)
            if self._is_sound:
                gc.freeze()
                if not (pid := os.fork()):
                    self._become(request, replies, files)
                self._running[pid] = replies
                self._reap()
            else:
                replies.close()
        for file in files:
            os.close(file)
        return True

    def _import(self, library: str) -> None:
        try:
            if self._is_sound:
                importlib.import_module(library)
        except Exception:
            # Half an import would hide the error from the process that needs the library. All now start plainly.
            traceback.print_exc()
            self._is_sound = False

    def _reap(self) -> None:
        for pid in list(self._running):
            with suppress(ChildProcessError):  # This is a signal handler too, and may have interrupted itself.
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    with self._running.pop(pid) as replies, suppress(OSError):
                        replies.send(os.waitstatus_to_exitcode(status))

    def _become(self, request: Request, replies: Connection, files: Sequence[int]) -> NoReturn:
        """In the fork: takes the place of `python -m`."""
        status = 1
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            replies.send(os.getpid())
            self._requests.close()
            for held in (replies, *self._running.values()):
                held.close()
            output, *passed = files
            os.dup2(output, 1)
            os.dup2(output, 2)
            for file in (output, self._lifeline, self._woken, self._waking):
                os.close(file)
            os.environ.clear()
            os.environ.update(request.environment, **dict(zip(request.descriptors, map(str, passed), strict=True)))
            _run_module(request.arguments)
            status = 0
        except SystemExit as ending:
            status = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)


def _run_module(arguments: Sequence[str]) -> None:
    import numpy as np

    np.random.seed()  # Python seeds its own generator anew after a fork, and NumPy does not.
    with suppress(OSError):  # For `top`, since all forks have the server's command line.
        Path("/proc/self/comm").write_text(f"trimtab-{arguments[0].rpartition('.')[2]}")
    gc.enable()
    sys.argv = list(arguments)
    sys.modules.pop(arguments[0], None)
    runpy.run_module(arguments[0], run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    ForkServer().serve(sys.argv[1:])
    os._exit(0)
