"""Shorter ways to the pixels that Pillow would give, for a sound JPEG that holds nothing but pixels.

Pillow parses a header in Python, which takes as long as decoding a small image, and holds up the other threads.
"""

import struct
from typing import Any

from .columns import Array

try:
    from simplejpeg import decode_jpeg
except ImportError:  # A published model does not pin it.
    decode_jpeg = None

_FRAMES, _SCAN = (0xC0, 0xC1, 0xC2), 0xDA
_PLAIN_SEGMENTS = (0xC4, 0xDB, 0xDD, 0xE0, 0xFE)
"""The tables, restart interval, JFIF header and comment. Others may turn the image or change its colours."""


def decode_into(blob: bytes, pixels: Array) -> bool:
    """For one that has the shape of `pixels`, with no copy. If it returns False, `pixels` may hold anything."""
    shape = (*pixels.shape, 1)[:3]
    if decode_jpeg is None or _shape(blob) != shape:
        return False
    try:
        decode_jpeg(blob, "RGB" if shape[2] == 3 else "GRAY", buffer=pixels, strict=True)
    except ValueError:
        return False
    return True


def reduced(blob: bytes, least_side: int) -> Any:
    """A Pillow image, made as small as `least_side` allows while it is decoded; or None."""
    from PIL import Image

    height, width, channels = _shape(blob) or (0, 0, 0)
    if not 0 < height * width <= (Image.MAX_IMAGE_PIXELS or 1 << 32):
        return None
    scale = next(scale for scale in (8, 4, 2, 1) if scale <= max(1, min(height, width) // least_side))
    size, mode = (-(-width // scale), -(-height // scale)), "RGB" if channels == 3 else "L"
    image = Image.new(mode, size, None)
    try:
        image.frombytes(blob, "jpeg", mode, "", scale, 0)
    except (ValueError, OSError):
        return None
    return image


def _shape(blob: bytes) -> tuple[int, int, int] | None:
    """The height, width and channels; None for any other kind of file."""
    if blob[:2] != b"\xff\xd8":
        return None
    place, frame = 2, None
    try:
        while (segment := struct.unpack_from(">BBH", blob, place))[:2] != (0xFF, _SCAN):
            start, marker, length = segment
            if start == 0xFF and marker in _FRAMES and frame is None:
                frame = struct.unpack_from(">BHHB", blob, place + 4)
            elif start != 0xFF or marker not in _PLAIN_SEGMENTS:
                return None
            place += 2 + length
    except struct.error:
        return None
    bits, height, width, channels = frame or (0, 0, 0, 0)
    return (height, width, channels) if bits == 8 and channels in (1, 3) else None
