"""Makes one table of Parquet files that another program wrote: its columns, and what each file gives to them.

A column or a struct's member that some files lack is null there. Names that differ in letter case are one column, in
the first file's spelling. Types that differ become the one that holds both, and it is an error if there is none or a
value would change.

`pyarrow.dataset` is not used, because it takes the first file's schema for all, makes one number of the partitions
`007` and `7`, and wraps INT96 times that lie far from today.
"""

import math
import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from trimtab.dataset.format import codecs
from trimtab.dataset.format.layout import Array, Field, Layout
from trimtab.dataset.parquet.arrow_types import common_type, conformed, matched, names_in, plain_type
from trimtab.dataset.parquet.footers import Footer, ForeignFile, Header, StoredColumn, read_footer, read_row_group
from trimtab.dataset.shards import plan_shards
from trimtab.dataset.stream import threads
from trimtab.dataset.stream.data_files import OpenFiles, naming_damage
from trimtab.errors import InputError
from trimtab.serving.columns import flatten_lists
from trimtab.store.location import Location
from trimtab.store.partitions import partition_texts, typed
from trimtab.store.tables.snapshot import Snapshot, refusal


@dataclass(frozen=True)
class ParquetTable:
    root: Location
    """The folder that the files' paths start from."""
    schema: pa.Schema
    files: tuple[ForeignFile, ...]
    footers: tuple[Footer, ...]

    @property
    def headers(self) -> list[Header]:
        """The different ones."""
        return list({id(footer.header): footer.header for footer in self.footers}.values())


@dataclass(frozen=True)
class _Use:
    """A type that a column has, and the first file with it."""

    kind: pa.DataType
    file: Location

    def __str__(self) -> str:
        return f"{self.kind} in {self.file}"


def open_files(
    root: Location, names: Sequence[str], with_counts: bool, base_depth: int = 0, left_out: Sequence[str] = ()
) -> ParquetTable:
    """The table has the columns of all files, then those of the partition folders after the first `base_depth`.

    As in Spark and Arrow, a folder's value holds where a file has that column too. The files in `left_out` are not
    opened, but their folders have a say in the partition columns' types.
    """
    footers = _footers(root, names, with_counts)
    uses = _uses(root, names, footers)
    if not with_counts and any(len(kinds) > 1 for kinds in uses.values()):
        return open_files(root, names, True, base_depth, left_out)
    texts = partition_texts([name.split("/", base_depth)[-1] for name in (*names, *left_out)])
    texts = dict(zip(names_in(list(uses), list(texts)), texts.values(), strict=True))
    far = {name.lower() for footer in footers for name, counts in footer.counts.items() if counts.has_far_times}
    types = {name: _common(name, kinds, "us" if name.lower() in far else "ns") for name, kinds in uses.items()}
    partitions: list[dict[str, pa.Scalar]] = [{} for _ in names]
    for name, column in texts.items():
        values = typed(name, column, None if types.get(name) == pa.null() else types.get(name))
        types[name] = values.type
        for partition, value, path in zip(partitions, values[: len(names)], names, strict=True):
            if value.is_valid or f"{name}=".lower() in path.lower():
                partition[name] = value
    schema = pa.schema(types)
    others = {name: " and ".join(map(str, kinds[:4])) for name, kinds in uses.items() if len(kinds) > 1}
    return ParquetTable(root, schema, _files(names, footers, schema, partitions, others), footers)


def open_snapshot(snapshot: Snapshot, with_counts: bool) -> ParquetTable:
    """The table has the columns that its log declares, and lacks the rows that it marks as deleted."""
    places = [file.location for file in snapshot.files]
    root, names = _below_one_folder(snapshot)
    if snapshot.schema is None:
        return open_files(root, names, with_counts)
    schema = pa.schema([column.with_type(plain_type(column.type)) for column in snapshot.schema])

    def in_schema(values: Mapping[str, pa.Scalar]) -> dict[str, pa.Scalar]:
        return {name: conformed(pa.repeat(value, 1), schema.field(name).type)[0] for name, value in values.items()}

    footers, defaults = _footers(root, names, with_counts), in_schema(snapshot.defaults)
    partitions = [in_schema(file.partition) for file in snapshot.files]
    files = dict(zip(places, _files(names, footers, schema, partitions, {}), strict=True))
    for place, file in files.items():
        lacking = {name: value for name, value in defaults.items() if name not in file.columns}
        files[place] = replace(file, partition=lacking | file.partition)
    for place, positions in snapshot.deleted(places):
        if len(positions) and not 0 <= positions.min() <= positions.max() < sum(files[place].stored_rows):
            raise refusal(snapshot.root, snapshot.format, f"it deletes rows that {place} does not have")
        files[place] = _without(files[place], positions)
    return ParquetTable(root, schema, tuple(files.values()), footers)


def _below_one_folder(snapshot: Snapshot) -> tuple[Location, list[str]]:
    """Returns a folder and the files' paths from there. It is the table's own, unless some files lie outside that."""
    home, *uris = (re.sub("^s3[an]:", "s3:", p.uri) for p in (snapshot.root, *(f.location for f in snapshot.files)))
    start = f"{home}/"
    while not all(uri.startswith(start) for uri in uris):
        start = start[: start.rfind("/", 0, -1) + 1]
    if not start or start.endswith((":/", "://")):
        raise refusal(snapshot.root, snapshot.format, "its files lie in several stores")
    return Location(start.rstrip("/") or "/"), [uri.removeprefix(start) for uri in uris]


