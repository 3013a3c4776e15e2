"""Opens only those files of a partitioned table whose folders or log entries allow a match."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from trimtab.dataset.filters.conditions import Filters
from trimtab.dataset.format.layout import Field, Layout
from trimtab.dataset.parquet.table import folder_values, open_files, parquet_layout, petastorm_layout
from trimtab.store.location import Location
from trimtab.store.partitions import partition_texts, typed
from trimtab.store.tables.snapshot import Snapshot


def narrowed_snapshot(snapshot: Snapshot, filters: Filters | None) -> Snapshot:
    if filters is None:
        return snapshot
    return replace(snapshot, files=[file for file in snapshot.files if filters.may_match(file.partition)])


def narrowed_parquet(root: Location, names: list[str], filters: Filters | None) -> Layout:
    if filters is not None:
        texts = partition_texts(names)
        values = {name: typed(name, texts[name]) for name in filters.columns if name in texts}
        wanted, left_out = _parted(names, values, filters)
        table = open_files(root, wanted, with_counts=True, left_out=left_out)
        types = dict(zip(table.schema.names, table.schema.types, strict=True))
        # Files that have a partition column too decide its type, and a filter may name a column of other files.
        is_sound = types.keys() >= set(filters.columns) and all(
            _sort_alike(types[n], v.type) for n, v in values.items()
        )
        if is_sound or not left_out:
            return parquet_layout(table)
    return parquet_layout(open_files(root, names, with_counts=True))


def narrowed_petastorm(root: Location, names: list[str], declared: Sequence[Field], filters: Filters | None) -> Layout:
    if filters is None:
        return petastorm_layout(root, names, declared)
    in_folders = partition_texts(names).keys() & set(filters.columns)
    values = {f.name: folder_values(root, names, f) for f in declared if f.name in in_folders and f.dtype != "decimal"}
    wanted, left_out = _parted(names, values, filters)
    return petastorm_layout(root, wanted, declared, left_out)


def _parted(names: list[str], values: Mapping[str, pa.Array], filters: Filters) -> tuple[list[str], list[str]]:
    """Returns the files to open and the others. If none can match, the first is opened for its columns."""
    wanted = [name for at, name in enumerate(names) if filters.may_match({c: v[at] for c, v in values.items()})]
    return wanted or names[:1], sorted(set(names) - set(wanted or names[:1]))


def _sort_alike(one: pa.DataType, other: pa.DataType) -> bool:
    return bool(one == other or (pa.types.is_integer(one) and pa.types.is_integer(other)))
