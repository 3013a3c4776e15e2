"""A data file is a run of blocks, each with a CRC-32. A read checks the blocks that it touches, and no others."""

import base64
import io
import zlib
from bisect import bisect_left, bisect_right

import numpy as np
import pyarrow as pa

_BLOCK_BYTES = 256 << 10
"""A block ends at the first page's end past this size, and with its row group. So one column can be read alone."""


class DamageError(ValueError):
    """A file is not what was written."""


class SummingSink(io.RawIOBase):
    """Passes bytes on to `sink`, and sums them on the way."""

    def __init__(self, sink: pa.NativeFile) -> None:
        self._sink = sink
        self._blocks: list[tuple[int, int]] = []
        self._size = self._sum = 0

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._sink.write(data)
        self._size, self._sum = self._size + len(data), zlib.crc32(data, self._sum)
        if self._size >= _BLOCK_BYTES:
            self.end_block()
        return len(data)

    def tell(self) -> int:
        return int(self._sink.tell())

    def end_block(self) -> None:
        if self._size:
            self._blocks.append((self._size, self._sum))
        self._size = self._sum = 0

    def finish(self) -> str:
        """Closes the file, and returns `DataFile.checksums`."""
        self.end_block()
        self._sink.close()
        return base64.b64encode(np.array(self._blocks, "<u4").tobytes()).decode()


def parse_blocks(checksums: str) -> tuple[list[int], list[int]]:
    """Where each block starts, with the file's size last; and each block's sum."""
    sizes, sums = np.frombuffer(base64.b64decode(checksums, validate=True), "<u4").reshape(-1, 2).T
    return [0, *np.cumsum(sizes, dtype=np.int64).tolist()], sums.tolist()


class CheckedSource(io.RawIOBase):
    """Gives only bytes that it has checked, so the Parquet reader never sees a damaged one."""

    def __init__(self, source: pa.NativeFile, checksums: str) -> None:
        self._source = source
        self._starts, self._sums = parse_blocks(checksums)
        self._position = self._held_start = 0
        self._held = pa.py_buffer(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._starts[-1])[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(self._starts[-1] if size < 0 else size))

    def read_buffer(self, size: int) -> pa.Buffer:
        start, stop = self._position, min(self._position + size, self._starts[-1])
        if stop <= start:
            return pa.py_buffer(b"")
        if not self._held_start <= start < stop <= self._held_start + self._held.size:
            self._load(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop))
        self._position = stop
        return self._held.slice(start - self._held_start, stop - start)

    def check_all(self) -> None:
        for block in range(len(self._sums)):
            self._load(block, block + 1)

    def _load(self, first: int, stop: int) -> None:
        origin = self._starts[first]
        # Neighbouring columns share a block. The one that is held was checked already.
        held_stop = self._held_start + self._held.size
        kept = self._held.slice(origin - self._held_start) if self._held_start <= origin < held_stop else b""
        self._source.seek(origin + len(kept))
        fresh = self._source.read_buffer(self._starts[stop] - origin - len(kept))
        view = memoryview(fresh)
        for block in range(bisect_left(self._starts, origin + len(kept)), stop):
            start, end = self._starts[block], self._starts[block + 1]
            if zlib.crc32(view[start - origin - len(kept) : end - origin - len(kept)]) != self._sums[block]:
                raise DamageError(f"bytes {start:,} to {end:,} are not the ones that were written")
        self._held, self._held_start = pa.py_buffer(b"".join([kept, view])) if len(kept) else fresh, origin
