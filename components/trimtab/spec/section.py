"""What all parts of the pipeline file have in common."""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from trimtab.errors import InputError
from trimtab.spec import STORE_FOLDER

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=63)]
Scalar = bool | int | float | str

DURATION_PATTERN = r"^[1-9]\d{0,4}[mhdw]$"
DURATION_EXAMPLES = "90m, 12h, 30d or 4w"
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Section(BaseModel):
    """A mapping in the pipeline file. A field's docstring is its entry in the reference page."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )


class Document(Section):
    """The top level of some settings. It knows where their relative paths start."""

    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _data: str | None = PrivateAttr(default=None)

    @property
    def folder(self) -> Path:
        """That of the pipeline file, or else the working folder."""
        return self._folder

    @property
    def default_store(self) -> str:
        return os.environ.get("TRIMTAB_STORE") or str(self._folder / STORE_FOLDER)

    def located(self, folder: Path, data: str | None = None) -> Self:
        """`data` is a folder or URI that stands in for `folder` in relative source paths."""
        moved = self.model_copy()
        moved._folder, moved._data = folder, data
        return moved

    def resolve(self, path: str) -> str:
        """A path from the file as an absolute path. A URI stays as it is."""
        if "://" in path:
            return path
        return os.path.normpath(self._folder / os.path.expanduser(path))

    def resolve_source(self, path: str) -> str:
        if not self._data or "://" in path or os.path.isabs(os.path.expanduser(path)):
            return self.resolve(path)
        if "://" in self._data:
            return f"{self._data.rstrip('/')}/{os.path.normpath(path)}"
        return os.path.abspath(os.path.join(self._data, path))


def parse_duration(text: str, place: str) -> timedelta:
    """Reads a length of time, written as `90m`, `12h`, `30d` or `4w`."""
    if not re.fullmatch(DURATION_PATTERN, text):
        raise InputError(f"{place} is '{text}'. Write it like {DURATION_EXAMPLES}.")
    return timedelta(**{_UNITS[text[-1]]: int(text[:-1])})
