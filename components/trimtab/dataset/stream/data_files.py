"""Reads a dataset's Parquet files, with every check that their writer made possible."""

import inspect
import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trimtab.dataset.format import pages
from trimtab.dataset.format.checksums import DamageError
from trimtab.dataset.format.layout import DataFile, Field
from trimtab.dataset.stream import threads
from trimtab.dataset.stream.cache import RangeCache
from trimtab.dataset.stream.file_bytes import FetchedSource, FileBytes
from trimtab.errors import InputError
from trimtab.store.location import Location

_FOOTER_END_BYTES = 8
_CHECKED_AT_ONCE_BYTES = 8 << 20
_MOST_FILES, _MOST_FOOTER_BYTES = 256, 2 << 20
"""That a pass holds on to. A parsed footer takes about ten times its bytes."""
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
        advice = "If the file is damaged or gone, restore it or write the dataset again; for a run, use a new run id"
        if isinstance(error, pa.ArrowNotImplementedError) or "encrypted" in reason or "not recognized" in reason:
            advice = "PyArrow does not read Parquet of this kind. Write it again with the writer's default settings"
        raise InputError(f"Cannot read {place}: {reason}. {advice}.") from None


class OpenFiles:
    """Reads row groups for one pass over a dataset, from any thread. It fetches a file's footer once."""

    def __init__(self, root: Location, cache: RangeCache | None = None, paged: Sequence[Field] = ()) -> None:
        """The columns in `paged` are arrays of one shape, which come as `Pages` where that is possible."""
        self.root, self._cache, self._paged = root, cache, paged
        self._files: dict[str, _OpenFile] = {}
        self._lock = threading.Lock()

    def read_row_group(self, file: DataFile, row_group: int, columns: list[str]) -> dict[str, Any]:
        opened, rows, found = self._opened(file), file.row_groups[row_group], {}
        with opened.parquet(row_group, columns) as (parquet, source):
            group = parquet.metadata.row_group(row_group)
            for field in self._paged if file.checksums and group.num_rows == rows else ():
                if field.column in columns and field.column in opened.names:
                    chunk = group.column(opened.names.index(field.column))
                    source.seek(_start_of(chunk))
                    stored = source.read_buffer(chunk.total_compressed_size)
                    if decoded := pages.decode(stored, chunk.compression, field, rows):
                        found[field.column] = decoded
            table = parquet.read_row_group(row_group, [c for c in columns if c not in found], use_threads=False)
        if table.num_rows != rows:
            raise DamageError(f"it has {table.num_rows} rows, not {rows}")
        found.update(zip(table.column_names, table.columns, strict=True))
        if absent := set(columns) - set(found):
            raise DamageError(f"it has no column '{min(absent)}'")
        return found

    @contextmanager
    def parquet(self, file: DataFile, row_group: int, columns: list[str]) -> Iterator[pq.ParquetFile]:
        """Yields a reader that is ready for those columns of the row group."""
        with self._opened(file).parquet(row_group, columns) as (parquet, _):
            yield parquet

    def _opened(self, file: DataFile) -> "_OpenFile":
        with self._lock:
            if file.path not in self._files:
                held = self._files
                while len(held) >= _MOST_FILES or sum(f.footer_bytes for f in held.values()) > _MOST_FOOTER_BYTES:
                    del held[next(iter(held))]
                held[file.path] = _OpenFile(self.root, file, self._cache)
            return self._files[file.path]


class _OpenFile:
    def __init__(self, root: Location, file: DataFile, cache: RangeCache | None = None) -> None:
        self._file, self._bytes = file, FileBytes(root, file, cache)
        self._is_native = root.is_local and not file.checksums
        self._footer: pq.FileMetaData | None = None
        self.names: list[str] = []
        """For each of Parquet's leaf columns, the column that it is part of."""
        self._lock = threading.Lock()
        self.footer_bytes = 0

    @contextmanager
    def parquet(self, row_group: int, columns: list[str] | None) -> Iterator[tuple[pq.ParquetFile, Any]]:
        """With those columns of the row group fetched and checked. None stands for all."""
        with self._bytes.open() if self._is_native else FetchedSource(self._bytes) as source:
            footer = self._footer or self._read_footer(source)
            if footer.num_row_groups != len(self._file.row_groups):
                raise DamageError(f"it has {footer.num_row_groups} row groups, not {len(self._file.row_groups)}")
            # In nanoseconds, Arrow's default, an INT96 time outside the years 1678 to 2261 would wrap around.
            options = {"pre_buffer": False, "coerce_int96_timestamp_unit": "us", **_PAGE_CHECKS}
            parquet = pq.ParquetFile(source, metadata=footer, **options)
            if not self._is_native:
                self.names = self.names or [path[0] for path in parquet.reader.column_paths]
                wanted = set(self.names if columns is None else columns)
                source.fetch(_ranges(footer.row_group(row_group), [name in wanted for name in self.names]))
            yield parquet, source

    def _read_footer(self, source: Any) -> pq.FileMetaData:
        with threads.waiting(), self._lock:
            if self._footer is None:
                self._footer = _checked_footer(source, self._file) if self._file.checksums else pq.read_metadata(source)
                self.footer_bytes = self._footer.serialized_size
            return self._footer


def check_file(root: Location, file: DataFile) -> None:
    """Checks a file's size, and its checksums or else its footer. It never reads from a cache."""
    with naming_damage(root / file.path):
        content, start = FileBytes(root, file), 0
        if not file.checksums:
            with content.open() as source:
                pq.read_metadata(source)
        while file.checksums and start < file.size_bytes:
            start += content.read(*content.around(start, start + _CHECKED_AT_ONCE_BYTES)).size


def check_row_group(root: Location, file: DataFile, row_group: int) -> None:
    """The footer and the row group's bytes, for another reader that is about to use them."""
    with _OpenFile(root, file).parquet(row_group, None) if file.checksums else FileBytes(root, file).open():
        pass


def _ranges(group: pq.RowGroupMetaData, wanted: list[bool]) -> Iterator[tuple[int, int]]:
    """Of each run of wanted columns, whose chunks lie one after the other."""
    for is_wanted, run in itertools.groupby(range(len(wanted)), wanted.__getitem__):
        if is_wanted:
            indexes = list(run)
            last = group.column(indexes[-1])
            yield _start_of(group.column(indexes[0])), _start_of(last) + last.total_compressed_size


def _start_of(chunk: pq.ColumnChunkMetaData) -> int:
    return int((chunk.has_dictionary_page and chunk.dictionary_page_offset) or chunk.data_page_offset)


def _checked_footer(source: FetchedSource, file: DataFile) -> pq.FileMetaData:
    """Left to itself, Arrow reads the last 64 KiB, and the block before the footer would be read and summed too."""
    source.seek(max(0, file.size_bytes - _FOOTER_END_BYTES))
    length = min(file.size_bytes, int.from_bytes(source.read(4), "little") + _FOOTER_END_BYTES)
    source.seek(file.size_bytes - length)
    return pq.read_metadata(pa.BufferReader(source.read_buffer(length)))


def _is_passing(error: Exception) -> bool:
    """Arrow reports a bad page as a bare `OSError`, and a failed request to an object store likewise."""
    from_store = ("AWS Error", "google::cloud", "HDFS", "Azure")
    return isinstance(error, OSError) and (error.errno is not None or any(word in str(error) for word in from_store))
