"""A data file is a run of blocks, each with a CRC-32. A read checks the blocks that it touches, and no others.

Every read checks them, since training may come long after the data scan.
"""

import base64
import io
from bisect import bisect_left, bisect_right

import numpy as np
import pyarrow as pa

try:
    from zlib_ng.zlib_ng import crc32  # type: ignore[import-not-found, unused-ignore]
except ImportError:  # The same sums, at a quarter of the speed.
    from zlib import crc32  # type: ignore[assignment, unused-ignore]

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
        self._size, self._sum = self._size + len(data), crc32(data, self._sum)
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


class Blocks:
    """A file's blocks, from `DataFile.checksums`."""

    def __init__(self, checksums: str) -> None:
        self._starts, self._sums = parse_blocks(checksums)

    def around(self, start: int, stop: int) -> tuple[int, int]:
        """The whole blocks that hold those bytes, which lie within the file."""
        return self._starts[bisect_right(self._starts, start) - 1], self._starts[bisect_left(self._starts, stop)]

    def check(self, data: pa.Buffer, origin: int, stop: int) -> None:
        """`data` was read for a range that `around` gave."""
        view = memoryview(data)
        for block in range(bisect_left(self._starts, origin), bisect_left(self._starts, stop)):
            start, end = self._starts[block], self._starts[block + 1]
            if crc32(view[start - origin : end - origin]) != self._sums[block]:
                raise DamageError(f"bytes {start:,} to {end:,} are not the ones that were written")
