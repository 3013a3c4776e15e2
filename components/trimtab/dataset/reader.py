"""Opens a dataset and reads it in batches."""

import dataclasses
import hashlib
import os
import zlib
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from trimtab.dataset.filters.conditions import parse_filters
from trimtab.dataset.filters.row_groups import FilteredFile, filtered, unfiltered
from trimtab.dataset.format import arrow_lists, codecs
from trimtab.dataset.format.layout import SPLITS, Batch, Field, Layout
from trimtab.dataset.format.pages import Pages
from trimtab.dataset.loaders.arguments import checked_order, whole_number
from trimtab.dataset.loaders.loadable import Loadable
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


def open_dataset(uri: str | os.PathLike[str] | Location, filters: Sequence[Any] | None = None) -> "Dataset":
    """Opens a dataset that Trimtab or Petastorm wrote, a Parquet file or folder, or a Delta or Iceberg table.

    It reads metadata, and of lists of numbers one row group. A table stays at the version that was current then.

    `filters` are conditions such as `("day", ">=", "2026-03-01")`, or lists of them of which a row must meet one. The
    dataset then has only the matching rows. To count them, it reads the filters' columns where metadata does not tell.
    """
    wanted = parse_filters(filters)
    data = Dataset(*read_layout(Location.of(uri), wanted))
    if wanted is None:
        return data
    return replace(data, layout=filtered(data.root, data.layout, wanted, data.fields(wanted.columns), data.read_stored))


@dataclass(frozen=True)
class Dataset(Loadable):
    """What `open_dataset` and `write_dataset` return. It holds metadata, and reads rows when they are asked for."""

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

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(self._row_bytes()).encode())
        for file in self.layout.files:
            digest.update(repr((file.path, file.row_groups, file.size_bytes, file.checksums)).encode())
            for layer in (file, unfiltered(file)):
                kept = layer.kept if isinstance(layer, FilteredFile | ForeignFile) else {}
                for row_group, bits in kept.items():
                    digest.update(b"%d %b" % (row_group, zlib.decompress(bits)))
        return digest.hexdigest()[:32]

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

    def chunks(
        self,
        sizes: Iterable[int],
        columns: Sequence[str] | None,
        order: Order,
        start: int = 0,
        *,
        stop: int | None = None,
        next_epoch: int | None = None,
    ) -> Generator[Batch, None, None]:
        shuffle, seed, epoch, shard, num_shards = checked_order(*order)
        whole_number("start", start, 0)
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
        return windows.stream(source, planned(epoch), sizes, start, stop, self._ahead.of(shard), following)

    def fields(self, columns: Sequence[str] | None) -> list[Field]:
        by_name = {field.name: field for field in self.layout.fields}
        names = list(by_name) if columns is None else [columns] if isinstance(columns, str) else columns
        if not isinstance(names, Iterable) or not all(isinstance(name, str) for name in names):
            raise InputError(f"columns is {repr(columns)[:200]}. Pass a list of names.")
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
        """One of `row_groups()` in Arrow's types, with an array as nested lists."""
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
        files, whole = files or data_files.OpenFiles(self.root), unfiltered(file)
        if isinstance(whole, ForeignFile):
            columns = [self.layout.schema.field(field.column) for field in fields]
            (stored,) = read_row_group(files, whole, piece.row_group, columns)
        else:
            stored = files.read_row_group(whole, piece.row_group, [field.column for field in fields])
        if isinstance(file, FilteredFile):
            stored = file.matching(piece.row_group, stored)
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
        files = list(map(unfiltered, self.layout.files))
        rows = max(1, sum(sum(file.row_groups) for file in files))
        on_disk = sum(file.size_bytes for file in files) // rows
        decoded = sum(field.row_bytes for field in self.layout.fields)
        size_is_known = all(field.is_numeric and field.fixed_shape is not None for field in self.layout.fields)
        if any(field.codec == "ndarray" and None in field.shape for field in self.layout.fields):
            # Such arrays, padding and ones above all, may be far smaller on disk.
            on_disk = max(on_disk, sum(file.blob_bytes for file in files) // rows)
        inflated = [f for f in self.layout.fields if f.codec in ("image", "compressed_ndarray") and None in f.shape]
        return max(1, decoded if size_is_known else max(decoded, on_disk * (_INFLATION if inflated else 1)))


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
