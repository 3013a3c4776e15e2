"""Finds out what a dataset holds: from `_common_metadata` for ours, and from the footers for the others."""

import json
import zlib
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from trimtab.dataset.filters.conditions import Filters
from trimtab.dataset.filters.partitions import narrowed_parquet, narrowed_petastorm, narrowed_snapshot
from trimtab.dataset.format import codecs, own_layout, unischema
from trimtab.dataset.format.layout import Field, Layout
from trimtab.dataset.format.pickles import PickleRefused
from trimtab.dataset.format.unischema import load_fields
from trimtab.dataset.parquet.table import open_snapshot, parquet_layout
from trimtab.dataset.stream.data_files import naming_damage
from trimtab.errors import InputError
from trimtab.serving import ColumnError
from trimtab.store.location import Location
from trimtab.store.partitions import is_hidden
from trimtab.store.tables.discovery import load_snapshot, refuse_inner_tables

METADATA_FILE = "_common_metadata"
STARTED_FILE = "_TRIMTAB_STARTED"
"""Present while a dataset is written. Without it, half a dataset would pass for plain Parquet."""

_OURS = b"trimtab.dataset"
_OURS_SUM = b"trimtab.dataset.crc32"
_UNISCHEMA = b"dataset-toolkit.unischema.v1"
_ROW_GROUPS = b"dataset-toolkit.num_row_groups_per_file.v1"


def write_metadata(root: Location, layout: Layout, schema: pa.Schema) -> None:
    ours = own_layout.dump(layout)
    entries = {
        _OURS: ours,
        _OURS_SUM: str(zlib.crc32(ours)),
        _UNISCHEMA: unischema.dump(layout.fields),
        _ROW_GROUPS: json.dumps({file.path: len(file.row_groups) for file in layout.files}),
    }
    with (root / METADATA_FILE).open_write() as file:
        pq.write_metadata(schema.with_metadata(entries), file, store_schema=True)


def read_layout(location: Location, filters: Filters | None = None) -> tuple[Location, Layout]:
    """The folder that the files' paths start from, and the layout. It may lack files that `filters` rule out."""
    # On S3 it takes three requests to find a folder, and one to find a file.
    has_metadata = (location / METADATA_FILE).is_file()
    if not (has_metadata or location.exists()):
        raise InputError(f"There is no dataset at {location}. Check the path.")
    try:
        root, layout = _layout(location, has_metadata, filters)
        for field in layout.fields:
            codecs.check_field(field)
    except ColumnError as error:
        raise InputError(f"{location}: {error}") from None
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {location} as Parquet: {error}") from None
    return root, layout


def declared_fields(root: Location) -> list[Field]:
    """The fields of Petastorm's own schema. Raises unless its pickle is one that the library can safely load."""
    return _declared_fields(root, _read_schema(root).metadata or {})


def _layout(root: Location, has_metadata: bool, filters: Filters | None) -> tuple[Location, Layout]:
    if (root / STARTED_FILE).is_file():
        raise InputError(f"The dataset at {root} was never finished. Remove it and write it again.")
    schema = _read_schema(root) if has_metadata else pa.schema([])
    entries = schema.metadata or {}
    if _OURS in entries or _OURS_SUM in entries:
        return root, _our_layout(root, schema)
    if snapshot := load_snapshot([root]):
        table = open_snapshot(narrowed_snapshot(snapshot, filters), with_counts=True)
        return table.root, replace(parquet_layout(table), format=snapshot.format, version=snapshot.version)
    if _UNISCHEMA in entries:
        return root, _library_layout(root, entries, filters)
    root, names = (root.parent, [root.name]) if root.is_file() else (root, _data_files(root))
    return root, narrowed_parquet(root, names, filters)


def _library_layout(root: Location, entries: dict[bytes, bytes], filters: Filters | None) -> Layout:
    fields, names = _declared_fields(root, entries), _data_files(root)
    with naming_damage(root / METADATA_FILE):
        listed = _listed_files(entries.get(_ROW_GROUPS, b"{}"))
    if missing := sorted(listed.keys() - set(names)):
        raise InputError(
            f"{root / missing[0]} is missing: {len(missing)} of the {len(listed)} files that {METADATA_FILE} lists "
            "are. Restore them, or, if they were removed on purpose, run petastorm-generate-metadata.py."
        )
    layout = narrowed_petastorm(root, names, fields, filters)
    for file in layout.files:
        if listed.get(file.path, len(file.row_groups)) != len(file.row_groups):
            raise InputError(
                f"{root / file.path} has {len(file.row_groups)} row groups, and had {listed[file.path]} when it was "
                "written. Restore it, or, if it was replaced on purpose, run petastorm-generate-metadata.py."
            )
    return layout


def _read_schema(root: Location) -> pa.Schema:
    with naming_damage(root / METADATA_FILE), (root / METADATA_FILE).open_read() as file:
        # The description of terabytes of files is longer than Arrow's default limit.
        return pq.ParquetFile(file, thrift_string_size_limit=min(file.size() + 1, 2**31 - 1)).schema_arrow


def _our_layout(root: Location, schema: pa.Schema) -> Layout:
    text = schema.metadata.get(_OURS, b"")
    with naming_damage(root / METADATA_FILE):
        try:
            layout = own_layout.load(text)
        except own_layout.NewerFormat as number:
            raise InputError(
                f"{root} has format {number}, and this release reads {own_layout.FORMAT}. Upgrade Trimtab."
            ) from None
        if schema.metadata.get(_OURS_SUM) not in (None, b"%d" % zlib.crc32(text)):
            raise ValueError("its description of the dataset is not the one that was written")
        if schema.names != [field.column for field in layout.fields]:
            raise ValueError("its columns are not those of its description")
    return replace(layout, schema=schema.remove_metadata())


def _declared_fields(root: Location, entries: dict[bytes, bytes]) -> list[Field]:
    try:
        return load_fields(entries.get(_UNISCHEMA, b""))
    except PickleRefused as refusal:
        raise InputError(
            f"The schema in {root / METADATA_FILE} is refused: its pickle {refusal}. Nothing in it was run. Only "
            "Petastorm's own codecs can be read. Without that file, the folder opens as plain Parquet, undecoded."
        ) from None


def _listed_files(text: bytes) -> dict[str, int]:
    try:
        listed = json.loads(text)
    except RecursionError:
        listed = None
    if not isinstance(listed, dict):
        raise ValueError("its list of files is not valid")
    return listed


def _data_files(root: Location) -> list[str]:
    found = root.files()
    refuse_inner_tables(root, found)
    if not (names := [name for name, info in found.items() if info.size and not is_hidden(name)]):
        raise InputError(f"{root} holds no Parquet files. Check the path.")
    # Other writers leave such a file too, with nothing in it that the rows need.
    inner = [name.partition("/")[0] for name in found if name.partition("/")[2] == METADATA_FILE]
    if inner and _UNISCHEMA in (_read_schema(root / inner[0]).metadata or {}):
        raise InputError(f"{root} holds several datasets: {', '.join(inner)}. Open one, such as {root / inner[0]}.")
    return names
