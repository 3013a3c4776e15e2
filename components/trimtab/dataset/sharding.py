"""Shards an existing dataset: as a plan over its files, or as a Petastorm dataset a shard."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from trimtab.dataset import arrow_lists, codecs, encoding
from trimtab.dataset.data_files import naming_damage
from trimtab.dataset.layout import Field
from trimtab.dataset.reader import Dataset, open_dataset
from trimtab.dataset.shards import Piece, plan_shards
from trimtab.dataset.writer import (
    FileWriter,
    WrittenFile,
    check_storable,
    finish_dataset,
    rows_per_group,
    start_dataset,
)
from trimtab.errors import InputError
from trimtab.serving.columns import ColumnError, plain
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
        start_dataset(folder / name)
    for name, pieces in zip(names, shards, strict=True):
        writer: FileWriter | None = None
        written: list[WrittenFile] = []
        file_bytes = 0
        for piece in pieces:
            columns = _encoded(data, piece)
            size = sum(column.nbytes for column in columns)
            file_name = f"part-{len(written):05d}.parquet"
            writer = writer or FileWriter(folder / name, file_name, rows_per_group(size / piece.rows))
            writer.write_encoded(fields, columns)
            file_bytes += size
            if file_bytes >= FILE_BYTES or piece is pieces[-1]:
                written.append(writer.close())
                writer, file_bytes = None, 0
        finish_dataset(folder / name, written)
    return names


def _is_copied(field: Field) -> bool:
    return field.codec not in ("plain", "list") and bool(field.shape)


def _written_field(data: Dataset, field: Field) -> Field:
    if _is_copied(field):
        return field
    check_storable(field.name, data.arrow_type(field))
    return replace(field, codec="ndarray" if field.shape else "plain")


def _encoded(data: Dataset, piece: Piece) -> list[pa.Array]:
    file, columns = data.root / data.layout.files[piece.file].path, []
    with naming_damage(file, piece.row_group):
        stored = data.read_stored(piece, data.layout.fields)
    try:
        for field in data.layout.fields:
            with codecs.naming_column(field.name):
                columns.append(_encoded_column(stored[field.name], field, data))
    except ColumnError as error:
        raise InputError(f"{file}, row group {piece.row_group}: {error}") from None
    return columns


def _encoded_column(stored: pa.Array | pa.ChunkedArray, field: Field, data: Dataset) -> pa.Array:
    if _is_copied(field):
        return plain(stored).cast(pa.binary())
    column = arrow_lists.to_arrow(stored, field, data.arrow_type(field))
    if not field.shape:
        return column
    blobs, shapes = encoding.encode_lists(column, field.name)
    if field.fixed_shape and shapes != {field.shape}:
        raise ValueError(f"starts with lists of shape {list(field.shape)}, but has others")
    return blobs
