"""Reads an Iceberg table's metadata with no catalog, through the pyiceberg library."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.pyarrow import PyArrowFile, schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.schema import Schema
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan, FileScanTask, StaticTable
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform

from trimtab.errors import InputError, brief
from trimtab.store.location import Location
from trimtab.store.tables import snapshot
from trimtab.store.tables.snapshot import Deleted, Snapshot, TableFile, TableRefused

_NUMBERED = re.compile(r"v?(\d+)(-[^.]*)?(\.gz)?\.metadata\.json")


def load(root: Location, options: Mapping[str, Any], metadata_file: Location | None = None) -> Snapshot:
    """`options` are Spark's, with their names in lower case."""
    snapshot.check_options(root, options, ["versionAsOf", "snapshot-id", "as-of-timestamp", "branch", "tag"])
    with _refusing(root):
        metadata_file = metadata_file or _current_metadata(root)
        metadata = _metadata(metadata_file)
        files = _Files(metadata.location, root)
        table = StaticTable(("table",), metadata, metadata_file.uri, files, NoopCatalog("none"))
        scan, declared = _scan(root, table, options)
        tasks = {files.located(task.file.file_path): task for task in scan.plan_files()}
        parts = [part for task in tasks.values() for part in (task.file, *task.delete_files)]
        if others := {part.file_format for part in parts} - {FileFormat.PARQUET, FileFormat.PUFFIN}:
            raise snapshot.refusal(root, "iceberg", f"it has {min(others).value} files, and only Parquet is read")
        names = dict(_mapped_names(table.name_mapping() or ()))
        schema = pa.schema([_mapped(column, names) for column in schema_to_pyarrow(declared)])
        listed = [
            TableFile(place, task.file.file_size_in_bytes, _partition(task, metadata, declared, schema))
            for place, task in tasks.items()
        ]
        defaults = _defaults(root, declared, schema)
    current = scan.snapshot()
    # A column can be renamed or dropped with no new snapshot.
    identity, version = f"{metadata.table_uuid}/{declared.schema_id}", str(current.snapshot_id) if current else ""
    return Snapshot("iceberg", root, identity, version, listed, schema, defaults, partial(_deleted, files, tasks))


class _Files(FileIO):
    """Iceberg's paths are absolute. Those inside a table that was copied or moved lead to where it is now."""

    def __init__(self, written_at: str, root: Location) -> None:
        super().__init__()
        self.root, self._written_at = root, _after_scheme(written_at).rstrip("/") + "/"

    def located(self, uri: str) -> Location:
        """Unlike other URIs, these are not escaped."""
        if (path := _after_scheme(uri)).startswith(self._written_at):
            return self.root / path.removeprefix(self._written_at)
        return Location(f"/{path}" if uri.startswith("file:") else uri)

    def new_input(self, location: str) -> InputFile:
        return _input(self.located(location))

    def new_output(self, location: str) -> NoReturn:
        raise PermissionError("The table is only read.")

    def delete(self, location: Any) -> NoReturn:
        raise PermissionError("The table is only read.")


def _after_scheme(uri: str) -> str:
    return re.sub(r"^(\w+:)?/+", "", uri)


def _input(file: Location) -> InputFile:
    return PyArrowFile(file.uri, file.path, file.filesystem)


def _metadata(file: Location) -> TableMetadata:
    return FromInputFile.table_metadata(_input(file))


@contextmanager
def _refusing(root: Location) -> Iterator[None]:
    """The library has no class of errors of its own. A store that does not answer is no fault of the table's."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError | OSError | MemoryError) and not isinstance(error, FileNotFoundError):
            raise
        why = "it has equality deletes, which compacting it removes" if "equality del" in str(error) else brief(error)
        raise snapshot.refusal(root, "iceberg", why) from None


def _current_metadata(root: Location) -> Location:
    """The file that the folder's hint names, or else the one with the highest number."""
    folder = root / "metadata"
    names = folder.children()
    hint = (folder / "version-hint.text").read_bytes().decode().strip() if "version-hint.text" in names else ""
    if named := {hint, f"{hint}.metadata.json"} & set(names):
        return folder / named.pop()
    numbers = {name: int(found[1]) for name in names if (found := _NUMBERED.fullmatch(name))}
    uses, ranked = Counter(numbers.values()), sorted(numbers, key=numbers.__getitem__, reverse=True)
    # A commit that failed leaves a second file of its number, and so does a table that was dropped and made again.
    rivals = [name for name in ranked if uses[numbers[name]] > 1]
    if not ranked or ranked[0] in rivals or len({_metadata(folder / name).table_uuid for name in rivals}) > 1:
        raise TableRefused(
            f"Only its catalog knows which file in {folder} is the Iceberg table's current one. As the path, give "
            "the metadata.json file that the catalog names."
        )
    return folder / ranked[0]


