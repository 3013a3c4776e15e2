"""Our description of a dataset, as the JSON in `_common_metadata`."""

import json
import re
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from trimtab.dataset.format.checksums import parse_blocks
from trimtab.dataset.format.layout import DataFile, Field, Layout

FORMAT = 1

_FIELDS, _FILES = TypeAdapter(tuple[Field, ...]), TypeAdapter(tuple[DataFile, ...])
_DTYPE = re.compile(
    r"u?int(8|16|32|64)|float(16|32|64)|complex(64|128)|bool|str|bytes|decimal|object|[<|][SU]\d{1,6}"
    r"|(datetime|timedelta)64(\[(D|s|ms|us|ns)\])?"
)
_MOST_GROUP_ROWS = 1 << 31


class NewerFormat(ValueError):
    """Holds the format's number."""


def dump(layout: Layout) -> bytes:
    """What came after release 0.1.0 has keys of its own, so that its reader still opens the dataset."""
    fields, files = list(map(asdict, layout.fields)), list(map(asdict, layout.files))
    later = {
        "ragged": [field["name"] for field in fields if field.pop("is_ragged")],
        "images": {field["name"]: kind for field in fields if (kind := field.pop("image_format"))},
        "checksums": {file["path"]: sums for file in files if (sums := file.pop("checksums"))},
        "blob_bytes": {file["path"]: file.pop("blob_bytes") for file in files},
    }
    return json.dumps({"format": FORMAT, "fields": fields, "files": files, **later}).encode()


def load(text: bytes) -> Layout:
    """Raises `ValueError` for anything that `dump` could not have written."""
    try:
        stored = json.loads(text)
        if isinstance(stored["format"], int) and stored["format"] != FORMAT:
            raise NewerFormat(stored["format"])
        later = ("ragged", "images", "checksums", "blob_bytes")
        ragged, images, checksums, blob_bytes = (stored.get(key) or {} for key in later)
        fields = tuple(
            replace(field, is_ragged=field.name in ragged, image_format=images.get(field.name, ""))
            for field in _FIELDS.validate_python(stored["fields"])
        )
        files = tuple(
            replace(file, checksums=checksums.get(file.path, ""), blob_bytes=blob_bytes.get(file.path, 0))
            for file in _FILES.validate_python(stored["files"])
        )
        is_sound = stored["format"] == FORMAT and all(map(_is_sound_field, fields)) and all(map(_is_sound_file, files))
    except (ValidationError, LookupError, TypeError, AttributeError, RecursionError):
        is_sound = False
    if not (is_sound and _are_distinct([field.name for field in fields]) and _are_distinct([f.path for f in files])):
        raise ValueError("its description of the dataset is not valid")
    return Layout(fields, files)


def _is_sound_field(field: Field) -> bool:
    is_array = field.codec not in ("plain", "list")
    return (
        bool(_DTYPE.fullmatch(field.dtype))
        and isinstance(field.image_format, str)
        and all(size is None or size >= 0 for size in field.shape)
        and (is_array or (field.codec == "plain" and not field.shape))
        and (not field.is_ragged or (field.codec == "ndarray" and field.is_numeric and field.shape[:1] == (None,)))
    )


def _is_sound_file(file: DataFile) -> bool:
    """A path is a bare name, so metadata cannot point outside its folder."""
    return (
        bool(re.fullmatch(r"[^/\0]+", file.path))
        and not file.partition
        and file.size_bytes > 0
        and isinstance(file.blob_bytes, int)
        and all(0 <= rows < _MOST_GROUP_ROWS for rows in file.row_groups)
        and (not file.checksums or parse_blocks(file.checksums)[0][-1] == file.size_bytes)
    )


def _are_distinct(names: list[Any]) -> bool:
    return 0 < len(names) == len(set(names))
