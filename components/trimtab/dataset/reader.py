"""Opens a dataset and reads it in batches."""

import itertools
import os
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trimtab.dataset import codecs, stream
from trimtab.dataset.layout import Array, Batch, Field, Layout
from trimtab.dataset.metadata import read_layout
from trimtab.dataset.shards import Piece, plan_shards
from trimtab.errors import InputError, suggest
from trimtab.store.location import Location


def open_dataset(uri: str | os.PathLike[str] | Location) -> "Dataset":
    """Opens a dataset that Trimtab wrote, or a plain Parquet file or folder. Only metadata is read."""
    return Dataset(*read_layout(Location.of(uri)))


@dataclass(frozen=True)
class Dataset:
    root: Location
    layout: Layout

    @property
    def num_rows(self) -> int:
        return self.layout.num_rows

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.layout.fields]

    def batches(
        self,
        batch_size: int,
        columns: Sequence[str] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        epoch: int = 0,
        shard: int = 0,
        num_shards: int = 1,
    ) -> Generator[Batch, None, None]:
        """One epoch of one shard, as dicts of NumPy arrays: each of its rows once, the short batch last.

        The order follows from `seed`, `epoch`, `shard` and `num_shards`, and not from the columns or the batch size.
        """
        if batch_size < 1:
            raise InputError(f"batch_size is {batch_size}. Use at least 1.")
        return self.chunks(itertools.repeat(batch_size), columns, shuffle, seed, epoch, shard, num_shards)

    def chunks(
        self,
        sizes: Iterable[int],
        columns: Sequence[str] | None,
        shuffle: bool,
        seed: int,
        epoch: int,
        shard: int,
        num_shards: int,
        start: int = 0,
    ) -> Generator[Batch, None, None]:
        """As `batches`, with a size for each batch, and from row `start` of the epoch's order."""
        if not 0 <= shard < num_shards:
            raise InputError(f"shard is {shard} and num_shards is {num_shards}. Count shards from 0.")
        if min(seed, epoch) < 0:
            raise InputError(f"seed is {seed} and epoch is {epoch}. Neither can be negative.")
        return stream.stream(
            partial(self.read, fields=self.fields(columns)),
            plan_shards(self.layout.files, num_shards)[shard],
            sizes,
            max(1, stream.window_bytes(num_shards) // self._row_bytes()),
            (seed, epoch, shard) if shuffle else None,
            start,
        )

    def to_tf(
        self,
        batch_size: int,
        label: str | None = None,
        columns: Sequence[str] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        shard: int = 0,
        num_shards: int = 1,
    ) -> Any:
        """A `tf.data.Dataset` of `(features, label)` for `model.fit`: of known length, and reshuffled each epoch."""
        from trimtab.dataset.tf_data import to_tf

        batches = partial(self.batches, batch_size, shuffle=shuffle, seed=seed, shard=shard, num_shards=num_shards)
        fields = self.fields(columns)
        batches(columns)  # Refuses bad arguments here, and not later from inside a graph.
        rows = sum(piece.rows for piece in plan_shards(self.layout.files, num_shards)[shard])
        target = self.fields([label])[0] if label else None
        return to_tf(batches, -(-rows // batch_size), fields, target, all_columns=columns is None)

    def fields(self, columns: Sequence[str] | None) -> list[Field]:
        by_name = {field.name: field for field in self.layout.fields}
        names = list(by_name) if columns is None else [columns] if isinstance(columns, str) else columns
        for name in names or [""]:
            if name not in by_name:
                raise InputError(f"{self.root} has no column '{name}'. {suggest(name, by_name)}")
        return [by_name[name] for name in names]

    def read(self, piece: Piece, fields: Sequence[Field]) -> Batch:
        file = self.layout.files[piece.file]
        stored = [field for field in fields if field.name not in file.partition]
        try:
            with (self.root / file.path).open_read() as source:
                table = pq.ParquetFile(source).read_row_group(
                    piece.row_group, [field.column for field in stored], use_threads=False
                )
            if table.num_rows != file.row_groups[piece.row_group]:
                raise ValueError(f"it has {table.num_rows} rows, not {file.row_groups[piece.row_group]}")
            table = table.slice(piece.start, piece.rows)
            return {
                field.name: _constant(file.partition[field.name], field, piece.rows)
                if field.name in file.partition
                else codecs.decode(table[field.column], field)
                for field in fields
            }
        except (pa.ArrowException, ValueError, FileNotFoundError) as error:
            raise InputError(
                f"Cannot read {self.root / file.path}, row group {piece.row_group}: {str(error).rstrip('.')}. "
                "If the file is damaged or gone, write the dataset again."
            ) from None

    def _row_bytes(self) -> int:
        on_disk = sum(file.size_bytes for file in self.layout.files) // max(1, self.num_rows)
        decoded = sum(field.row_bytes for field in self.layout.fields)
        size_is_known = all(field.is_numeric and field.fixed_shape is not None for field in self.layout.fields)
        return max(1, decoded if size_is_known else max(decoded, on_disk))


def _constant(value: Any, field: Field, rows: int) -> Array:
    return np.full(rows, value, field.dtype if field.is_numeric and not field.has_nulls else object)
