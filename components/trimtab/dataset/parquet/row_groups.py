"""Reads a row group of another writer's Parquet file as part of a table whose columns may differ from the file's."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from trimtab.dataset.format.checksums import DamageError
from trimtab.dataset.format.layout import DataFile
from trimtab.dataset.parquet.calendars import Calendar
from trimtab.dataset.parquet.conforming import conformed
from trimtab.dataset.stream.data_files import OpenFiles
from trimtab.errors import InputError, brief


@dataclass(frozen=True)
class StoredColumn:
    name: str
    leaves: list[int]
    """Its columns in Parquet's terms. Arrow would take a dot in a name for a step into a struct."""
    kind: pa.DataType
    uses: str
    """Says which types it has in which files, where those differ."""


@dataclass(frozen=True)
class ForeignFile(DataFile):
    """Its `row_groups` count only the rows that are not deleted, and its `partition` holds Arrow's scalars."""

    columns: Mapping[str, StoredColumn] = field(default_factory=dict, compare=False, repr=False)
    """By their names in the table."""
    calendar: Calendar | None = None
    stored_rows: tuple[int, ...] = ()
    kept: Mapping[int, bytes] = field(default_factory=dict, hash=False, repr=False)
    """For each row group with deleted rows, a compressed bit a row that is 1 if the row counts."""


def read_row_group(
    files: OpenFiles, file: ForeignFile, row_group: int, columns: Sequence[pa.Field], batch_rows: int | None = None
) -> Iterator[dict[str, Any]]:
    """Yields the table's `columns` of the rows that count: whole, or from `batch_rows` stored rows at a time."""
    stored = {c.name: file.columns[c.name] for c in columns if c.name in file.columns and c.name not in file.partition}
    leaves, rows = sorted(leaf for column in stored.values() for leaf in column.leaves), file.stored_rows[row_group]
    packed, start = file.kept.get(row_group), 0
    is_kept = np.unpackbits(np.frombuffer(zlib.decompress(packed), np.uint8), count=rows).view(bool) if packed else None
    with files.parquet(file, row_group, [column.name for column in stored.values()]) as parquet:
        if batch_rows and leaves:
            parts = parquet.reader.iter_batches(batch_rows, [row_group], column_indices=leaves, use_threads=False)
        else:
            parts = [parquet.reader.read_row_group(row_group, column_indices=leaves, use_threads=False)]
        for part in parts:
            size, found = part.num_rows if leaves else rows, dict(zip(part.schema.names, part.columns, strict=True))
            if absent := {column.name for column in stored.values()} - found.keys():
                raise DamageError(f"it has no column '{min(absent)}'")
            if start + size > rows:
                raise DamageError(f"it has {start + size} rows, not {rows}")
            start += size
            if is_kept is not None:
                mask = pa.array(is_kept[start - size : start])
                found, size = {name: values.filter(mask) for name, values in found.items()}, mask.true_count
            yield {
                column.name: _in_table(found[stored[column.name].name], column, file, files)
                if column.name in stored
                else _constant(file.partition.get(column.name), column.type, size)
                for column in columns
            }
    if start != rows:
        raise DamageError(f"it has {start} rows, not {rows}")


def _constant(value: pa.Scalar | None, kind: pa.DataType, rows: int) -> pa.Array:
    return pa.nulls(rows, kind) if value is None or not value.is_valid else pa.repeat(value, rows)


def _in_table(values: pa.Array | pa.ChunkedArray, column: pa.Field, file: ForeignFile, files: OpenFiles) -> Any:
    stored, kind = file.columns[column.name], column.type
    if values.type == kind and not (kind.num_fields or (file.calendar and pa.types.is_temporal(kind))):
        return values
    try:
        chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
        if file.calendar and file.calendar.has_int96 and values.type != stored.kind:
            chunks = [chunk.cast(stored.kind) for chunk in chunks]
        return pa.chunked_array([conformed(chunk, kind, file.calendar) for chunk in chunks], kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        place = files.root / file.path
        uses = stored.uses or f"{stored.kind} in {place} and {kind} in the table"
        raise InputError(
            f"Column '{column.name}' is {uses}. As {kind}, a value in {place} would change ({brief(error)}). "
            "Write the column with one type in all files."
        ) from None
    except ValueError as error:
        raise InputError(f"{files.root / file.path}: Column '{column.name}' {error}.") from None