def _scan(root: Location, table: StaticTable, options: Mapping[str, Any]) -> tuple[DataScan, Schema]:
    """Returns the chosen version's scan and its columns. As in Spark, a branch has the table's present columns."""
    chosen = next(((key, str(value)) for key, value in options.items() if key != "mergeschema"), None)
    if not chosen:
        return table.scan(), table.schema()
    (key, value), reference = chosen, table.refs().get(chosen[1])
    if key == "as-of-timestamp":
        found = table.snapshot_as_of_timestamp(int(value)) if value.isdecimal() else None
    else:
        found = table.snapshot_by_name(value) or (table.snapshot_by_id(int(value)) if value.isdecimal() else None)
    if not found:
        raise TableRefused(f"{root} has no such version: {key} is {value}. Correct the option, or remove it.")
    scan = table.scan(snapshot_id=found.snapshot_id)
    return scan, table.schema() if reference and reference.snapshot_ref_type == "branch" else scan.projection()


def _mapped_names(fields: Any) -> Iterator[tuple[int | None, Sequence[str]]]:
    """Yields each field's id with the names that it has in imported files, which carry no ids."""
    field: MappedField
    for field in fields:
        yield field.field_id, field.names
        yield from _mapped_names(field.fields)


def _mapped(column: pa.Field, names: Mapping[int | None, Sequence[str]]) -> pa.Field:
    field_id = int(column.metadata[b"PARQUET:field_id"])
    column = column.with_type(snapshot.with_members(column.type, partial(_mapped, names=names)))
    return snapshot.stored_as(column, field_id, names.get(field_id, []) if names else [column.name])


def _partition(task: FileScanTask, metadata: TableMetadata, declared: Schema, schema: pa.Schema) -> dict[str, Any]:
    """The columns whose value the whole file shares. An imported file has them only in its folders."""
    names, values = {field.field_id: field.name for field in declared.fields}, task.file.partition
    return {
        names[field.source_id]: _scalar(values[index], schema.field(names[field.source_id]).type)
        for index, field in enumerate(metadata.specs()[task.file.spec_id].fields)
        if isinstance(field.transform, IdentityTransform) and field.source_id in names and values[index] is not None
    }


def _defaults(root: Location, declared: Schema, schema: pa.Schema) -> dict[str, pa.Scalar]:
    fields = [field for field in map(declared.find_field, declared.field_ids) if field.initial_default is not None]
    if inner := [field.name for field in fields if field not in declared.fields]:
        raise snapshot.refusal(root, "iceberg", f"the nested field '{inner[0]}' has a default value")
    return {field.name: _scalar(field.initial_default, schema.field(field.name).type) for field in fields}


def _scalar(value: Any, kind: pa.DataType) -> pa.Scalar:
    return pa.scalar(value.bytes if isinstance(value, UUID) else value, getattr(kind, "storage_type", kind))


def _deleted(files: _Files, tasks: Mapping[Location, FileScanTask], wanted: Collection[Location]) -> Deleted:
    """A delete file may name many data files, and applies only to those that the scan pairs it with."""
    targets, found = defaultdict(set), defaultdict(list)
    for place in wanted:
        for deletes in tasks[place].delete_files:
            targets[files.located(deletes.file_path), deletes.file_format].add(place)
    with _refusing(files.root):
        for (file, kind), places in targets.items():
            for path, positions in _positions(file, kind):
                if (place := files.located(path)) in places:
                    found[place].append(positions)
    return ((place, np.concatenate(parts)) for place, parts in found.items())


def _positions(file: Location, kind: FileFormat) -> Iterator[tuple[str, Any]]:
    if kind == FileFormat.PUFFIN:
        for vector in deletion_vectors_from_puffin_file(PuffinFile(file.read_bytes())):
            yield vector.referenced_data_file, vector.to_vector().to_numpy().astype(np.int64)
        return
    with file.open_read() as source:
        for batch in pq.ParquetFile(source).iter_batches(columns=["file_path", "pos"]):
            for path in batch["file_path"].unique():
                yield path.as_py(), batch["pos"].filter(pc.equal(batch["file_path"], path)).to_numpy()
