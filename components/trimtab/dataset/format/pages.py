"""Arrays of one shape, straight from the Parquet pages that we wrote them to.

Such a page is already an array with a gap before each row. Arrow would copy the rows out one by one, and the shuffle
would copy them again. Whatever is not exactly as expected here is left to Arrow.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trimtab.dataset.format import npy
from trimtab.dataset.format.layout import Array, Field

_CODECS = {"SNAPPY": "snappy", "LZ4": "lz4_raw", "LZ4_RAW": "lz4_raw"}
_NUMBER = rb"\x15([\x80-\xff]{0,4}[\x00-\x7f])"
_HEADER = re.compile(rb"\x15\x00%b%b\x2c%b\x15\x00\x15\x06\x15\x06(?:\x1c\x00)?\x00\x00" % ((_NUMBER,) * 3))
"""In Thrift's compact form: a version 1 data page, its size, stored size and rows, plain values, no statistics."""
_MOST_HEADER_BYTES = 40
_LENGTH_BYTES = 4


@dataclass(frozen=True)
class Pages:
    """A column's rows, as views of (rows, *shape)."""

    arrays: list[Array]

    def __len__(self) -> int:
        return sum(map(len, self.arrays))

    def slice(self, start: int, rows: int) -> "Pages":
        kept, stop = [], start + rows
        for array in self.arrays:
            kept.append(array[max(0, start) : max(0, stop)])
            start, stop = start - len(array), stop - len(array)
        return Pages([array for array in kept if len(array)])


def decode(chunk: pa.Buffer, compression: str, field: Field, rows: int) -> Pages | None:
    """`chunk` is a column's bytes in a row group of `rows` rows. `field` has a fixed shape and no nulls."""
    if compression not in _CODECS:
        return None
    shape = field.fixed_shape or ()
    header = npy.header_bytes(np.dtype(field.dtype), shape)
    gap = np.frombuffer((len(header) + field.row_bytes).to_bytes(_LENGTH_BYTES, "little") + header, np.uint8)
    width, codec = len(gap) + field.row_bytes, pa.Codec(_CODECS[compression])
    arrays, place = [], 0
    while rows:
        if not (found := _HEADER.match(chunk[place : place + _MOST_HEADER_BYTES].to_pybytes())):
            return None
        size, stored, count = map(_number, found.groups())
        start, place = place + found.end(), place + found.end() + stored
        levels = size - count * width  # They say which rows are null, and a null would leave the page shorter.
        if not (0 < count <= rows and _LENGTH_BYTES < levels <= 16 and place <= chunk.size):
            return None
        page = np.frombuffer(codec.decompress(chunk[start:place], size), np.uint8)
        values = page[levels:].reshape(count, width)
        has_levels = int.from_bytes(page[:_LENGTH_BYTES].tobytes(), "little") == levels - _LENGTH_BYTES
        if not has_levels or (values[0, : len(gap)] != gap).any():
            return None
        arrays.append(values[:, len(gap) :].view(field.dtype).reshape(count, *shape))
        rows -= count
    return Pages(arrays)


def _number(text: bytes) -> int:
    """Seven bits a byte, with the sign in the lowest. None of these is negative."""
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(text)) >> 1
