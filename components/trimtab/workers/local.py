"""A group of workers as processes of this machine."""

import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

from trimtab.dataset.stream.threads import cores
from trimtab.process.forking import TENSORFLOW, inherited_forks
from trimtab.process.launching import Child, python_command
from trimtab.store.location import Location
from trimtab.workers.liveness import Watchdog
from trimtab.workers.protocol import EXIT_PEER_LOST, EXIT_STOPPED, SAVING_SECONDS, Place, WorkerDied, log_file
from trimtab.workers.ring import ring_files

_POLL_SECONDS = 0.1


def run_group(
    module: str,
    folder: Location,
    workers: int,
    start: int,
    watchdog: Watchdog,
    on_poll: Callable[[], None],
    scrub: Callable[[str], str],
    python: str = sys.executable,
) -> None:
    """Returns when all have done their work. If one dies or freezes, stops the others and raises `WorkerDied`."""
    children: list[Child] = []
    command, forks = python_command(module, folder.uri, python=python), inherited_forks()
    threads = max(1, cores() // workers)
    try:
        with ring_files(workers) as ring:
            for index, files in enumerate(ring):
                place = Place(index, local_workers=workers, local_index=index, threads=threads, start=start)
                log = log_file(folder, index, start)
                children.append(Child(command, log, scrub, place.environment(), files, forks, TENSORFLOW))
        loss = _watch(children, watchdog, on_poll)
        if loss:
            children[loss[0]].signal(signal.SIGKILL)  # Until a frozen worker is gone, the others wait for it.
    finally:
        _stop(children)
    if loss:
        culprit, account = loss
        raise WorkerDied(culprit, account or children[culprit].account())


def _watch(children: list[Child], watchdog: Watchdog, on_poll: Callable[[], None]) -> tuple[int, str] | None:
    """The worker to blame, with an account unless its own end gives that."""
    while True:
        statuses = [child.poll() for child in children]
        on_poll()
        if 0 in statuses:
            # It passed the closing sum, so every worker has saved.
            return None
        for index, status in enumerate(statuses):
            if status not in (None, EXIT_PEER_LOST):
                return index, "got SIGTERM, saved and left" if status == EXIT_STOPPED else ""
        if None not in statuses:
            return 0, ""
        if frozen := watchdog.check():
            return frozen
        time.sleep(_POLL_SECONDS)


def _stop(children: list[Child]) -> None:
    """A worker with unsaved work saves it on SIGTERM, and any other ends at once."""
    deadline = time.monotonic() + SAVING_SECONDS
    with ExitStack() as stack:
        for child in children:
            stack.callback(child.stop)
            child.signal(signal.SIGTERM)
        for child in children:
            child.wait(max(0, deadline - time.monotonic()))
