"""Opens one Parquet file of a dataset, with every check that its writer made possible."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trimtab.dataset.checksums import CheckedSource, DamageError
from trimtab.dataset.layout import DataFile
from trimtab.errors import InputError
from trimtab.store.location import Location

_FOOTER_END_BYTES = 8
_PAGE_CHECKS = {"page_checksum_verification": True}  # Spark writes these sums. PyArrow 14 cannot check them.
if _PAGE_CHECKS.keys() - inspect.signature(pq.ParquetFile).parameters.keys():
    _PAGE_CHECKS = {}


@contextmanager
def naming_damage(location: Location, row_group: int | None = None) -> Iterator[None]:
    """An `OSError` from the system or the network passes, since a retry may help."""
    try:
        yield
    except (pa.ArrowException, ValueError, OSError) as error:
        is_missing = isinstance(error, FileNotFoundError)
        if isinstance(error, MemoryError) or (not is_missing and _is_passing(error)):
            raise
        place = location if row_group is None else f"{location}, row group {row_group}"
        reason = "the file is missing" if is_missing else str(error).strip().rstrip(".")
        raise InputError(
            f"Cannot read {place}: {reason}. If the file is damaged or gone, restore it or write the dataset again; "
            "for a run, use a new run id."
        ) from None


@contextmanager
def open_parquet(root: Location, file: DataFile) -> Iterator[pq.ParquetFile]:
    with _open(root, file) as source:
        # Left to itself, Arrow reads the last 64 KiB, and the block before the footer would be read and summed too.
        footer = _footer(source, file.size_bytes) if file.checksums else None
        yield pq.ParquetFile(source, metadata=footer, pre_buffer=False, **_PAGE_CHECKS)


def read_row_group(parquet: pq.ParquetFile, file: DataFile, row_group: int, columns: list[str]) -> pa.Table:
    footer = parquet.metadata
    if footer.num_row_groups != len(file.row_groups):
        raise DamageError(f"it has {footer.num_row_groups} row groups, not {len(file.row_groups)}")
    table = parquet.read_row_group(row_group, columns, use_threads=False)
    if table.num_rows != file.row_groups[row_group]:
        raise DamageError(f"it has {table.num_rows} rows, not {file.row_groups[row_group]}")
    if absent := set(columns) - set(table.column_names):
        raise DamageError(f"it has no column '{min(absent)}'")
    return table


def check_file(root: Location, file: DataFile) -> None:
    """Its size and its checksums; without those, its size and its footer."""
    with naming_damage(root / file.path), _open(root, file) as source:
        if file.checksums:
            source.check_all()
        else:
            pq.read_metadata(source)


def check_row_group(root: Location, file: DataFile, row_group: int) -> None:
    """The footer and the row group's bytes, for another reader that is about to use them."""
    with _open(root, file) as source:
        if file.checksums:
            group = _footer(source, file.size_bytes).row_group(row_group)
            for chunk in map(group.column, range(group.num_columns)):
                source.seek(chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset)
                source.read_buffer(chunk.total_compressed_size)


@contextmanager
def _open(root: Location, file: DataFile) -> Iterator[Any]:
    with (root / file.path).open_read() as source:
        if source.size() != file.size_bytes:
            raise DamageError(f"it has {source.size():,} bytes, and had {file.size_bytes:,}")
        yield CheckedSource(source, file.checksums) if file.checksums else source


def _footer(source: CheckedSource, size: int) -> pq.FileMetaData:
    source.seek(max(0, size - _FOOTER_END_BYTES))
    length = min(size, int.from_bytes(source.read(4), "little") + _FOOTER_END_BYTES)
    source.seek(size - length)
    return pq.read_metadata(pa.BufferReader(source.read_buffer(length)))


def _is_passing(error: Exception) -> bool:
    """Arrow reports a bad page as a bare `OSError`, and a failed request to an object store likewise."""
    from_store = ("AWS Error", "google::cloud", "HDFS", "Azure")
    return isinstance(error, OSError) and (error.errno is not None or any(word in str(error) for word in from_store))
