"""Finds the peers that a waiting worker cannot reach. TensorFlow watches only the links to the first worker."""

import socket
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from trimtab.workers.liveness import Pulse

_IDLE_SECONDS = 5
_CONNECT_SECONDS = 5

Address = tuple[str, int]


def watch_links(peers: Sequence[Address], pulse: Pulse) -> None:
    """In a worker: returns once every peer can be reached, and tries them again whenever no work is begun for a while.

    The pulse is told of those that cannot. It would stand still while TensorFlow waits for a peer to join.
    """
    pool = ThreadPoolExecutor(max(1, len(peers)))

    def unreachable() -> list[int]:
        return [index for index, answer in enumerate(pool.map(_answers, peers)) if not answer]

    def watch() -> None:
        while True:
            before = pulse.work
            time.sleep(_IDLE_SECONDS)
            pulse.unreachable = unreachable() if pulse.work == before else []

    if len(peers) > 1:
        while found := unreachable():
            pulse.unreachable = found
            time.sleep(1)
        pulse.unreachable = []
        threading.Thread(target=watch, daemon=True).start()


def _answers(address: Address) -> bool:
    try:
        socket.create_connection(address, _CONNECT_SECONDS).close()
    except ConnectionRefusedError:  # Its server has not started yet.
        pass
    except OSError:
        return False
    return True


def worker_to_leave(unreachable: Mapping[int, Sequence[int]], nodes: Mapping[int, str], own_node: str) -> int:
    """The worker on the smaller side of a cut, or else on the side that the train step is not on."""
    cuts = Counter(end for worker, peers in unreachable.items() for peer in peers for end in (worker, peer))
    return max(sorted(cuts), key=lambda worker: (cuts[worker], nodes.get(worker) != own_node))