def _footers(root: Location, names: Sequence[str], with_counts: bool) -> tuple[Footer, ...]:
    read = partial(read_footer, with_counts=with_counts, headers={})
    places = [root / name for name in names]
    return tuple(map(read, places) if root.is_local else threads.mapped(read, places, threads.REQUESTS))


def _uses(root: Location, names: Sequence[str], footers: Sequence[Footer]) -> dict[str, list[_Use]]:
    """Returns each column's different types. A file without values in it has no say, since writers guess its type."""
    found: dict[str, dict[bool, dict[pa.DataType, _Use]]] = {}
    seen = set()
    for name, footer in zip(names, footers, strict=True):
        empty = frozenset(column for column, counts in footer.counts.items() if not counts.has_values)
        if (key := (id(footer.header), empty)) not in seen:
            seen.add(key)
            schema = footer.header.schema
            for spelt, column in zip(names_in(list(found), schema.names), schema, strict=True):
                kind, uses = plain_type(column.type), found.setdefault(spelt, {False: {}, True: {}})
                uses[column.name in empty].setdefault(kind, _Use(kind, root / name))
    return {
        name: list(uses[False].values()) or sorted(uses[True].values(), key=lambda use: use.kind == pa.null())[:1]
        for name, uses in found.items()
    }


def _common(name: str, uses: Sequence[_Use], finest_unit: str) -> pa.DataType:
    kind = uses[0].kind
    for index, use in enumerate(uses[1:], 1):
        if (joined := _joined(kind, use.kind, finest_unit)) is None:
            other = next((one for one in uses[:index] if _joined(one.kind, use.kind, finest_unit) is None), uses[0])
            raise InputError(f"Column '{name}' is {other} and {use}. Write it with one type in all files.")
        kind = joined
    return kind


def _joined(one: pa.DataType, other: pa.DataType, finest_unit: str) -> pa.DataType | None:
    try:
        return common_type(one, other, finest_unit)
    except pa.ArrowException:
        return None


def _files(
    names: Sequence[str],
    footers: Sequence[Footer],
    schema: pa.Schema,
    partitions: Sequence[dict[str, pa.Scalar]],
    uses: Mapping[str, str],
) -> tuple[ForeignFile, ...]:
    headers = {id(footer.header): footer.header for footer in footers}
    columns = {key: _stored_columns(header, schema, uses) for key, header in headers.items()}
    return tuple(
        ForeignFile(
            name,
            footer.group_rows,
            footer.size_bytes,
            partition,
            columns=columns[id(footer.header)],
            calendar=footer.header.calendar,
            stored_rows=footer.group_rows,
        )
        for name, footer, partition in zip(names, footers, partitions, strict=True)
    )


def _stored_columns(header: Header, schema: pa.Schema, uses: Mapping[str, str]) -> dict[str, StoredColumn]:
    leaves: dict[str, list[int]] = {}
    for index, name in enumerate(header.leaves):
        leaves.setdefault(name, []).append(index)
    stored = list(header.schema)
    return {
        column.name: StoredColumn(stored[at].name, leaves[stored[at].name], stored[at].type, uses.get(column.name, ""))
        for column, at in zip(schema, matched(list(schema), stored), strict=True)
        if at is not None
    }


def _without(file: ForeignFile, positions: Array) -> ForeignFile:
    is_kept = np.ones(sum(file.stored_rows), bool)
    is_kept[positions] = False
    groups = np.split(is_kept, np.cumsum(file.stored_rows)[:-1]) if file.stored_rows else []
    kept = {index: zlib.compress(np.packbits(group).tobytes()) for index, group in enumerate(groups) if not group.all()}
    return replace(file, row_groups=tuple(int(group.sum()) for group in groups), kept=kept)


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


def petastorm_layout(
    root: Location, names: list[str], declared: Sequence[Field], left_out: Sequence[str] = ()
) -> Layout:
    """The files as the library's schema declares them. Like the library, it shows no other column."""
    table = open_files(root, names, with_counts=True, left_out=left_out)
    found = parquet_layout(table, [field.name for field in declared if field.has_nulls])
    stored, schema, files = {field.name: field for field in found.fields}, found.schema, found.files
    fields = []
    for field in declared:
        if field.name not in stored:
            raise InputError(f"{root / names[0]} has no column '{field.name}', which the dataset's schema declares.")
        as_stored = stored[field.name]
        if field.name in files[0].partition:
            values = folder_values(root, [*names, *left_out], field)[: len(names)]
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


def folder_values(root: Location, names: list[str], field: Field) -> pa.Array:
    """A partition column of Petastorm's, with a value for each file.

    It has its declared type, so the text `007` stays `007`, where the library gives 7.
    """
    values = partition_texts(names)[field.name]
    try:
        if field.dtype == "datetime64":
            has_clock = any(text and ":" in text for text in values.to_pylist())
            return values.cast(pa.timestamp("us") if has_clock else pa.date32())
        return values.cast(pa.from_numpy_dtype(np.dtype(field.dtype))) if field.is_numeric else values
    except pa.ArrowException as error:
        raise InputError(f"The folders of {root} do not give '{field.name}' as {field.dtype}: {error}.") from None
