"""What a dataset consists of: fields, and files of row groups."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Batch = dict[str, Any]
"""An array a column, with rows on the first axis; a `Ragged` for a column that was written as one."""
Codec = Literal["plain", "list", "ndarray", "compressed_ndarray", "image"]

ROW_ID = "_row_id"
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Field:
    name: str
    dtype: str
    """A NumPy name, or `str`, `bytes`, `decimal` or `object`."""
    shape: tuple[int | None, ...] = ()
    """None marks an axis whose length varies."""
    codec: Codec = "plain"
    """A Parquet value or list; or Petastorm's `NdarrayCodec`, `CompressedNdarrayCodec` or `CompressedImageCodec`."""
    has_nulls: bool = False
    stored_name: str = ""
    """The Parquet column, where `name` is not one that Petastorm can use."""
    is_ragged: bool = False
    """Written as a `Ragged`, and streamed as one."""
    image_format: str = ""
    """Such as `png`, where Petastorm decodes images. Under the `plain` codec, we stream their files as they are."""

    @property
    def column(self) -> str:
        return self.stored_name or self.name

    @property
    def is_numeric(self) -> bool:
        return self.dtype.startswith(("int", "uint", "float", "bool"))

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        return None if None in self.shape else tuple(size or 0 for size in self.shape)

    @property
    def row_bytes(self) -> int:
        """Decoded size of a value, as far as the type tells it."""
        return math.prod(self.fixed_shape or ()) * (np.dtype(self.dtype).itemsize if self.is_numeric else 64)


@dataclass(frozen=True)
class DataFile:
    path: str
    """Relative to the dataset's folder."""
    row_groups: tuple[int, ...]
    """Rows in each."""
    size_bytes: int
    partition: dict[str, Any] = field(default_factory=dict, hash=False)
    """Values that the file's folders give, as in `day=3/`."""
    checksums: str = field(default="", repr=False)
    """Each block's size and CRC-32, in Base64. Other writers' files, and those of release 0.1.0, have none."""
    blob_bytes: int = 0
    """Of its arrays and other binary values before compression, where the writer recorded that."""


@dataclass(frozen=True)
class Layout:
    fields: tuple[Field, ...]
    files: tuple[DataFile, ...]
    format: str = "petastorm"
    """Or `parquet`, or the format of a table with a log."""
    schema: Any = field(default=None, compare=False, repr=False)
    """The Arrow types that the columns are stored in."""
    version: str | None = None
    """Of a table with a log."""

    @property
    def num_rows(self) -> int:
        return sum(sum(file.row_groups) for file in self.files)
