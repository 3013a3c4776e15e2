"""Finds the rows of a file that match: by its partition values, else by its footer, and only else by reading.

Where the footer cannot tell, the filters' columns are read when the dataset is opened, to count the rows.
"""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trimtab.dataset.filters.conditions import Bounds, Filters
from trimtab.dataset.format import arrow_lists
from trimtab.dataset.format.layout import DataFile, Field, Layout
from trimtab.dataset.format.pages import Pages
from trimtab.dataset.parquet.footers import ForeignFile
from trimtab.dataset.shards import Piece
from trimtab.dataset.stream import threads
from trimtab.dataset.stream.data_files import OpenFiles, naming_damage
from trimtab.errors import InputError
from trimtab.store.location import Location

_ANY_DECIMAL = pa.decimal256(76, 38)

ReadStored = Callable[[Piece, list[Field], OpenFiles], Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class FilteredFile(DataFile):
    """Its `row_groups` count only the rows that match."""

    whole: DataFile = field(repr=False)
    kept: Mapping[int, bytes] = field(hash=False, repr=False)
    """For each row group of which only some rows match, a compressed bit a row that is 1 for those."""

    def matching(self, row_group: int, columns: dict[str, Any]) -> dict[str, Any]:
        """Takes the stored columns of a row group of `whole`."""
        if row_group not in self.kept:
            return columns
        bits = np.frombuffer(zlib.decompress(self.kept[row_group]), np.uint8)
        is_kept = np.unpackbits(bits, count=self.whole.row_groups[row_group]).view(bool)
        return {
            name: Pages([np.concatenate(v.arrays)[is_kept]]) if isinstance(v, Pages) else v.filter(pa.array(is_kept))
            for name, v in columns.items()
        }


def unfiltered(file: DataFile) -> DataFile:
    return file.whole if isinstance(file, FilteredFile) else file


def filtered(root: Location, layout: Layout, filters: Filters, fields: list[Field], read: ReadStored) -> Layout:
    """Returns the layout of the matching rows, without the files that have none. `fields` are the filters' columns."""
    kinds = {field.name: _compared_as(field, layout) for field in fields}
    filters.matches({name: pa.array([], kind) for name, kind in kinds.items()})  # Refuses values of another sort.

    def narrowed(index: int) -> FilteredFile:
        file, files = layout.files[index], OpenFiles(root)
        constants = _constants(file, kinds)
        verdicts = [filters.decide(constants)] * len(file.row_groups)
        if None in verdicts and any(file.row_groups):
            with naming_damage(root / file.path), files.parquet(file, 0, []) as parquet:
                bounds = _bounds(parquet, file, [f for f in fields if f.name not in constants], kinds)
            verdicts = [filters.decide(constants | group) for group in bounds]
        counts, kept = [], {}
        for group, (rows, verdict) in enumerate(zip(file.row_groups, verdicts, strict=True)):
            count = rows if verdict else 0
            if verdict is None and rows:
                with naming_damage(root / file.path, group):
                    stored = read(Piece(index, group, 0, rows), fields, files)
                    columns = {f.name: arrow_lists.to_arrow(stored[f.name], f, kinds[f.name]) for f in fields}
                if 0 < (count := int((is_kept := filters.matches(columns)).sum())) < rows:
                    kept[group] = zlib.compress(np.packbits(is_kept).tobytes())
            counts.append(count)
        return FilteredFile(
            file.path, tuple(counts), file.size_bytes, file.partition, file.checksums, whole=file, kept=kept
        )

    found = threads.mapped(
        narrowed, range(len(layout.files)), threads.cores() - 1 if root.is_local else threads.REQUESTS
    )
    return replace(
        layout,
        fields=tuple(replace(f, has_nulls=False) if filters.rules_out_nulls(f.name) else f for f in layout.fields),
        files=tuple(file for file in found if any(file.row_groups)),
    )


def _compared_as(field: Field, layout: Layout) -> pa.DataType:
    if field.codec != "plain":
        raise InputError(f"filters names '{field.name}', which holds arrays. Filter on a column of single values.")
    kind = arrow_lists.arrow_type(field, layout.schema.field(field.column).type)
    if pa.types.is_string(kind):  # Petastorm may keep these two as text.
        return {"decimal": _ANY_DECIMAL, "bytes": pa.binary()}.get(field.dtype, kind)
    return pa.float32() if pa.types.is_float16(kind) else kind


def _constants(file: DataFile, kinds: Mapping[str, pa.DataType]) -> dict[str, Bounds]:
    """The columns that have one value throughout the file: its partition's, or null where it lacks the column."""
    if not isinstance(file, ForeignFile):
        return {}
    values = {name: pa.scalar(None) for name in kinds if name not in file.columns} | file.partition
    return {name: Bounds(pa.repeat(values[name], 1).cast(kind)) for name, kind in kinds.items() if name in values}


def _bounds(
    parquet: pq.ParquetFile, file: DataFile, fields: list[Field], kinds: Mapping[str, pa.DataType]
) -> list[dict[str, Bounds]]:
    """For each row group, what the footer says of the columns."""
    if isinstance(file, ForeignFile):
        is_julian = file.calendar is not None and (file.calendar.julian_dates or file.calendar.julian_times)
        trusted = [f.name for f in fields if not (is_julian and pa.types.is_temporal(kinds[f.name]))]
        leaves = {name: file.columns[name].leaves[0] for name in trusted}
    else:
        leaves = {field.name: parquet.reader.column_paths.index([field.column]) for field in fields}
    groups = map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups))
    return [{name: _chunk_bounds(group.column(leaf), kinds[name]) for name, leaf in leaves.items()} for group in groups]


def _chunk_bounds(chunk: pq.ColumnChunkMetaData, kind: pa.DataType) -> Bounds:
    statistics = chunk.statistics
    if statistics is None or chunk.physical_type == "INT96":
        return Bounds()
    nulls = statistics.null_count if statistics.has_null_count else None
    if nulls == chunk.num_values:
        return Bounds(pa.nulls(1, kind))
    try:
        least, greatest = statistics.min, statistics.max
        is_known = statistics.has_min_max and least <= greatest  # An older writer's bound may be NaN.
        return Bounds(pa.array([least, greatest], kind), nulls != 0) if is_known else Bounds()
    except (pa.ArrowException, ValueError, TypeError, OverflowError):  # Such as a date beyond Python's years.
        return Bounds()
