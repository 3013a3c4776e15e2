"""NumPy's `.npy` and `.npz` files, one a row, as Petastorm's array codecs store them."""

import io
import math
import re
import zipfile
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from trimtab.dataset.format import limits
from trimtab.dataset.format.layout import Array

_MAGIC = b"\x93NUMPY"
_MOST_HEADER_BYTES = 4096
_HEADER = re.compile(
    rb"\{'descr': '(?P<dtype>[<>|=](?:[biufc]\d{1,2}|[SU]\d{1,9}|[Mm]8(?:\[\w{1,8}\])?))', "
    rb"'fortran_order': (?P<fortran>True|False), 'shape': \((?P<shape>[\dL, ]*)\),? ?\}\s*"
)


class Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def header_bytes(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return buffer.getvalue()


def dump(array: Array) -> bytes:
    return header_bytes(array.dtype, array.shape) + array.tobytes()


def header_size(blob: bytes) -> int:
    """The size of a file's header, read from its first 12 bytes."""
    if not blob.startswith(_MAGIC) or blob[6:7] not in (b"\1", b"\2", b"\3"):
        raise ValueError("holds a value that is no NumPy array")
    start = 10 if blob[6] == 1 else 12
    size = start + int.from_bytes(blob[8:start], "little")
    if size > _MOST_HEADER_BYTES:
        raise ValueError("holds an array whose header is damaged")
    return size


@lru_cache(1024)
def parse_header(header: bytes) -> Header:
    """Takes what NumPy writes for numbers, text and times. Arrays of objects are pickles, and are refused."""
    if len(header) != header_size(header):
        raise ValueError("holds an array whose header is cut short")
    found = _HEADER.fullmatch(header, 10 if header[6] == 1 else 12)
    try:
        if not found:
            raise ValueError
        dtype = np.dtype(found["dtype"].decode())
        # Python 2 wrote an L after a long integer.
        shape = tuple(int(size.strip(b" L")) for size in found["shape"].split(b",") if size.strip())
    except (TypeError, ValueError):
        raise ValueError("holds an array of objects or records, or one whose header is damaged") from None
    limits.check_shape(shape, dtype.itemsize)
    return Header(dtype, shape, found["fortran"] == b"True")


def load(blob: bytes) -> Array:
    size = header_size(blob)
    header = parse_header(blob[:size])
    if len(blob) - size != header.data_bytes:
        raise ValueError(f"holds an array of {len(blob) - size:,} bytes whose header promises {header.data_bytes:,}")
    if not header.data_bytes:
        return np.zeros(header.shape, header.dtype.newbyteorder("="))
    array = np.frombuffer(blob, header.dtype, offset=size)
    if header.dtype.kind == "U" and array.view(header.dtype.byteorder + "u4").max() > 0x10FFFF:
        raise ValueError("holds an array of text that is not Unicode")
    array = array.reshape(header.shape, order="F" if header.fortran_order else "C")
    return array.astype(header.dtype.newbyteorder("="), order="C")


def load_compressed(blob: bytes) -> Array:
    """`CompressedNdarrayCodec`. No more is inflated than the array's header promises, and that is within the limits."""
    try:
        with zipfile.ZipFile(io.BytesIO(blob)) as archive:
            if archive.getinfo("arr.npy").compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NotImplementedError  # The other methods inflate without a bound.
            with archive.open("arr.npy") as member:
                start = member.read(_MOST_HEADER_BYTES)
                size = header_size(start)
                rest = size + parse_header(start[:size]).data_bytes + 1 - len(start)
                return load(start + member.read(max(0, rest)))
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, OverflowError):
        raise ValueError("holds a value that is no compressed NumPy array") from None
