"""Petastorm's `CompressedImageCodec`, with Pillow in the place of OpenCV."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.dataset.format import limits
from trimtab.dataset.format.layout import Array

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "JPEG2000", "PPM")
_JPEG = b"\xff\xd8\xff"
_PNG = b"\x89PNG"
_PNG_PIXELS = slice(24, 26)  # Bit depth and colour type.
_OPAQUE_PIXELS = [bytes([depth, colour]) for depth in (1, 2, 4, 8) for colour in (0, 2, 3)]


@dataclass(frozen=True)
class Images:
    """A column of image files, for the writer. They are stored and streamed as they are."""

    files: pa.Array

    def petastorm_format(self) -> str:
        """`png` or `jpeg`; empty if Petastorm's codec would fail on some file, as it does on transparency."""
        files = self.files.drop_null()
        is_jpeg = pc.equal(pc.binary_slice(files, 0, len(_JPEG)), _JPEG)
        others = files.filter(pc.invert(is_jpeg))
        if not len(others):
            return "jpeg"
        pixels = pc.binary_slice(others, _PNG_PIXELS.start, _PNG_PIXELS.stop)
        transparency, data = (pc.find_substring(others, chunk).to_numpy() for chunk in ("tRNS", "IDAT"))
        is_readable = (
            pc.all(pc.equal(pc.binary_slice(others, 0, len(_PNG)), _PNG)).as_py()
            and pc.all(pc.is_in(pixels, pa.array(_OPAQUE_PIXELS, pixels.type))).as_py()
            and not ((transparency >= 0) & (transparency < data)).any()
        )
        return "png" if is_readable else ""


def load(blob: bytes, dtype: str) -> Array:
    """(height, width) if grey, else (height, width, 3) in RGB order."""
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(blob), formats=_FORMATS) as image:
            is_grey = Image.getmodebase(image.mode) == "L"
            limits.check_shape((image.height, image.width, 1 if is_grey else 3), np.dtype(dtype).itemsize)
            if image.format == "PNG" and blob[_PNG_PIXELS] == b"\x10\x02":
                return _sixteen_bit_colour(blob, image)
            if image.mode.startswith(("I", "F")):
                return np.asarray(image).astype(dtype, copy=False)
            if dtype != "uint8" and image.format in ("TIFF", "JPEG2000", "PPM"):
                raise ValueError(f"holds a colour {image.format} image of {dtype}, which only PNG can be read as")
            return np.asarray(image.convert("L" if is_grey else "RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "" if isinstance(error, UnidentifiedImageError) else f" ({error})"
        raise ValueError(f"holds a value that cannot be read as an image{reason}") from None


def _sixteen_bit_colour(blob: bytes, image: Any) -> Array:
    """Pillow keeps only a sample's high byte. Told that the samples are little-endian, it keeps the other one."""
    from PIL import Image

    again: Any = Image.open(io.BytesIO(blob))
    with again:
        tile = again.tile[0]
        again.tile = [tile._replace(args="RGB;16L") if hasattr(tile, "_replace") else (*tile[:3], "RGB;16L")]
        pixels: Array = np.asarray(image).astype(np.uint16) << 8 | np.asarray(again)
    return pixels
