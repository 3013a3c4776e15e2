"""The first bytes of a text file, and the encoding that they show."""

import codecs
import re

import numpy as np

from trimtab.serving.columns import ColumnError
from trimtab.store.location import Location

SAMPLE_BYTES = 1 << 20
UTF_8, WINDOWS = "UTF-8", "windows-1252"
GZIP = b"\x1f\x8b"

# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32LE",
    codecs.BOM_UTF32_BE: "UTF-32BE",
    codecs.BOM_UTF16_LE: "UTF-16LE",
    codecs.BOM_UTF16_BE: "UTF-16BE",
}
_NOT_TEXT = {
    GZIP: "is compressed with gzip. Add .gz to its name",
    b"PK\x03\x04": "is a zip archive or an Excel workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "is an Excel workbook. Save it as CSV",
    b"PAR1\x15": "is Parquet. Set format: parquet",
}
# What pandas users write, and Java does not know.
_JAVA_NAMES = {"utf-8": UTF_8, "utf-8-sig": UTF_8, "iso8859-1": "ISO-8859-1", "mac-roman": "x-MacRoman"}
# Western words have an accent here and there. Other scripts, read as Windows-1252, give runs and rare signs.
_NOT_WESTERN = re.compile(r"[^\x00-\x7f]{4}|[\u0192\u201a\u2020\u2021\u02c6\ufffd]")
# White space, and the first bytes of the other signs that end a line for Java: U+0085, U+2028 and U+2029.
_MAY_START_BLANK = list(b" \t\n\v\f\r\xc2\xe2")


def read_start(file: Location, size: int) -> bytes:
    try:
        with file.filesystem.open_input_stream(file.path) as stream:
            return bytes(stream.read(size))
    except OSError as error:
        raise ColumnError(f"Cannot read {file}: {error}. Check that it is whole, and readable.") from None


def refuse_binary(file: str, start: bytes) -> None:
    for signature, advice in _NOT_TEXT.items():
        if start.startswith(signature):
            raise ColumnError(f"{file} {advice}.")


def is_plain(whole: bytes, quote: str) -> bool:
    """Whether a whole file is sure to be UTF-8 with no quote and no blank line."""
    text = whole.removeprefix(codecs.BOM_UTF8)
    if not text or (quote and quote.encode() in text):
        return False
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    data = np.frombuffer(text.replace(b"\r\n", b"\n"), np.uint8)
    starts = data[1:][(data[:-1] == ord("\n")) | (data[:-1] == ord("\r"))]
    return not np.isin(np.append(starts, data[0]), _MAY_START_BLANK).any()


def wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, with its byte order: from a byte-order mark, or from the zeros in Latin letters."""
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    head = start[:200]
    for name, high, low in (("UTF-16LE", head[1::2], head[::2]), ("UTF-16BE", head[::2], head[1::2])):
        if high.count(0) > len(high) / 2 and not low.count(0):
            return name
    return None


def named_encoding(name: str, start: bytes) -> str:
    """The encoding that the user named, as Java spells it, and with a byte order where it has one."""
    codec = _codec(name)
    if codec.startswith(("utf-16", "utf-32")):
        return wide_encoding(start) or codec[:6].upper() + ("LE" if codec.endswith("le") else "BE")
    return _JAVA_NAMES.get(codec, name)


def is_wide(encoding: str) -> bool:
    return encoding.startswith(("UTF-16", "UTF-32"))


def legacy_encoding(file: str, line: bytes) -> str:
    """The encoding of a file with this line in it, which is not UTF-8."""
    if _NOT_WESTERN.search(line.decode(WINDOWS, errors="replace")):
        raise ColumnError(
            f"{file} has text that is not UTF-8, nor Windows-1252: {line[:60]!r}. "
            "Name its encoding in options, as in {encoding: windows-1251}, Shift_JIS or GBK."
        )
    return WINDOWS


def decoded(start: bytes, encoding: str) -> str:
    return start.decode(_codec(encoding), errors="replace").removeprefix("\ufeff")


def _codec(name: str) -> str:
    for candidate in (name, re.sub(r"(?i)^(x-)?(windows-|ibm)?", "", name)):
        try:
            return codecs.lookup(candidate).name
        except LookupError:
            continue
    raise ColumnError(f"options.encoding is '{name}', which is no known encoding. Use one such as UTF-8 or {WINDOWS}.")
