"""Finds out from the footers what Parquet files hold, for datasets that Trimtab did not write."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from trimtab.dataset import codecs
from trimtab.dataset.data_files import naming_damage
from trimtab.dataset.layout import DataFile, Field, Layout
from trimtab.errors import InputError
from trimtab.serving.columns import flatten_lists
from trimtab.store.location import Location

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


def parquet_layout(root: Location, names: list[str], nullable: Collection[str] = ()) -> Layout:
    """`nullable` names columns that count as having nulls where a footer does not tell."""
    import pyarrow.dataset as ds

    paths = [(root / name).path for name in names]
    with naming_damage(root / names[0]):
        found = ds.dataset(paths, filesystem=root.filesystem, partitioning="hive", partition_base_dir=root.path)
    fragments = list(found.get_fragments())
    for name, fragment in zip(names, fragments, strict=True):
        with naming_damage(root / name):
            fragment.ensure_complete_metadata()
    types = _common_types(root, names, [fragment.physical_schema for fragment in fragments])
    in_folders = {column.name: column.type for column in found.schema if column.name not in types}
    files, with_nulls = [], set()
    elements_per_row: dict[str, set[float]] = defaultdict(set)
    for name, fragment in zip(names, fragments, strict=True):
        groups = [fragment.metadata.row_group(index) for index in range(fragment.metadata.num_row_groups)]
        for group in (group for group in groups if group.num_rows):
            for chunk in map(group.column, range(group.num_columns)):
                column = chunk.path_in_schema if chunk.path_in_schema in types else chunk.path_in_schema.split(".")[0]
                elements_per_row[column].add(chunk.num_values / group.num_rows)
                is_counted = chunk.statistics and chunk.statistics.has_null_count
                if chunk.statistics.null_count if is_counted else column in nullable:
                    with_nulls.add(column)
        keys = ds.get_partition_keys(fragment.partition_expression)
        partition = {key: keys.get(key) for key in in_folders}
        with_nulls |= {key for key, value in partition.items() if value is None}
        with_nulls |= {column.name for column in fragment.physical_schema if pa.types.is_null(column.type)}
        files.append(DataFile(name, tuple(g.num_rows for g in groups), (root / name).info().size, partition))
    types |= in_folders
    fields = [codecs.field_for(name, kind, name in with_nulls) for name, kind in types.items()]
    for index, field in enumerate(fields):
        lengths = elements_per_row[field.name]
        codecs.check_field(field)
        if field.codec == "list" and field.is_numeric and not field.has_nulls and len(lengths) == 1:
            # Lists are a tensor if the first row group's share a shape that explains every footer's element count.
            first = next(group for file in fragments for group in file.split_by_row_group() if group.count_rows())
            with naming_damage(root / names[paths.index(first.path)]):
                _, shape = flatten_lists(first.to_table(columns=[field.name])[field.name])
            if shape and {math.prod(shape)} == lengths:
                fields[index] = replace(field, shape=shape)
    return Layout(tuple(fields), tuple(files), "parquet", pa.schema(types))


def petastorm_layout(root: Location, names: list[str], declared: Sequence[Field]) -> Layout:
    """The files as the library's schema declares them. Like the library, it shows no other column."""
    found = parquet_layout(root, names, [field.name for field in declared if field.has_nulls])
    stored, schema, files = {field.name: field for field in found.fields}, found.schema, found.files
    fields = []
    for field in declared:
        if field.name not in stored:
            raise InputError(f"{root / names[0]} has no column '{field.name}', which the dataset's schema declares.")
        as_stored = stored[field.name]
        if field.name in files[0].partition:
            # Arrow guesses a folder's type, and would read the text 007 as 7.
            values = _folder_values(root, names, field)
            files = tuple(
                replace(file, partition={**file.partition, field.name: value})
                for file, value in zip(files, values.to_pylist(), strict=True)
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
    texts: list[Any] = []
    for name in names:
        pairs = (map(unquote, folder.split("=", 1)) for folder in name.split("/")[:-1] if "=" in folder)
        text = {key: value for key, value in pairs}.get(field.name)  # noqa: C416
        texts.append(None if text == _NULL_FOLDER else text)
    values = pa.array(texts, pa.string())
    try:
        if field.dtype == "datetime64":
            return values.cast(pa.timestamp("us") if any(text and ":" in text for text in texts) else pa.date32())
        return values.cast(pa.from_numpy_dtype(np.dtype(field.dtype))) if field.is_numeric else values
    except pa.ArrowException as error:
        raise InputError(f"The folders of {root} do not give '{field.name}' as {field.dtype}: {error}.") from None


def _common_types(root: Location, names: list[str], schemas: list[pa.Schema]) -> dict[str, pa.DataType]:
    """pandas gives a column of nulls alone no type, so that is taken from the other files."""
    types = {column.name: column.type for column in schemas[0]}
    for name, schema in zip(names, schemas, strict=True):
        types |= {column.name: column.type for column in schema if types.get(column.name) == pa.null()}
        if set(schema.names) != types.keys() or any(c.type not in (types[c.name], pa.null()) for c in schema):
            raise InputError(f"{root / name} has other columns or types than {names[0]}. Give all files one schema.")
    return types
