"""What a launcher tells each worker, and how a worker's end is read."""

import os
from dataclasses import dataclass
from typing import Self

EXIT_PEER_LOST = 75
"""The worker was sound, and stopped because another one died."""


@dataclass(frozen=True)
class Place:
    index: int
    addresses: list[str]
    """`host:port` of every worker."""
    local_index: int = 0
    """Which of the GPUs that the process sees is its own."""
    threads: int = 0
    """0 leaves it to TensorFlow."""

    def environment(self) -> dict[str, str]:
        return {
            "TRIMTAB_WORKER_INDEX": str(self.index),
            "TRIMTAB_WORKERS": ",".join(self.addresses),
            "TRIMTAB_LOCAL_INDEX": str(self.local_index),
            "TRIMTAB_THREADS": str(self.threads),
        }

    @classmethod
    def from_environment(cls) -> Self:
        return cls(
            int(os.environ["TRIMTAB_WORKER_INDEX"]),
            os.environ["TRIMTAB_WORKERS"].split(","),
            int(os.environ.get("TRIMTAB_LOCAL_INDEX", 0)),
            int(os.environ.get("TRIMTAB_THREADS", 0)),
        )


class WorkerDied(Exception):
    def __init__(self, index: int, account: str) -> None:
        super().__init__(account)
        self.index = index
