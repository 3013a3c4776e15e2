"""Finds the peers that a waiting worker cannot reach. A sum across a dead link neither ends nor fails."""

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
    """In a worker: tries every peer's port whenever no work was begun for a while, and tells the pulse."""

    def watch() -> None:
        with ThreadPoolExecutor(len(peers)) as pool:
            while True:
                before = pulse.work
                time.sleep(_IDLE_SECONDS)
                answers = pool.map(_answers, peers) if pulse.work == before else ()
                pulse.unreachable = [index for index, answer in enumerate(answers) if not answer]

    if len(peers) > 1:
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
