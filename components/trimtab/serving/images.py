"""Decodes and resizes compressed images. Pillow is imported on use, so a model without images does not need it."""

import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from . import jpeg
from .columns import Array

FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM")
"""Not all that Pillow knows: for some formats it starts other programs."""
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_ORIENTATION, _TURNED = 0x0112, (5, 6, 7, 8)
_MOST_THREADS = 8


class BrokenImage(ValueError):
    """The bytes are not a whole image in one of `FORMATS`."""


def decode_all(blobs: Sequence[bytes | None] | Array, shape: Sequence[int]) -> tuple[Array, dict[int, str]]:
    """uint8 (rows, *shape), with zeros for a null or broken image; and what is wrong, by row.

    A transparent image is laid over white, unless `shape` has an alpha channel. An animation gives its first frame.
    """
    pixels, faults = np.zeros((len(blobs), *shape), np.uint8), {}
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = max(1, min(cores, _MOST_THREADS, len(blobs)))

    rows = iter(range(len(blobs)))  # Shared, so that no thread is left with more than the others.

    def work(_: int) -> None:
        for row in rows:
            try:
                if (blob := blobs[row]) is not None and not jpeg.decode_into(blob, pixels[row]):
                    pixels[row] = _pixels(blob, shape)
            except BrokenImage as fault:
                pixels[row] = 0
                faults[row] = str(fault)

    # Decoding and resizing let go of the interpreter's lock.
    with ThreadPoolExecutor(threads, thread_name_prefix="trimtab-image") as pool:
        list(pool.map(work, range(threads)))
    return pixels, dict(sorted(faults.items()))


def describe(blob: bytes) -> tuple[int, int, bool]:
    """The upright height and width, and whether it has colour. Decodes it, since a header proves little."""
    image, (width, height) = _loaded(blob, 1)
    if image.mode in ("P", "PA"):
        colours = np.reshape(image.getpalette() or [0, 0, 0], (-1, 3))
        return height, width, bool((colours != colours[:, :1]).any())
    return height, width, len(image.getbands()) > 2


def lossless(image: Any) -> bytes:
    """A Pillow image, or an array of 8-bit pixels, as a file's bytes."""
    from PIL import Image, ImageOps

    if not isinstance(image, Image.Image):
        pixels = np.array(image)
        if pixels.dtype.kind not in "iu" or pixels.min() < 0 or pixels.max() > 255:
            raise ValueError("An image is a file's bytes, those in base64, or an array of integers from 0 to 255")
        image = Image.fromarray((pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).astype(np.uint8))
    buffer = io.BytesIO()
    ImageOps.exif_transpose(image).save(buffer, "TIFF")
    return buffer.getvalue()


def _loaded(blob: bytes, least_side: int) -> tuple[Any, tuple[int, int]]:
    """The upright image, for a JPEG reduced as far as `least_side` allows; and its full size."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(blob), formats=FORMATS)
        size, is_reduced = image.size, image.draft(None, (least_side, least_side))
        size = size[::-1] if is_reduced and image.getexif().get(_ORIENTATION) in _TURNED else size
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except UnidentifiedImageError:
        raise BrokenImage(f"it is none of {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many kinds, down to struct.error.
        raise BrokenImage(str(error).rstrip(".") or type(error).__name__) from None
    return image, size if is_reduced else image.size


def _pixels(blob: bytes, shape: Sequence[int]) -> Array:
    from PIL import Image

    height, width, channels = (*shape, 1)[:3]
    image = jpeg.reduced(blob, max(height, width)) or _loaded(blob, max(height, width))[0]
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    try:
        if channels != 4 and image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image if image.mode == _MODES[channels] else image.convert(_MODES[channels])
    except ValueError as error:
        raise BrokenImage(str(error)) from None
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(shape)
