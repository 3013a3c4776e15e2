"""Opens a dataset and reads it in batches."""

import dataclasses
import itertools
import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from trimtab.dataset.format import arrow_lists, codecs
from trimtab.dataset.format.layout import SPLITS, Batch, Field, Layout
from trimtab.dataset.format.pages import Pages
from trimtab.dataset.format.ragged import Ragged
from trimtab.dataset.metadata import METADATA_FILE, read_layout
from trimtab.dataset.parquet.footers import ForeignFile, read_row_group
from trimtab.dataset.shards import Order, Piece, plan_shards
from trimtab.dataset.stream import data_files, threads, windows
from trimtab.dataset.stream.cache import RangeCache
from trimtab.errors import InputError, suggest
from trimtab.store.location import Location

_MOST_NAMED = 10
_INFLATION = 10
"""A guess at how much images and compressed arrays of unknown shape grow when decoded."""


def open_dataset(uri: str | os.PathLike[str] | Location) -> "Dataset":
    """Opens a dataset that Trimtab or Petastorm wrote, a Parquet file or folder, or a Delta or Iceberg table.

    It reads metadata, and of lists of numbers one row group. A table stays at the version that was current then.
    """
    return Dataset(*read_layout(Location.of(uri)))


@dataclass(frozen=True)
class Dataset:
    root: Location
    layout: Layout
    _cache: RangeCache = dataclasses.field(default_factory=RangeCache, compare=False, repr=False)
    _ahead: windows.Ahead = dataclasses.field(default_factory=windows.Ahead, compare=False, repr=False)

    @property
    def num_rows(self) -> int:
        return self.layout.num_rows

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.layout.fields]

    @property
    def images(self) -> list[str]:
        """The columns that Petastorm's image codec holds."""
        return [field.name for field in self.layout.fields if field.image_format]

    def with_compressed(self, images: Sequence[str]) -> "Dataset":
        """The same dataset, with those image columns as the bytes of their files and not as pixels."""
        chosen = {field.name for field in self.fields(images) if field.codec == "image"} if images else set()
        fields = tuple(
            replace(field, dtype="bytes", shape=(), codec="plain") if field.name in chosen else field
            for field in self.layout.fields
        )
        return replace(self, layout=replace(self.layout, fields=fields))

    def batches(
        self,
        batch_size: int,
        columns: Sequence[str] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        epoch: int = 0,
        shard: int = 0,
        num_shards: int = 1,
        *,
        next_epoch: int | None = None,
    ) -> Generator[Batch, None, None]:
        """One epoch of one shard, as dicts of NumPy arrays: each of its rows once, the short batch last.

        The order follows from `seed`, `epoch`, `shard` and `num_shards`, and not from the columns or the batch size.
        Name the epoch that you will ask for next, and its first rows are read while this one's last are used.
        """
        if batch_size < 1:
            raise InputError(f"batch_size is {batch_size}. Use at least 1.")
        order = Order(shuffle, seed, epoch, shard, num_shards)
        chunks = self.chunks(itertools.repeat(batch_size), columns, order, next_epoch=next_epoch)
        return _as_arrays(chunks) if any(field.is_ragged for field in self.fields(columns)) else chunks

    def chunks(
        self,
        sizes: Iterable[int],
        columns: Sequence[str] | None,
        order: Order,
        start: int = 0,
        *,
        next_epoch: int | None = None,
    ) -> Generator[Batch, None, None]:
        """As `batches`, with a size for each batch, and from row `start` of the epoch's order.

        A column that was written as a `Ragged` comes as one.
        """
        shuffle, seed, epoch, shard, num_shards = order
        if not 0 <= shard < num_shards:
            raise InputError(f"shard is {shard} and num_shards is {num_shards}. Count shards from 0.")
        if min(seed, epoch) < 0:
            raise InputError(f"seed is {seed} and epoch is {epoch}. Neither can be negative.")
        if start < 0:
            raise InputError(f"start is {start}. Count rows from 0.")
        if next_epoch is not None and next_epoch < 0:
            raise InputError(f"next_epoch is {next_epoch}. Count epochs from 0.")
        fields = tuple(self.fields(columns))
        cache = None if self.root.is_local else self._cache.ready()
        files = data_files.OpenFiles(
            self.root, cache, [f for f in fields if f.codec == "ndarray" and windows.is_wide(f)]
        )
        # `_ahead` will hold this function. So it reads through a copy with another `_ahead`: a reference circle would
        # keep a window of rows in memory until the garbage collector ran.
        read = partial(replace(self, _ahead=windows.Ahead()).read, fields=fields, files=files)
        source = windows.Source(fields, self.root.is_local, read)
        pieces = plan_shards(self.layout.files, num_shards)[shard]
        window_rows = max(1, windows.window_bytes(num_shards) // self._row_bytes())

        def planned(epoch: int) -> list[windows.Window]:
            return windows.plan(pieces, window_rows, (seed, epoch, shard) if shuffle else None)

        following = [] if next_epoch is None else planned(next_epoch)
        return windows.stream(source, planned(epoch), sizes, start, self._ahead.of(shard), following)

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
        from trimtab.dataset.stream.tf_data import to_tf

        batches = partial(self.batches, batch_size, shuffle=shuffle, seed=seed, shard=shard, num_shards=num_shards)
        fields = self.fields(columns)
        batches(columns)  # Refuses bad arguments here, and not later from inside a graph.
        rows = sum(piece.rows for piece in plan_shards(self.layout.files, num_shards)[shard])
        target = self.fields([label])[0] if label is not None else None
        return to_tf(batches, -(-rows // batch_size), fields, target, all_columns=columns is None)

    def fields(self, columns: Sequence[str] | None) -> list[Field]:
        by_name = {field.name: field for field in self.layout.fields}
        names = list(by_name) if columns is None else [columns] if isinstance(columns, str) else columns
        if not names:
            raise InputError(f"columns is empty. {suggest('', by_name)}")
        for name in names:
            if name not in by_name:
                raise InputError(f"{self.root} has no column '{name}'. {suggest(name, by_name)}")
        return [by_name[name] for name in names]

    def row_groups(self) -> list[Piece]:
        """The row groups that have rows, in stored order."""
        return plan_shards(self.layout.files, 1)[0]

    def read(self, piece: Piece, fields: Sequence[Field], files: data_files.OpenFiles | None = None) -> Batch:
        """Raises `InputError`, naming the file, if the bytes that it needs are not those that were written."""
        file = self.layout.files[piece.file]
        with data_files.naming_damage(self.root / file.path, piece.row_group):
            stored = self.read_stored(piece, fields, files)
            is_ours = bool(file.checksums)
            return {
                f.name: v if isinstance(v := stored[f.name], Pages) else codecs.decode(v, f, is_ours) for f in fields
            }

    def read_each(self, pieces: Sequence[Piece], fields: Sequence[Field]) -> Generator[Batch, None, None]:
        """`read` for each piece in turn. The next ones are read meanwhile, as many as a window holds."""
        largest = max((piece.rows for piece in pieces), default=1) * self._row_bytes()
        depth = min(1 if self.root.is_local else threads.REQUESTS, windows.window_bytes(1) // largest)
        return threads.mapped(partial(self.read, fields=fields, files=data_files.OpenFiles(self.root)), pieces, depth)

    def arrow_schema(self, columns: Sequence[str] | None = None) -> pa.Schema:
        """The schema of what `read_table` returns."""
        return pa.schema({field.name: self.arrow_type(field) for field in self.fields(columns)})

    def arrow_type(self, field: Field) -> pa.DataType:
        try:
            return arrow_lists.arrow_type(field, self._stored_type(field))
        except ValueError as error:
            raise InputError(f"{self.root}: Column '{field.name}' {error}.") from None

    def read_table(self, piece: Piece, columns: Sequence[str] | None = None) -> pa.Table:
        """As `read`, but in Arrow's types, with an array as nested lists."""
        fields, schema, decoded = self.fields(columns), self.arrow_schema(columns), []
        with data_files.naming_damage(self.root / self.layout.files[piece.file].path, piece.row_group):
            stored = self.read_stored(piece, fields)
            for field in fields:
                with codecs.naming_column(field.name):
                    decoded.append(arrow_lists.to_arrow(stored[field.name], field, schema.field(field.name).type))
        return pa.table(decoded, schema=schema)

    def read_stored(
        self, piece: Piece, fields: Sequence[Field], files: data_files.OpenFiles | None = None
    ) -> dict[str, pa.Array | pa.ChunkedArray]:
        """The columns still in their codecs."""
        file = self.layout.files[piece.file]
        files = files or data_files.OpenFiles(self.root)
        if isinstance(file, ForeignFile):
            columns = [self.layout.schema.field(field.column) for field in fields]
            (stored,) = read_row_group(files, file, piece.row_group, columns)
        else:
            stored = files.read_row_group(file, piece.row_group, [field.column for field in fields])
        if piece.rows != file.row_groups[piece.row_group]:
            stored = {name: column.slice(piece.start, piece.rows) for name, column in stored.items()}
        return {field.name: stored[field.column] for field in fields}

    def verify(self) -> None:
        """Reads every file, and raises `InputError` naming those that are missing, cut short or changed.

        A file without checksums is decoded whole, which finds most damage but not a changed value.
        """

        def problem_of(index: int) -> tuple[str, str] | None:
            file, files = self.layout.files[index], data_files.OpenFiles(self.root)
            try:
                data_files.check_file(self.root, file)
                for row_group, rows in enumerate(() if file.checksums else file.row_groups):
                    if rows:
                        self.read(Piece(index, row_group, 0, rows), self.layout.fields, files)
            except InputError as error:
                return file.path, str(error)
            return None

        # Another writer's row groups may be too large to hold several.
        depth = threads.REQUESTS // 2 if all(file.checksums for file in self.layout.files) else 0
        problems = list(filter(None, threads.mapped(problem_of, range(len(self.layout.files)), depth)))
        if problems:
            others = [path for path, _ in problems[1:]]
            more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
            also = f" Also unreadable: {', '.join(others[:_MOST_NAMED])}{more}." if others else ""
            raise InputError(problems[0][1] + also)

    def _stored_type(self, field: Field) -> pa.DataType:
        return self.layout.schema.field(field.column).type

    def _row_bytes(self) -> int:
        on_disk = sum(file.size_bytes for file in self.layout.files) // max(1, self.num_rows)
        decoded = sum(field.row_bytes for field in self.layout.fields)
        size_is_known = all(field.is_numeric and field.fixed_shape is not None for field in self.layout.fields)
        if any(field.codec == "ndarray" and None in field.shape for field in self.layout.fields):
            # Such arrays, padding and ones above all, may be far smaller on disk.
            on_disk = max(on_disk, sum(file.blob_bytes for file in self.layout.files) // max(1, self.num_rows))
        inflated = [f for f in self.layout.fields if f.codec in ("image", "compressed_ndarray") and None in f.shape]
        return max(1, decoded if size_is_known else max(decoded, on_disk * (_INFLATION if inflated else 1)))


def _as_arrays(chunks: Generator[Batch, None, None]) -> Generator[Batch, None, None]:
    with closing(chunks):
        for chunk in chunks:
            yield {name: values.rows() if isinstance(values, Ragged) else values for name, values in chunk.items()}


def describe_location(uri: str, verify: bool = False) -> dict[str, Any]:
    """A run's `dataset.uri` gives `splits`, with a description of each. `verify` also reads and checks every file."""
    location = Location.of(uri)
    if location.info().is_file or not all((location / name / METADATA_FILE).exists() for name in SPLITS):
        return _describe(location, verify)
    splits = {name: _describe(location / name, verify) for name in SPLITS}
    return {"uri": location.uri, "rows": sum(split["rows"] for split in splits.values()), "splits": splits}


def _describe(location: Location, verify: bool) -> dict[str, Any]:
    data = open_dataset(location)
    layout = data.layout
    if verify:
        data.verify()
    return {
        "uri": location.uri,
        "format": layout.format,
        **({} if layout.version is None else {"version": layout.version}),
        "rows": layout.num_rows,
        "files": len(layout.files),
        "row_groups": sum(len(file.row_groups) for file in layout.files),
        "bytes": sum(file.size_bytes for file in layout.files),
        "has_checksums": all(file.checksums for file in layout.files),
        "columns": [
            {"name": f.name, "dtype": f.dtype, "shape": list(f.shape), "codec": f.codec, "has_nulls": f.has_nulls}
            for f in layout.fields
        ],
    }
