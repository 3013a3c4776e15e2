"""Reads through the real Petastorm library. Imports only in the environment of the `petastorm` extra.

The library shards by whole row groups and has no position to resume from. So it is asked for one row group at a time,
and shards, order and batches are made as for the Arrow reader.
"""

import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from petastorm.arrow_reader_worker import ArrowReaderWorker
from petastorm.reader import Reader
from pyarrow.filesystem import FileSystem

from trimtab.dataset.format.layout import ROW_ID, Field
from trimtab.dataset.metadata import METADATA_FILE, declared_fields
from trimtab.dataset.reader import Dataset
from trimtab.dataset.shards import Piece
from trimtab.dataset.stream import data_files
from trimtab.store.location import Location


class _OneFolder(FileSystem):  # type: ignore[misc]
    """A dataset's files, on a disk or in an object store, as the older kind of file system that the library needs."""

    def __init__(self, root: Location, names: list[str]) -> None:
        self._root, self._names = root, names

    def isdir(self, path: str) -> bool:
        return path == self._root.path

    def isfile(self, path: str) -> bool:
        return not self.isdir(path)

    def walk(self, path: str) -> Iterator[tuple[str, list[str], list[str]]]:
        yield path, [], self._names

    def open(self, path: str, mode: str = "rb") -> pa.NativeFile:
        return (self._root / path.rpartition("/")[2]).open_read()


class _OnDemandPool:
    """Takes the place of the library's worker pool, and runs its one worker for the row group that is asked for."""

    workers_count = 1

    def start(self, worker_class: Any, arguments: tuple[Any, ...], ventilator: Any) -> None:
        self._results: list[pa.Table] = []
        self._worker = worker_class(0, self._results.append, arguments)
        self._indexes = {(p.path.rpartition("/")[2], p.row_group): index for index, p in enumerate(arguments[4])}

    def ventilate(self, **item: Any) -> None:
        self._worker.process(**item)

    def read(self, file_name: str, row_group: int) -> pa.Table:
        index = self._indexes[file_name, row_group]
        self.ventilate(piece_index=index, worker_predicate=None, shuffle_row_drop_partition=(0, 1))
        return self._results.pop()


@dataclass(frozen=True)
class PetastormDataset(Dataset):
    """One of our datasets, read by the reader and the worker behind `make_batch_reader`."""

    _pools: dict[tuple[str, ...], _OnDemandPool] = field(default_factory=dict, compare=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, compare=False)

    def __post_init__(self) -> None:
        declared_fields(self.root)  # The library would run a pickle that names Python's built-ins.
        # It uses PyArrow's older dataset API, which warns at every call.
        warnings.filterwarnings("ignore", ".*deprecated as of pyarrow", FutureWarning)

    def read_stored(
        self, piece: Piece, fields: Sequence[Field], files: data_files.OpenFiles | None = None
    ) -> dict[str, pa.Array | pa.ChunkedArray]:
        file, shown = self.layout.files[piece.file], [field for field in fields if field.name != ROW_ID]
        # Petastorm's schema cannot name the row id.
        columns = super().read_stored(piece, self.fields([ROW_ID]), files) if len(shown) < len(fields) else {}
        if shown:
            data_files.check_row_group(self.root, file, piece.row_group)
            with self._lock:
                table = self._pool(tuple(field.column for field in shown)).read(file.path, piece.row_group)
            columns |= {field.name: table[field.column].slice(piece.start, piece.rows) for field in shown}
        return columns

    def _pool(self, names: tuple[str, ...]) -> _OnDemandPool:
        if names not in self._pools:
            pool = _OnDemandPool()
            Reader(
                _OneFolder(self.root, [METADATA_FILE, *(file.path for file in self.layout.files)]),
                self.root.path,
                schema_fields=list(names),
                reader_pool=pool,
                worker_class=ArrowReaderWorker,
                is_batched_reader=True,
            )
            self._pools[names] = pool
        return self._pools[names]
