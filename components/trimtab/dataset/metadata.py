"""Finds out what a dataset holds: from `_common_metadata` for ours, from the footers for plain Parquet."""

import json
import math
from collections import defaultdict
from dataclasses import asdict, replace

import pyarrow as pa
import pyarrow.parquet as pq

from trimtab.dataset import codecs, unischema
from trimtab.dataset.layout import DataFile, Field, Layout
from trimtab.errors import InputError
from trimtab.serving.columns import flatten_lists
from trimtab.store.location import Location

METADATA_FILE = "_common_metadata"
STARTED_FILE = "_TRIMTAB_STARTED"
"""Present while a dataset is written. Without it, half a dataset would pass for plain Parquet."""

_OURS = b"trimtab.dataset"
_UNISCHEMA = b"dataset-toolkit.unischema.v1"
_ROW_GROUPS = b"dataset-toolkit.num_row_groups_per_file.v1"
_FORMAT = 1


def write_metadata(root: Location, layout: Layout, schema: pa.Schema) -> None:
    ours = {"format": _FORMAT, "fields": list(map(asdict, layout.fields)), "files": list(map(asdict, layout.files))}
    entries = {
        _OURS: json.dumps(ours),
        _UNISCHEMA: unischema.dump(layout.fields),
        _ROW_GROUPS: json.dumps({file.path: len(file.row_groups) for file in layout.files}),
    }
    with (root / METADATA_FILE).open_write() as file:
        pq.write_metadata(schema.with_metadata(entries), file, store_schema=True)


def read_layout(location: Location) -> tuple[Location, Layout]:
    """The folder that the files' paths start from, and the layout."""
    if not location.exists():
        raise InputError(f"There is no dataset at {location}. Check the path.")
    try:
        if location.info().is_file:
            return location.parent, _parquet_layout(location.parent, [location.name])
        if (location / STARTED_FILE).exists():
            raise InputError(f"The dataset at {location} was never finished. Remove it and write it again.")
        return location, _our_layout(location) or _parquet_layout(location, _data_files(location))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {location} as Parquet: {error}") from None


def _our_layout(root: Location) -> Layout | None:
    if not (root / METADATA_FILE).exists():
        return None
    with (root / METADATA_FILE).open_read() as file:
        entries = pq.read_schema(file).metadata or {}
    if _OURS not in entries:
        if _UNISCHEMA in entries:
            raise InputError(
                f"{root} was written by the Petastorm library, whose codecs this release cannot decode. "
                "Read it with petastorm.make_reader."
            )
        return None
    ours = json.loads(entries[_OURS])
    if ours["format"] != _FORMAT:
        raise InputError(f"{root} has format {ours['format']}, and this release reads {_FORMAT}. Upgrade Trimtab.")
    return Layout(
        tuple(Field(**{**field, "shape": tuple(field["shape"])}) for field in ours["fields"]),
        tuple(DataFile(**{**file, "row_groups": tuple(file["row_groups"])}) for file in ours["files"]),
    )


def _data_files(root: Location) -> list[str]:
    names = [name for name in root.files() if not any(part.startswith(("_", ".")) for part in name.split("/"))]
    if not names:
        raise InputError(f"{root} holds no Parquet files. Check the path.")
    if inner := [name for name in root.children() if (root / name / METADATA_FILE).exists()]:
        raise InputError(f"{root} holds several datasets: {', '.join(inner)}. Open one, such as {root / inner[0]}.")
    return names


def _parquet_layout(root: Location, names: list[str]) -> Layout:
    import pyarrow.dataset as ds

    paths = [(root / name).path for name in names]
    found = ds.dataset(paths, filesystem=root.filesystem, partitioning="hive", partition_base_dir=root.path)
    fragments = list(found.get_fragments())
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
                with_nulls |= {column} if chunk.statistics and chunk.statistics.null_count else set()
        keys = ds.get_partition_keys(fragment.partition_expression)
        partition = {key: keys.get(key) for key in in_folders}
        with_nulls |= {key for key, value in partition.items() if value is None}
        with_nulls |= {column.name for column in fragment.physical_schema if pa.types.is_null(column.type)}
        files.append(DataFile(name, tuple(g.num_rows for g in groups), (root / name).info().size, partition))
    fields = [codecs.field_for(name, kind, name in with_nulls) for name, kind in (types | in_folders).items()]
    for index, field in enumerate(fields):
        lengths = elements_per_row[field.name]
        if field.codec == "list" and field.is_numeric and not field.has_nulls and len(lengths) == 1:
            # Lists are a tensor if the first row group's share a shape that explains every footer's element count.
            first = next(group for file in fragments for group in file.split_by_row_group() if group.count_rows())
            _, shape = flatten_lists(first.to_table(columns=[field.name])[field.name])
            if shape and {math.prod(shape)} == lengths:
                fields[index] = replace(field, shape=shape)
    return Layout(tuple(fields), tuple(files), "parquet")


def _common_types(root: Location, names: list[str], schemas: list[pa.Schema]) -> dict[str, pa.DataType]:
    """pandas gives a column of nulls alone no type, so that is taken from the other files."""
    types = {column.name: column.type for column in schemas[0]}
    for name, schema in zip(names, schemas, strict=True):
        types |= {column.name: column.type for column in schema if types.get(column.name) == pa.null()}
        if set(schema.names) != types.keys() or any(c.type not in (types[c.name], pa.null()) for c in schema):
            raise InputError(f"{root / name} has other columns or types than {names[0]}. Give all files one schema.")
    return types
