"""A data file's bytes: fetched in few requests, checked, and kept in the cache if they came from afar."""

import io
import threading
import zlib
from collections.abc import Hashable, Iterable
from contextlib import suppress

import pyarrow as pa

from trimtab.dataset.format.checksums import Blocks, DamageError
from trimtab.dataset.format.layout import DataFile
from trimtab.dataset.stream import threads
from trimtab.dataset.stream.cache import RangeCache
from trimtab.store.location import Location

_REMOTE_GAP_BYTES = 1 << 20
"""Fetching this much in vain costs about as much as another request."""


class FileBytes:
    """May be read from several threads."""

    def __init__(self, root: Location, file: DataFile, cache: RangeCache | None = None) -> None:
        self.size = file.size_bytes
        self.gap_bytes = 0 if root.is_local else _REMOTE_GAP_BYTES
        self._location, self._cache = root / file.path, cache
        self._blocks = Blocks(file.checksums) if file.checksums else None
        self._remote: pa.NativeFile | None = None
        self._lock = threading.Lock()

    def open(self) -> pa.NativeFile:
        """The file itself, with only its size checked."""
        source = self._location.open_read()
        if (size := source.size()) != self.size:
            source.close()
            raise DamageError(f"it has {size:,} bytes, and had {self.size:,}")
        return source

    def around(self, start: int, stop: int) -> tuple[int, int]:
        """The least range that can be checked and holds those bytes, as far as the file has them."""
        start, stop = (min(max(0, place), self.size) for place in (start, stop))
        return self._blocks.around(start, stop) if self._blocks else (start, stop)

    def read(self, start: int, stop: int) -> pa.Buffer:
        """Takes a range that `around` gave."""
        key = self._key(start, stop)
        if self._cache and key and (kept := self._cache.get(key)):
            data, crc = kept
            with suppress(DamageError):  # The local disk's fault. The store may still have the right bytes.
                if self._checked(data, start, stop) == crc:
                    return data
        if self._location.is_local:
            with self.open() as source:
                source.seek(start)
                data = source.read_buffer(stop - start)
        else:
            with threads.waiting():
                data = pa.py_buffer(self._opened().read_at(stop - start, start))
        crc = self._checked(data, start, stop)
        if self._cache and key:
            self._cache.put(key, data, crc)
        return data

    def _checked(self, data: pa.Buffer, start: int, stop: int) -> int | None:
        """Returns a sum of the bytes where their writer left none."""
        if self._blocks:
            self._blocks.check(data, start, stop)
            return None
        return zlib.crc32(data)

    def _key(self, start: int, stop: int) -> Hashable | None:
        """Checksums prove that cached bytes are the right ones. Without them, only the store's tag of the file can."""
        if self._cache is None:
            return None
        if self._blocks:
            return self._location, start, stop
        with threads.waiting():
            tag = self._opened().metadata().get("ETag")
        return (self._location, tag, start, stop) if tag else None

    def _opened(self) -> pa.NativeFile:
        with self._lock:
            if self._remote is None:
                self._remote = self.open()
            return self._remote


class FetchedSource(io.RawIOBase):
    """A file for the Parquet reader. It gives only bytes that `FileBytes` has checked."""

    def __init__(self, content: FileBytes) -> None:
        self._content, self._position = content, 0
        self._held: list[tuple[int, pa.Buffer]] = []

    def fetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Reads them ahead of their use, with those that lie close together in one request."""
        merged: list[tuple[int, int]] = []
        for start, stop in sorted(self._content.around(*wanted) for wanted in ranges):
            if merged and start <= merged[-1][1] + self._content.gap_bytes:
                merged[-1] = merged[-1][0], max(stop, merged[-1][1])
            elif start < stop:
                merged.append((start, stop))
        self._held += [(start, self._content.read(start, stop)) for start, stop in merged]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._content.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(self._content.size if size < 0 else size))

    def read_buffer(self, size: int) -> pa.Buffer:
        start, stop = self._position, min(self._position + size, self._content.size)
        if stop <= start:
            return pa.py_buffer(b"")
        self._position = stop
        for origin, data in self._held:
            if origin <= start and stop <= origin + data.size:
                return data.slice(start - origin, stop - start)
        self.fetch([(start, stop)])
        origin, data = self._held[-1]
        return data.slice(start - origin, stop - start)
