"""Counts the passes over a PyTorch dataset, so that each has a new epoch and all its workers the same one.

A DataLoader's workers have copies of the dataset. A count in the copy is lost when a worker ends, and one in the
original never reaches a persistent worker. So each appends a line to one temporary file and reads what stands before
it. Appends have one order for all readers, so they agree without a lock, even if another worker is late or was killed.
"""

import json
import os
import tempfile
import weakref
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple


class Pass(NamedTuple):
    epoch: int
    workers: int | None
    """How many processes read it. None if it has not begun."""


class EpochLog:
    """Only a new process shares the file. Any other copy goes on from the same epoch by itself."""

    def __init__(self, first_epoch: int) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="trimtab-epochs-")
        os.close(descriptor)
        weakref.finalize(self, _remove, self._path, os.getpid())
        self._first_epoch, self._times_set, self._passes_here = first_epoch, 0, 0

    def __reduce__(self) -> tuple[Any, ...]:
        latest = self.latest()
        return EpochLog, (latest.epoch + (latest.workers is not None),)

    def set_epoch(self, epoch: int) -> None:
        self._first_epoch, self._times_set = epoch, self._times_set + 1
        self._append({"owner": os.getpid(), "epoch": epoch})

    def begin(self, owner: int, loader_seed: int | None, worker: int, workers: int) -> int:
        """Returns the epoch of the pass that this process now starts.

        `owner` is the process of the training loop, since several ranks may have been started with one dataset.
        `loader_seed` is what a DataLoader draws when it starts its workers. If PyTorch is seeded again so that it draws
        the same, the epoch is the same too, as the order of its own samplers would be.
        """
        self._passes_here += 1
        key = f"{loader_seed} {workers} {self._times_set} {self._passes_here}"
        self._append({"owner": owner, "key": key, "worker": worker, "workers": workers})
        return self._replayed(owner)[0][key].epoch

    def latest(self) -> Pass:
        """The pass that began last, or the next one if its epoch has been set since."""
        return self._replayed(os.getpid())[1]

    def _replayed(self, owner: int) -> tuple[dict[str, Pass], Pass]:
        with open(self._path, "a+") as file:
            file.seek(0)
            entries = [json.loads(line) for line in file if line.endswith("\n")]
        passes: dict[str, Pass] = {}
        latest, next_epoch = Pass(self._first_epoch, None), self._first_epoch
        for entry in (entry for entry in entries if entry["owner"] == owner):
            if "epoch" in entry:
                latest, next_epoch = Pass(entry["epoch"], None), entry["epoch"]
                continue
            if entry["key"] not in passes:
                passes[entry["key"]], next_epoch = Pass(next_epoch, entry["workers"]), next_epoch + 1
            # Worker 0 gives the first batch. The others may come late, even after the next pass began.
            if not entry["worker"]:
                latest = passes[entry["key"]]
        return passes, latest

    def _append(self, entry: dict[str, Any]) -> None:
        with open(self._path, "ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")


def _remove(path: str, maker: int) -> None:
    if os.getpid() == maker:
        with suppress(FileNotFoundError):
            os.remove(path)


def _shared(state: dict[str, Any]) -> EpochLog:
    log = object.__new__(EpochLog)
    vars(log).update(state)
    return log


ForkingPickler.register(EpochLog, lambda log: (_shared, (vars(log),)))
