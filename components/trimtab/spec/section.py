"""What all parts of the pipeline file have in common."""

import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from trimtab.spec import STORE_FOLDER

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=63)]
Scalar = bool | int | float | str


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
