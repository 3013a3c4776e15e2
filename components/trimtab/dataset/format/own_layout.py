"""Our description of a dataset, as the JSON in `_common_metadata`."""

import json
import re
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter, ValidationError

from trimtab.dataset.format.checksums import parse_blocks
from trimtab.dataset.format.layout import DataFile, Field, Layout

FORMAT = 2

_FIELDS, _FILES = TypeAdapter(tuple[Field, ...]), TypeAdapter(tuple[DataFile, ...])
_DTYPE = re.compile(
    r"u?int(8|16|32|64)|float(16|32|64)|complex(64|128)|bool|str|bytes|decimal|object|[<|][SU]\d{1,6}"
    r"|(datetime|timedelta)64(\[(D|s|ms|us|ns)\])?"
)
_MOST_GROUP_ROWS = 1 << 31


class NewerFormat(ValueError):
    """Holds the format's number."""


def dump(layout: Layout) -> bytes:
    fields, files = list(map(asdict, layout.fields)), list(map(asdict, layout.files))
    return json.dumps({"format": FORMAT, "fields": fields, "files": files}).encode()


def load(text: bytes) -> Layout:
    """Raises `ValueError` for anything that `dump` could not have written."""
    try:
        stored = json.loads(text)
        if stored["format"] == 1:
            stored = _from_format_1(stored)
        if isinstance(stored["format"], int) and stored["format"] != FORMAT:
            raise NewerFormat(stored["format"])
        fields, files = _FIELDS.validate_python(stored["fields"]), _FILES.validate_python(stored["files"])
        is_sound = stored["format"] == FORMAT and all(map(_is_sound_field, fields)) and all(map(_is_sound_file, files))
    except (ValidationError, LookupError, TypeError, AttributeError, RecursionError):
        is_sound = False
    if not (is_sound and _are_distinct([field.name for field in fields]) and _are_distinct([f.path for f in files])):
        raise ValueError("its description of the dataset is not valid")
    return Layout(fields, files)


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """That format has four facts of the fields and the files in keys of their own, where it has them at all."""
    ragged, images, sums, sizes = (stored.get(key) or {} for key in ("ragged", "images", "checksums", "blob_bytes"))
    for field in stored["fields"]:
        field.update(is_ragged=field["name"] in ragged, image_format=images.get(field["name"], ""))
    for file in stored["files"]:
        file.update(checksums=sums.get(file["path"], ""), blob_bytes=sizes.get(file["path"], 0))
    return stored | {"format": FORMAT}


def _is_sound_field(field: Field) -> bool:
    is_array = field.codec not in ("plain", "list")
    return (
        bool(_DTYPE.fullmatch(field.dtype))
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
        and all(0 <= rows < _MOST_GROUP_ROWS for rows in file.row_groups)
        and (not file.checksums or parse_blocks(file.checksums)[0][-1] == file.size_bytes)
    )


def _are_distinct(names: list[Any]) -> bool:
    return 0 < len(names) == len(set(names))
