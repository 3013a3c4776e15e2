"""Shards an existing dataset: as a plan over its files, or as a Petastorm dataset a shard."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from trimtab.dataset import writer
from trimtab.dataset.format import arrow_lists, codecs
from trimtab.dataset.format.arrow_lists import encode_lists
from trimtab.dataset.format.layout import Field
from trimtab.dataset.reader import Dataset, open_dataset
from trimtab.dataset.shards import Piece, plan_shards
from trimtab.dataset.stream.data_files import naming_damage
from trimtab.dataset.writer import FileWriter, WrittenFile
from trimtab.errors import InputError
from trimtab.serving import ColumnError
from trimtab.serving.columns import plain
from trimtab.store.location import Location

FILE_BYTES = 64 << 20

Place = str | os.PathLike[str] | Location


def shard_dataset(uri: Place, num_shards: int, output: Place | None = None) -> dict[str, Any]:
    """The rows of each shard that `batches(shard=, num_shards=)` streams. Needs no Spark, and changes nothing at `uri`.

    With `output`, an empty or new folder, each shard is also written there as a Petastorm dataset.
    """
    data = open_dataset(uri)
    if not 1 <= num_shards <= data.num_rows:
        raise InputError(
            f"{Location.of(uri)} has {data.num_rows:,} rows, which cannot make {num_shards:,} shards. "
            "Use at least 1 shard, and no more shards than rows."
        )
    shards, datasets = plan_shards(data.layout.files, num_shards), []
    if output is not None:
        folder, source = Location.of(output), Location.of(uri)
        if f"{folder.uri}/".startswith(f"{source.uri}/"):
            raise InputError(f"{folder} is inside the dataset, whose readers would take the shards for more rows.")
        if folder.info().is_file or folder.children():
            raise InputError(
                f"{folder} is not empty, and Trimtab never overwrites. Remove it, or choose another place."
            )
        datasets = [(folder / name).uri for name in write_shards(data, shards, folder)]
    rows = [sum(piece.rows for piece in shard) for shard in shards]
    return {**stored_plan(data, shards), "uri": data.root.uri, "shard_rows": rows, "datasets": datasets}


def stored_plan(data: Dataset, shards: Sequence[Sequence[Piece]]) -> dict[str, Any]:
    plan = [[{**piece._asdict(), "file": data.layout.files[piece.file].path} for piece in shard] for shard in shards]
    return {"format": 1, "shards": plan}


def write_shards(data: Dataset, shards: Sequence[Sequence[Piece]], folder: Location) -> list[str]:
    """Returns the datasets' names in `folder`. All have one schema, and encoded values are copied as they are."""
    try:
        fields = [_written_field(data, field) for field in data.layout.fields]
    except ColumnError as error:
        raise InputError(f"{data.root}: {error}") from None
    names = [f"shard-{index:05d}" for index in range(len(shards))]
    for name in names:  # First, so that a set of shards that was cut short does not look whole.
        writer.start_dataset(folder / name)
    files: dict[str, list[WrittenFile]] = {name: [] for name in names}
    for name, pieces in zip(names, shards, strict=True):
        file_writer: FileWriter | None = None
        written, file_bytes = files[name], 0
        for piece in pieces:
            columns, fields = _encoded(data, piece, fields)
            size = sum(column.nbytes for column in columns)
            file_name = f"part-{len(written):05d}.parquet"
            file_writer = file_writer or FileWriter(folder / name, file_name, writer.rows_per_group(size / piece.rows))
            file_writer.write_encoded(fields, columns)
            file_bytes += size
            if file_bytes >= FILE_BYTES or piece is pieces[-1]:
                written.append(file_writer.close())
                file_writer, file_bytes = None, 0
    for name, written in files.items():
        # Only now is it known which lists have one shape throughout.
        pairs = zip(fields, written[0].fields, strict=True)
        declared = tuple(replace(field, stored_name=own.stored_name) for field, own in pairs)
        writer.finish_dataset(folder / name, [replace(written[0], fields=declared), *written[1:]])
    return names


def _is_copied(field: Field) -> bool:
    return field.codec not in ("plain", "list") and bool(field.shape)


def _written_type(data: Dataset, field: Field) -> pa.DataType:
    """Petastorm has no type for a column of nulls alone."""
    kind = data.arrow_type(field)
    return pa.string() if pa.types.is_null(kind) else kind


def _written_field(data: Dataset, field: Field) -> Field:
    if _is_copied(field):
        return field
    storable = writer.check_storable(field.name, _written_type(data, field))
    dtype = storable.dtype if field.dtype == "object" else field.dtype
    return replace(field, dtype=dtype, codec="ndarray" if field.shape else "plain")


def _encoded(data: Dataset, piece: Piece, written: Sequence[Field]) -> tuple[list[pa.Array], list[Field]]:
    """Also returns the `written` fields, opened to any nulls and shapes that the footers did not show."""
    file, columns, fields = data.root / data.layout.files[piece.file].path, [], []
    with naming_damage(file, piece.row_group):
        stored = data.read_stored(piece, data.layout.fields)
    try:
        for field, before in zip(data.layout.fields, written, strict=True):
            with codecs.naming_column(field.name):
                column, shapes = _encoded_column(stored[field.name], field, data)
            shape = before.shape if shapes <= {before.shape} else (None,) * len(before.shape)
            columns.append(column)
            fields.append(replace(before, shape=shape, has_nulls=before.has_nulls or column.null_count > 0))
    except ColumnError as error:
        raise InputError(f"{file}, row group {piece.row_group}: {error}") from None
    return columns, fields


def _encoded_column(stored: Any, field: Field, data: Dataset) -> tuple[pa.Array, set[tuple[int, ...]]]:
    """Also returns the shapes of the lists that it encoded."""
    if _is_copied(field):
        return plain(stored).cast(pa.binary()), set()
    column = arrow_lists.to_arrow(stored, field, _written_type(data, field))
    return encode_lists(column, field.name) if field.shape else (column, set())
