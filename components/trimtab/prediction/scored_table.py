"""Where `trimtab predict` writes. Parts are written aside, so a failure leaves what was there.

The executors write them with PyArrow, so Spark needs no connector for an object store.
"""

import base64
import json
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from trimtab.errors import InputError
from trimtab.store.location import Location

_PART, _ASIDE, _DONE = r"predictions-\d+\.parquet", "_partial-", "_SUCCESS"
_NOT_FINITE = {"NaN": None, "Infinity": "Infinity", "-Infinity": "-Infinity"}
_TEXT_FORMATS = {"csv": "csv", "json": "json", "jsonl": "json", "ndjson": "json"}


@dataclass(frozen=True)
class ScoredTable:
    location: Location
    overwrite: bool
    token: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def format(self) -> str:
        """`parquet` is a folder, and the others are one file."""
        _, dot, suffix = self.location.name.lower().rpartition(".")
        return _TEXT_FORMATS.get(suffix if dot else "", "parquet")

    @property
    def aside(self) -> Location:
        return (self.location if self.format == "parquet" else self.location.parent) / f"{_ASIDE}{self.token}"

    def replaced_files(self) -> list[Location]:
        """Raises unless the place is free, or holds earlier predictions that may go."""
        place, is_file = self.location, self.location.info().is_file
        names = [] if is_file else [name for name in place.children() if not name.startswith(_ASIDE)]
        if self.format == "parquet":
            is_ours = not is_file and all(name == _DONE or re.fullmatch(_PART, name) for name in names)
        else:
            is_ours = is_file or not place.exists()
        if not is_ours:
            raise InputError(f"{place} exists, and holds something other than predictions. Choose another output.")
        if (is_file or names) and not self.overwrite:
            raise InputError(f"{place} exists. Choose another output, or pass --overwrite.")
        return [place / name for name in names]

    def check_columns(self, schema: pa.Schema) -> None:
        for column in schema if self.format == "csv" else []:
            if pa.types.is_nested(column.type) or column.type in (pa.binary(), pa.large_binary()):
                raise InputError(f"CSV cannot hold the column '{column.name}'. Write to a folder or a .jsonl file.")

    def commit(self, parts: Sequence[Location]) -> None:
        earlier = self.replaced_files()
        if self.format != "parquet":
            whole = self.aside / "whole"
            with whole.open_write() as file:
                (_write_csv if self.format == "csv" else _write_json)(parts, file)
            whole.move_to(self.location)
            return
        for old in earlier:  # The mark of a whole table sorts first.
            old.delete_file()
        for index, part in enumerate(parts):
            part.move_to(self.location / f"predictions-{index:05d}.parquet")
        (self.location / _DONE).write_bytes(b"")

    def tidy(self) -> None:
        with suppress(OSError):
            self.aside.delete_folder()
            if self.format == "parquet" and self.location.is_local and not self.location.children():
                self.location.delete_empty_folders()


def _batches(parts: Sequence[Location]) -> Iterator[pa.RecordBatch]:
    for part in parts:
        with part.open_read() as file:
            yield from pq.ParquetFile(file).iter_batches(4096)


def _write_csv(parts: Sequence[Location], file: pa.NativeFile) -> None:
    with parts[0].open_read() as first:
        schema = pq.read_schema(first)
    with pyarrow.csv.CSVWriter(file, schema) as writer:
        for batch in _batches(parts):
            writer.write_batch(batch)


def _write_json(parts: Sequence[Location], file: pa.NativeFile) -> None:
    def as_text(value: Any) -> str:
        if isinstance(value, bytes):
            return base64.b64encode(value).decode()
        return str(value.isoformat() if hasattr(value, "isoformat") else value)

    def as_line(row: dict[str, Any]) -> str:
        try:
            return json.dumps(row, default=as_text, allow_nan=False) + "\n"
        except ValueError:  # JSON has no NaN or infinity, at any depth. Spark reads the text "Infinity" as one.
            return as_line(json.loads(json.dumps(row, default=as_text), parse_constant=_NOT_FINITE.get))

    for batch in _batches(parts):
        file.write("".join(map(as_line, batch.to_pylist())).encode())
