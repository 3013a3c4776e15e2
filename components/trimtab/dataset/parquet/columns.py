"""Describes the columns of a table that Trimtab did not write: which have nulls, and which are tensors."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from trimtab.dataset.format import codecs
from trimtab.dataset.format.layout import Field, Layout
from trimtab.dataset.parquet.row_groups import read_row_group
from trimtab.dataset.parquet.table import ParquetTable, open_files
from trimtab.dataset.shards import plan_shards
from trimtab.dataset.stream.data_files import OpenFiles, naming_damage
from trimtab.errors import InputError
from trimtab.serving.columns import flatten_lists
from trimtab.store.location import Location
from trimtab.store.partitions import partition_texts


def parquet_layout(table: ParquetTable, nullable: Collection[str] = ()) -> Layout:
    """`table` has its counts. `nullable` names columns that count as having nulls where a footer does not tell."""
    with_rows = [pair for pair in zip(table.files, table.footers, strict=True) if any(pair[0].row_groups)]
    fields = []
    for column in table.schema:
        name, has_nulls, lengths = column.name, pa.types.is_null(column.type), set()
        for file, footer in with_rows:
            if name in file.partition or name not in file.columns:
                has_nulls |= name not in file.partition or not file.partition[name].is_valid
            else:
                counts = footer.counts[file.columns[name].name]
                has_nulls |= counts.has_nulls or (counts.may_have_nulls and name in nullable)
                lengths |= counts.elements_per_row
        field = codecs.field_for(name, column.type, has_nulls)
        codecs.check_field(field)
        if field.codec == "list" and field.is_numeric and not has_nulls and len(lengths) == 1:
            field = replace(field, shape=_shape(table, column, lengths.pop()) or field.shape)
        fields.append(field)
    return Layout(tuple(fields), table.files, "parquet", table.schema)


def _shape(table: ParquetTable, column: pa.Field, elements: float) -> tuple[int, ...] | None:
    """Lists count as tensors if those of the first row group share a shape that explains every footer's count."""
    first = plan_shards(table.files, 1)[0][0]
    file = table.files[first.file]
    with naming_damage(table.root / file.path):
        (stored,) = read_row_group(OpenFiles(table.root), file, first.row_group, [column])
    _, shape = flatten_lists(stored[column.name])
    return shape if shape and math.prod(shape) == elements else None


def petastorm_layout(root: Location, names: list[str], declared: Sequence[Field]) -> Layout:
    """The files as the library's schema declares them. Like the library, it shows no other column."""
    table = open_files(root, names, with_counts=True)
    found = parquet_layout(table, [field.name for field in declared if field.has_nulls])
    stored, schema, files = {field.name: field for field in found.fields}, found.schema, found.files
    fields = []
    for field in declared:
        if field.name not in stored:
            raise InputError(f"{root / names[0]} has no column '{field.name}', which the dataset's schema declares.")
        as_stored = stored[field.name]
        if field.name in files[0].partition:
            values = _folder_values(root, names, field)
            files = tuple(
                replace(file, partition={**file.partition, field.name: value})
                for file, value in zip(files, values, strict=True)
            )
            schema = schema.set(schema.get_field_index(field.name), pa.field(field.name, values.type))
            as_stored = codecs.field_for(field.name, values.type, as_stored.has_nulls)
        if field.codec != "plain":
            fields.append(replace(field, has_nulls=as_stored.has_nulls))
        elif as_stored.codec == "plain" and (field.is_numeric or _is_kept_as_text(field, as_stored)):
            fields.append(replace(as_stored, dtype=field.dtype))
        else:
            fields.append(as_stored)
    return Layout(tuple(fields), files, "petastorm", schema)


def _is_kept_as_text(field: Field, as_stored: Field) -> bool:
    return as_stored.dtype == "str" and field.dtype in ("bytes", "decimal")


def _folder_values(root: Location, names: list[str], field: Field) -> pa.Array:
    values = partition_texts(names)[field.name]
    try:
        if field.dtype == "datetime64":
            has_clock = any(text and ":" in text for text in values.to_pylist())
            return values.cast(pa.timestamp("us") if has_clock else pa.date32())
        return values.cast(pa.from_numpy_dtype(np.dtype(field.dtype))) if field.is_numeric else values
    except pa.ArrowException as error:
        raise InputError(f"The folders of {root} do not give '{field.name}' as {field.dtype}: {error}.") from None
