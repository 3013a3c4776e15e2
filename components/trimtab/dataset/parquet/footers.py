"""One Parquet file of another writer's: the little of its footer that is worth keeping, and its row groups."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trimtab.dataset.format.checksums import DamageError
from trimtab.dataset.format.layout import DataFile
from trimtab.dataset.parquet.arrow_types import conformed
from trimtab.dataset.parquet.calendars import Calendar
from trimtab.dataset.stream.data_files import OpenFiles, naming_damage
from trimtab.errors import InputError, brief
from trimtab.store.location import Location
from trimtab.store.tables.snapshot import with_members

_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_NANOSECONDS = {"milliseconds": 10**6, "microseconds": 10**3, "Date": 86_400 * 10**9}
"""In one step of each type of time that reaches further than nanoseconds do."""


@dataclass
class Counts:
    """What the statistics say about one column of one file."""

    has_nulls: bool = False
    may_have_nulls: bool = False
    """True where a row group gives no count."""
    has_values: bool = False
    """False only where it is certain that the column is null throughout."""
    has_far_times: bool = False
    """True where a time may lie outside the years 1678 to 2261, which nanoseconds cannot leave."""
    elements_per_row: set[float] = field(default_factory=set)


@dataclass(frozen=True)
class Header:
    """What the files of one writer share."""

    schema: pa.Schema
    """An INT96 is a time in UTC, in microseconds, as in Spark."""
    leaves: tuple[str, ...]
    """For each of Parquet's leaf columns, the column that it is part of."""
    calendar: Calendar | None
    spark_schema: bytes
    codecs: frozenset[str]
    """Those that compress the first row group."""


@dataclass(frozen=True)
class Footer:
    header: Header
    size_bytes: int
    group_rows: tuple[int, ...]
    group_bytes: tuple[int, ...]
    counts: dict[str, Counts]
    """Empty unless they were asked for."""


def read_footer(file: Location, with_counts: bool = False, headers: dict[object, Header] | None = None) -> Footer:
    """Files that are read with one `headers` share a `Header` wherever theirs are equal."""
    with naming_damage(file), file.open_read() as source:
        try:
            parquet = pq.ParquetFile(source, coerce_int96_timestamp_unit="us")
        except pa.ArrowInvalid:
            if "parq" in file.name.lower() or not source.size() or source.read_at(3, 0) == b"PAR":
                raise
            raise InputError(f"{file} is no Parquet file. Move it away, or start its name with _.") from None
        header, metadata = _header(parquet), parquet.metadata
        if len(names := header.schema.names) > len(set(names)):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"{file} has two columns named '{twice}'. Write it again with a name for each.")
        if headers is not None:
            key = header.schema.serialize().to_pybytes(), header.calendar, header.spark_schema, header.codecs
            header = headers.setdefault(key, header)
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        rows, sizes = tuple(group.num_rows for group in groups), tuple(group.total_byte_size for group in groups)
        return Footer(header, source.size(), rows, sizes, _counts(parquet, groups) if with_counts else {})


def _header(parquet: pq.ParquetFile) -> Header:
    schema, leaves = parquet.schema_arrow.remove_metadata(), tuple(path[0] for path in parquet.reader.column_paths)
    is_int96 = [parquet.schema.column(index).physical_type == "INT96" for index in range(len(leaves))]
    if any(is_int96):
        flags = iter(is_int96)
        schema = pa.schema([_in_utc(column, flags) for column in schema])
    metadata = parquet.metadata.metadata or {}
    first = parquet.metadata.row_group(0) if parquet.num_row_groups else None
    codecs = frozenset(first.column(index).compression for index in range(len(leaves))) if first else frozenset()
    return Header(schema, leaves, Calendar.of(metadata, any(is_int96)), metadata.get(_SPARK_SCHEMA, b""), codecs)


def _in_utc(column: pa.Field, is_int96: Iterator[bool]) -> pa.Field:
    """`is_int96` goes through the leaves in Parquet's order, which is that of this walk."""
    if isinstance(column.type, pa.BaseExtensionType):
        _in_utc(column.with_type(column.type.storage_type), is_int96)
        return column
    if column.type.num_fields:
        return column.with_type(with_members(column.type, lambda member: _in_utc(member, is_int96)))
    return column.with_type(pa.timestamp("us", "UTC")) if next(is_int96) else column


def _counts(parquet: pq.ParquetFile, groups: list[pq.RowGroupMetaData]) -> dict[str, Counts]:
    found: dict[str, Counts] = defaultdict(Counts)
    groups = [group for group in groups if group.num_rows]
    for index, path in enumerate(parquet.reader.column_paths):
        counts, leaf = found[path[0]], parquet.schema.column(index)
        described = str(leaf.logical_type)
        step = next((ns for word, ns in _NANOSECONDS.items() if word in described), 0)
        for group in groups:
            chunk = group.column(index)
            statistics = chunk.statistics
            nulls = statistics.null_count if statistics and statistics.has_null_count else None
            counts.has_nulls |= bool(nulls) or described == "Null"
            counts.may_have_nulls |= nulls is None
            counts.elements_per_row.add(chunk.num_values / group.num_rows)
            if described != "Null" and (len(path) > 1 or nulls != group.num_rows):
                counts.has_values = True
                counts.has_far_times |= leaf.physical_type == "INT96" or bool(step and _is_far(statistics, step))
        counts.has_values |= len(path) > 1 and bool(groups)
    return dict(found)


def _is_far(statistics: pq.Statistics | None, step: int) -> bool:
    return not (statistics and statistics.has_min_max) or max(-statistics.min_raw, statistics.max_raw) * step >= 2**63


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
