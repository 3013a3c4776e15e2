"""How much memory a worker has, has used, and gives back between waves."""

import ctypes
import resource
import sys
from contextlib import suppress
from pathlib import Path

import keras
import psutil

from trimtab.training import graphs

_MOST_GROWTH = 0.1
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def host_bytes() -> int:
    limits = [int(psutil.virtual_memory().total)]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Growth:
    """TensorFlow keeps what it compiled for a model until its process ends, about 10 MB for a small one."""

    def __init__(self) -> None:
        self._most_bytes: float | None = None

    def is_too_much(self) -> bool:
        """Call it after each wave is released. The first sets the measure."""
        held = psutil.Process().memory_info().rss
        self._most_bytes = self._most_bytes or held + _MOST_GROWTH * peak_bytes()
        return held > self._most_bytes


def release() -> None:
    """Call it once nothing refers to a wave's models."""
    graphs.forget()
    keras.backend.clear_session(free_memory=True)
    with suppress(AttributeError, OSError):  # Only glibc has it, and needs it: it keeps freed pages for itself.
        ctypes.CDLL(None).malloc_trim(0)
