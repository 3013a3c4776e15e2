"""How much memory a worker has, has used, and gives back between waves."""

import ctypes
import resource
import sys
from contextlib import suppress
from pathlib import Path

import keras
import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def host_bytes() -> int:
    limits = [int(psutil.virtual_memory().total)]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def release() -> None:
    """Call it once nothing refers to a wave's models."""
    keras.backend.clear_session(free_memory=True)
    with suppress(AttributeError, OSError):  # Only glibc has it, and needs it: it keeps freed pages for itself.
        ctypes.CDLL(None).malloc_trim(0)
