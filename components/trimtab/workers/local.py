"""A group of workers as processes of this machine."""

import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

from trimtab.dataset.threads import cores
from trimtab.store.location import Location
from trimtab.workers.forking import TENSORFLOW, inherited_forks
from trimtab.workers.liveness import Watchdog
from trimtab.workers.process import Child, python_command
from trimtab.workers.protocol import EXIT_PEER_LOST, EXIT_STOPPED, SAVING_SECONDS, Place, WorkerDied, log_file

_POLL_SECONDS = 0.1
_BLAME_SECONDS = 3.0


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
    reservations = ExitStack()
    addresses = _free_addresses(workers, reservations)
    children: list[Child] = []
    command, forks = python_command(module, folder.uri, python=python), inherited_forks()
    try:
        for index in range(workers):
            place = Place(index, addresses, local_index=index, threads=max(1, cores() // workers), start=start)
            # gRPC would send even traffic for this machine through a configured proxy.
            environment = {**place.environment(), "no_grpc_proxy": "127.0.0.1"}
            log = log_file(folder, index, start)
            children.append(Child(command, log, scrub, environment, forks=forks, libraries=TENSORFLOW))
        loss = _watch(children, watchdog, on_poll)
        if loss:
            children[loss[0]].signal(signal.SIGKILL)  # Until a frozen worker is gone, the others wait for it.
    finally:
        with reservations:
            _stop(children)
    if loss:
        culprit, account = loss
        raise WorkerDied(culprit, account or children[culprit].account())


def _watch(children: list[Child], watchdog: Watchdog, on_poll: Callable[[], None]) -> tuple[int, str] | None:
    """The worker to blame, with an account unless its own end gives that."""
    deadline = float("inf")
    while True:
        statuses = [child.poll() for child in children]
        on_poll()
        if 0 in statuses:
            # It passed the closing sum, so every worker has saved. Its leaving may cut a slower one off.
            return None
        failed = [index for index, status in enumerate(statuses) if status]
        if culprits := [index for index in failed if statuses[index] != EXIT_PEER_LOST]:
            # TensorFlow aborts a worker that has lost the group's leader, so any other end is the likelier cause.
            culprit = min(culprits, key=lambda index: statuses[index] == -signal.SIGABRT)
            return culprit, "got SIGTERM, saved and left" if statuses[culprit] == EXIT_STOPPED else ""
        if failed:
            # A worker can notice a death before the system reports it.
            deadline = min(deadline, time.monotonic() + _BLAME_SECONDS)
        if None not in statuses:
            return failed[0], ""
        if time.monotonic() > deadline:
            silent = watchdog.most_silent()
            return silent if statuses[silent] is None else statuses.index(None), "did not answer the other workers"
        if not failed and (frozen := watchdog.check()):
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


def _free_addresses(count: int, reservations: ExitStack) -> list[str]:
    """A worker binds its port seconds later, and meanwhile the system could give it to another program.

    Linux passes over a port that is bound, yet lets the worker have it as long as nobody listens there.
    """
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for held in sockets:
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind(("127.0.0.1", 0))
        if sys.platform == "linux":
            reservations.enter_context(stack.pop_all())
        return [f"127.0.0.1:{held.getsockname()[1]}" for held in sockets]
