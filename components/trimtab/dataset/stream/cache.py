"""Keeps what was fetched from a remote store on the local disk, for the next epoch.

The file has no name, so no other process meets it, and the system frees it however this one ends. Nothing is evicted:
an epoch reads everything once, so what is kept first is worth as much as anything later.
"""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Hashable
from typing import IO, Any, Self

import pyarrow as pa

from trimtab.errors import InputError

SIZE_VARIABLE, FOLDER_VARIABLE = "TRIMTAB_CACHE_MIB", "TRIMTAB_CACHE_DIR"
_DEFAULT_MIB = 4096
_LEFT_FREE_BYTES = 2 << 30

_lock = threading.Lock()
_in_use: "weakref.WeakSet[RangeCache]" = weakref.WeakSet()


def most_bytes() -> int:
    """The most that all caches of a process may hold together."""
    text = os.environ.get(SIZE_VARIABLE, "").strip() or str(_DEFAULT_MIB)
    if not text.isdecimal():
        raise InputError(f"{SIZE_VARIABLE} is '{text}'. Use a whole number of MiB, or 0 for no cache.")
    return int(text) << 20


class RangeCache:
    """The cache of one dataset object, which ends with it. What it returns may be damaged, so the caller checks it."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._entries: dict[Hashable, tuple[int, int, int | None]] = {}
        self._size = self._most_bytes = 0
        self._has_failed = False
        self._process = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return RangeCache, ()

    def ready(self) -> Self | None:
        """None if caching is switched off."""
        self._most_bytes = most_bytes()
        return self if self._most_bytes else None

    def get(self, key: Hashable) -> tuple[pa.Buffer, int | None] | None:
        """The bytes, and the sum that they were put with."""
        if self._file is None or (entry := self._entries.get(key)) is None:
            return None
        offset, size, crc = entry
        data = pa.allocate_buffer(size)
        try:
            return (data, crc) if os.preadv(self._file.fileno(), [memoryview(data)], offset) == size else None
        except OSError:
            return None

    def put(self, key: Hashable, data: pa.Buffer, crc: int | None) -> None:
        """Does nothing where there is no room, or the disk fails. A forked process only reads."""
        try:
            if self._has_failed or self._process != os.getpid() or (offset := self._reserve(data.size)) is None:
                return
            assert self._file
            if os.pwrite(self._file.fileno(), data, offset) == data.size:
                self._entries[key] = offset, data.size, crc
        except OSError:
            self._has_failed = True

    def _reserve(self, size: int) -> int | None:
        folder = os.path.expanduser(os.environ.get(FOLDER_VARIABLE) or tempfile.gettempdir())
        with _lock:
            if sum(cache._size for cache in _in_use) + size > self._most_bytes:
                return None
            if self._file is None:
                os.makedirs(folder, exist_ok=True)
                self._file = tempfile.TemporaryFile(buffering=0, prefix="trimtab-cache-", dir=folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                _in_use.add(self)
            if shutil.disk_usage(folder).free - size < _LEFT_FREE_BYTES:
                return None
            self._size += size
            return self._size - size
