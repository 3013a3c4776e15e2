"""Adds arrays among the workers of one machine, around a ring of Unix sockets.

The sockets have no name: the launcher makes them in pairs, and each worker inherits its two ends. So no other process
can connect, and nothing is left behind however a worker ends. Only the arrays' bytes travel.
TensorFlow's server is not used here, since it binds every address and runs any graph that it is sent.

A worker sends less than twice the array's size. Among three or more workers, this ring and the pods' collectives add in
different orders, and so round differently.
"""

import os
import select
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

import numpy as np

from trimtab.errors import StepFailed
from trimtab.serving import Array

_FROM_VARIABLE, _TO_VARIABLE = "TRIMTAB_RING_FROM_FD", "TRIMTAB_RING_TO_FD"
_BUFFER_BYTES = 1 << 20  # macOS would otherwise pass 8 KiB at a time.


class PeerLost(Exception):
    """Another worker has ended."""


@contextmanager
def ring_files(workers: int) -> Iterator[list[dict[str, int]]]:
    """Yields the `files` of each worker's `Child`. Leave once all have started, or a dead one's ends stay open."""
    with ExitStack() as stack:
        pairs = [[stack.enter_context(end) for end in socket.socketpair()] for _ in range(workers)]
        for sending, receiving in pairs:
            sending.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            receiving.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        yield [{_FROM_VARIABLE: pairs[i - 1][1].fileno(), _TO_VARIABLE: pairs[i][0].fileno()} for i in range(workers)]


class Ring:
    """A worker's place in the ring. Its ends stay open until it exits, so that it can report its own error first."""

    def __init__(self, index: int, size: int, files: dict[str, int]) -> None:
        self._index, self._size = index, size
        self._from, self._to = files[_FROM_VARIABLE], files[_TO_VARIABLE]
        for file in files.values():
            os.set_blocking(file, False)
            os.set_inheritable(file, False)

    @classmethod
    def inherited(cls, index: int, size: int) -> Self:
        return cls(index, size, {name: int(os.environ.pop(name)) for name in (_FROM_VARIABLE, _TO_VARIABLE)})

    def sum(self, values: Array) -> Array:
        """Returns the sum of all workers' arrays, or raises `PeerLost`. It waits as long as a living worker takes.

        Each part of the array is added up once, in an order that its place fixes, and then copied to the others.
        So all get the same bits, run after run.
        """
        self._require_same_size(values)
        total = np.empty(values.shape, values.dtype)
        own, sums = (np.array_split(array.ravel(), self._size) for array in (values, total))
        outgoing = own[self._index]
        for hop in range(2 * (self._size - 1)):
            part = (self._index - hop - 1) % self._size
            self._pass_on(outgoing, sums[part])
            if hop < self._size - 1:
                with np.errstate(over="ignore", invalid="ignore"):
                    sums[part] += own[part]
            outgoing = sums[part]
        return total

    def _require_same_size(self, values: Array) -> None:
        ours, theirs = np.array([values.size, values.itemsize]), np.empty(2, int)
        self._pass_on(ours, theirs)
        if not np.array_equal(ours, theirs):
            raise StepFailed(
                f"This worker has {ours[0]:,} values of {ours[1]} bytes to add, and worker "
                f"{(self._index - 1) % self._size} has {theirs[0]:,} of {theirs[1]}. "
                "A builder must make the same model on every worker."
            )

    def _pass_on(self, outgoing: Array, incoming: Array) -> None:
        """Sends and receives in turns. If all sent first, all would wait for room."""
        unsent, unfilled = outgoing.view(np.uint8), incoming.view(np.uint8)
        while len(unsent) or len(unfilled):
            waiting = select.poll()
            for file, left, event in ((self._to, unsent, select.POLLOUT), (self._from, unfilled, select.POLLIN)):
                if len(left):
                    waiting.register(file, event)
            ready = dict(waiting.poll())
            with suppress(BlockingIOError):
                if self._from in ready:
                    unfilled = unfilled[self._receive(unfilled[:_BUFFER_BYTES]) :]
                if self._to in ready:
                    unsent = unsent[self._send(unsent[:_BUFFER_BYTES]) :]

    def _receive(self, room: Array) -> int:
        with suppress(ConnectionError):
            if count := os.readv(self._from, [room.data]):
                return count
        raise PeerLost(f"worker {(self._index - 1) % self._size} has ended")

    def _send(self, data: Array) -> int:
        with suppress(ConnectionError):
            return os.write(self._to, data.data)
        raise PeerLost(f"worker {(self._index + 1) % self._size} has ended")
