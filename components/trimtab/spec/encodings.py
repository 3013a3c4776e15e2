"""The encoding of a user's text file."""

import re

WINDOWS = "cp1252"
_KNOWN = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", WINDOWS)
# Nearly any bytes pass as Windows-1252. These are not Western text: UTF-8, runs of accents, and signs inside words.
_FOREIGN = re.compile(
    rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80|\xef\xbb\xbf|[\x81-\x83\x86-\x88\x8d\x8f\x90\x9d]"
    rb"|[a-z][\x8a\x8c\x8e\x9f]|[a-z][\xb3\xb9\xbf][a-z]|[\x80-\xff]{4}"
)


def encoding_of(content: bytes) -> str:
    """Python's name of a Unicode encoding, or of Windows-1252. Raises a UnicodeError with the bytes that fit neither.

    Other code pages are not guessed: on the few words of a table, detectors take `5 °C` for Korean.
    """
    if content.isascii() and b"\0" not in content[:4]:
        return "utf-8"  # This spares most commands the import.
    import chardet

    found = chardet.detect(content, max_bytes=len(content), include_encodings=_KNOWN, compat_names=False)["encoding"]
    if found == WINDOWS and (odd := _FOREIGN.search(content)):
        raise UnicodeError(repr(content[max(0, odd.start() - 20) : odd.end() + 20]))
    return found or "utf-8"
