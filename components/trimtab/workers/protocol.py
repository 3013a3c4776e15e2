"""What a launcher tells each worker, and how a worker's end is read."""

import os
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from trimtab.store.location import Location

INDEX_VARIABLE = "TRIMTAB_WORKER_INDEX"
EXIT_PEER_LOST = 75
"""The worker was sound, and stopped because another one died."""
EXIT_STOPPED = 128 + signal.SIGTERM
SAVING_SECONDS = 20
"""What a worker gets between SIGTERM and SIGKILL, so that its step can end within a pod's default 30."""


@dataclass(frozen=True)
class Place:
    index: int
    addresses: Sequence[str] = ()
    """`host:port` of every worker, where they are pods."""
    local_workers: int = 1
    """How many workers share this machine, or this pod."""
    local_index: int = 0
    """Which of the GPUs that the process sees is its own."""
    threads: int = 0
    """0 leaves it to TensorFlow."""
    start: int = 0
    """How many groups this attempt has lost before this one."""
    in_pod: bool = False

    def environment(self) -> dict[str, str]:
        return {
            INDEX_VARIABLE: str(self.index),
            "TRIMTAB_WORKERS": ",".join(self.addresses),
            "TRIMTAB_LOCAL_WORKERS": str(self.local_workers),
            "TRIMTAB_LOCAL_INDEX": str(self.local_index),
            "TRIMTAB_THREADS": str(self.threads),
            "TRIMTAB_START": str(self.start),
            "TRIMTAB_IN_POD": str(int(self.in_pod)),
        }

    @classmethod
    def from_environment(cls) -> Self:
        return cls(
            int(os.environ[INDEX_VARIABLE]),
            [address for address in os.environ["TRIMTAB_WORKERS"].split(",") if address],
            int(os.environ.get("TRIMTAB_LOCAL_WORKERS", 1)),
            int(os.environ.get("TRIMTAB_LOCAL_INDEX", 0)),
            int(os.environ.get("TRIMTAB_THREADS", 0)),
            int(os.environ.get("TRIMTAB_START", 0)),
            os.environ.get("TRIMTAB_IN_POD") == "1",
        )


def events_folder(folder: Location, start: int = 0) -> Location:
    return folder / (f"events-{start}" if start else "events")


def log_file(folder: Location, worker: int, start: int = 0) -> Location:
    return folder / (f"worker-{worker}-{start}.log" if start else f"worker-{worker}.log")


class FewerPlaces(Exception):
    def __init__(self, count: int, reason: str) -> None:
        """The cluster has room for only `count` of a group's workers."""
        super().__init__(reason)
        self.count = count


class WorkerDied(Exception):
    def __init__(self, index: int, account: str, is_free: bool = False) -> None:
        """A free loss uses up no restart: a preemption is no failure, and a node can be left out only once."""
        super().__init__(account)
        self.index, self.is_free = index, is_free
