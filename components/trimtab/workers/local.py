"""A group of workers as processes of this machine."""

import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack

from trimtab.store.location import Location
from trimtab.workers.process import Child, python_command
from trimtab.workers.protocol import EXIT_PEER_LOST, Place, WorkerDied, log_file

_POLL_SECONDS = 0.1
_BLAME_SECONDS = 3.0


def run_group(
    module: str, folder: Location, workers: int, scrub: Callable[[str], str], on_poll: Callable[[], None]
) -> None:
    """Returns when all have done their work. If one dies, stops the others and raises `WorkerDied`."""
    addresses = _free_addresses(workers)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    children: list[Child] = []
    with ExitStack() as stack:
        for index in range(workers):
            place = Place(index, addresses, local_index=index, threads=max(1, cores // workers))
            # gRPC would send even traffic for this machine through a configured proxy.
            environment = {**place.environment(), "no_grpc_proxy": "127.0.0.1"}
            children.append(Child(python_command(module, folder.uri), log_file(folder, index), scrub, environment))
            stack.callback(children[-1].stop)
        culprit = _watch(children, on_poll)
    if culprit is not None:
        raise WorkerDied(culprit, children[culprit].account())


def _watch(children: list[Child], on_poll: Callable[[], None]) -> int | None:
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
            return min(culprits, key=lambda index: statuses[index] == -signal.SIGABRT)
        if failed:
            # A worker can notice a death before the system reports it.
            deadline = min(deadline, time.monotonic() + _BLAME_SECONDS)
        if None not in statuses or time.monotonic() > deadline:
            return failed[0]
        time.sleep(_POLL_SECONDS)


def _free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{held.getsockname()[1]}" for held in sockets]
