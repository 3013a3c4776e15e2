"""What the pods of the doctor's network check run: one listens as a worker does, and two others try to reach it."""

import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from trimtab.workers.kubernetes.objects import PORT
from trimtab.workers.protocol import INDEX_VARIABLE

CONTROL_PORT = PORT + 1
"""A second policy opens it to the outsider. Only while it answers does silence on the workers' port mean a fence."""
OPEN, FENCED = "open", "fenced"
_GREETING = b"trimtab"
_LIFE_SECONDS = 600
_PAUSE_SECONDS = 1.0
_ANSWERS_FOR_OPEN = 10
"""A network plug-in may take a moment to learn of a new pod, and a worker takes as long to start listening."""
_SILENCES_FOR_FENCED = 3


def listen(servers: Sequence[socket.socket]) -> None:
    """Greets those who are waiting to connect, or else the next."""
    for server in select.select(servers, [], [])[0]:
        with suppress(OSError), server.accept()[0] as connection:
            connection.sendall(_GREETING)


def reaches(host: str, port: int) -> bool:
    """Connecting is not enough, since a service mesh's proxy accepts every connection."""
    with suppress(OSError), socket.create_connection((host, port), timeout=2) as connection:
        return connection.recv(len(_GREETING)) == _GREETING
    return False


def try_from_outside(answers: Callable[[int], bool]) -> str:
    """`OPEN` or `FENCED`. It does not return while the control port is silent too."""
    answered = silences = 0
    while answered < _ANSWERS_FOR_OPEN and silences < _SILENCES_FOR_FENCED:
        if answers(CONTROL_PORT):
            if answers(PORT):
                answered, silences = answered + 1, 0
            elif answers(CONTROL_PORT):
                silences += 1
        time.sleep(_PAUSE_SECONDS)
    return FENCED if silences else OPEN


def main(side: str, listener: str) -> None:
    """Inside, worker 0 listens. Each other pod leaves what it found as its termination message."""
    # A container's first process ignores a signal that it has no handler for.
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, lambda *_: os._exit(1))
    signal.alarm(_LIFE_SECONDS)
    found = OPEN
    if side == "outside":
        found = try_from_outside(partial(reaches, listener))
    elif os.environ[INDEX_VARIABLE] == "0":
        family, _, _, _, (address, *_) = socket.getaddrinfo(socket.gethostname(), None)[0]
        servers = [socket.create_server((address, port), family=family) for port in (PORT, CONTROL_PORT)]
        while True:
            listen(servers)
    else:
        while not reaches(listener, PORT):
            time.sleep(_PAUSE_SECONDS)
    Path("/dev/termination-log").write_text(found)


if __name__ == "__main__":
    main(*sys.argv[1:])
