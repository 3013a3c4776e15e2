"""Reads a Delta table's log, through the deltalake library."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from trimtab.errors import brief
from trimtab.store.clouds import cloud_of
from trimtab.store.location import Location
from trimtab.store.tables import snapshot
from trimtab.store.tables.snapshot import Deleted, Snapshot, TableFile, TableRefused

_READER_VERSION = 3
_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
_FEATURES |= {"typeWidening", "typeWidening-preview", "variantType", "variantType-preview"}


def load(root: Location, options: Mapping[str, Any]) -> Snapshot:
    """`options` are Spark's, with their names in lower case."""
    snapshot.check_options(root, options, ["versionAsOf", "timestampAsOf"])
    with _refusing(root):
        table = _opened(root, options)
        protocol, settings = table.protocol(), table.metadata()
        if unknown := sorted(set(protocol.reader_features or ()) - _FEATURES):
            raise snapshot.refusal(root, "delta", f"it uses the feature {unknown[0]}")
        if protocol.min_reader_version > _READER_VERSION:
            raise snapshot.refusal(root, "delta", f"it needs a reader of version {protocol.min_reader_version}")
        if '"type":"variant"' in table.schema().to_json():
            raise snapshot.refusal(root, "delta", "it has a column of type variant")
        mode = settings.configuration.get("delta.columnMapping.mode", "none")
        schema = pa.schema([_mapped(column, mode) for column in pa.schema(table.schema().to_arrow())])
        actions = pa.table(table.get_add_actions())
    files = [
        TableFile(
            _located(root, path),
            actions["size_bytes"][index].as_py(),
            {name: actions["partition"][index][name] for name in settings.partition_columns},
        )
        for index, path in enumerate(actions["path"].to_pylist() if actions.num_rows else [])
    ]
    has_vectors = "deletionVectors" in (protocol.reader_features or ())
    vectors = actions["deletion_vector"].to_pylist() if has_vectors and files else []
    counts = {file.location: vector["cardinality"] for file, vector in zip(files, vectors, strict=False) if vector}
    deleted = partial(_deleted, root, table, counts)
    return Snapshot("delta", root, str(settings.id), str(table.version()), files, schema, deleted=deleted)


@contextmanager
def _refusing(root: Location) -> Iterator[None]:
    try:
        yield
    except (DeltaError, pa.ArrowException, ValueError) as error:
        raise snapshot.refusal(root, "delta", brief(error)) from None


def _opened(root: Location, options: Mapping[str, Any]) -> DeltaTable:
    cloud = cloud_of(root.uri)
    # The library knows Azure only under this scheme.
    uri = re.sub(r"^wasbs?:(//[^/.]+)\.blob\.", r"abfss:\1.dfs.", root.uri)
    table = DeltaTable(uri, storage_options=cloud.delta_options(root.root) if cloud else {})
    try:
        if "versionasof" in options:
            table.load_as_version(int(options["versionasof"]))
        if "timestampasof" in options:
            time = datetime.fromisoformat(str(options["timestampasof"]))
            _go_back_to(table, time if time.tzinfo else time.replace(tzinfo=UTC))
    except (DeltaError, ValueError, OverflowError) as error:
        raise TableRefused(f"{root} has no such version: {brief(error)}. Correct the option, or remove it.") from None
    return table


def _go_back_to(table: DeltaTable, time: datetime) -> None:
    """For a time before the first commit, the library gives the first version, whose rows did not exist then."""
    table.load_as_version(time)
    if next(iter(table.history(1))).get("timestamp", 0) > time.timestamp() * 1000:
        raise ValueError(f"its log starts after {time}")


def _mapped(column: pa.Field, mode: str) -> pa.Field:
    """Under column mapping, files know a column by a name or an id that a renaming does not change."""
    column = column.with_type(snapshot.with_members(column.type, partial(_mapped, mode=mode)))
    marks = column.metadata or {}
    if mode == "none" or not (name := marks.get(b"delta.columnMapping.physicalName")):
        return column.remove_metadata()
    return snapshot.stored_as(column, int(marks[b"delta.columnMapping.id"]) if mode == "id" else None, [name.decode()])


def _located(root: Location, path: str) -> Location:
    """The log holds URIs. They are absolute where a clone refers to another table's files."""
    if path.startswith("file:"):
        return Location.of(path)
    return Location(unquote(path)) if "://" in path or path.startswith("/") else root / unquote(path)


def _deleted(root: Location, table: DeltaTable, counts: Mapping[Location, int], files: Collection[Location]) -> Deleted:
    """`counts` has the number of deleted rows in each file that has a deletion vector."""
    # The library spells a file's URI in its own way: with links resolved, and with another scheme.
    due = {_identity(file): file for file in files if file in counts}
    with _refusing(root):
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()) if due else ():
            for path, is_kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
                positions = np.flatnonzero(~is_kept.values.to_numpy(zero_copy_only=False))
                file = due.get(key := _identity(_located(root, path)))
                if file and len(positions) == counts[file]:
                    yield due.pop(key), positions
    if due:
        raise snapshot.refusal(
            root, "delta", f"the deletion vector of {next(iter(due.values()))} does not match the log"
        )


def _identity(file: Location) -> str:
    return os.path.realpath(file.path) if file.is_local else file.path
