"""One version of a table, in the same form for every table format."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from trimtab.errors import InputError
from trimtab.store.location import Location

STORED_ID, STORED_NAMES = b"trimtab.stored_id", b"trimtab.stored_names"
"""In a field's metadata: the id and the names by which files know a column that may have been renamed."""

Deleted = Iterable[tuple[Location, Any]]
"""Files, each with a NumPy array of the positions of its deleted rows."""


class TableRefused(InputError):
    """The table was found, and its current rows cannot be told."""


@dataclass(frozen=True)
class TableFile:
    location: Location
    size_bytes: int
    partition: Mapping[str, pa.Scalar] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    format: str
    root: Location
    table_id: str
    """Tells the table from another that was later made in its place."""
    version: str
    """Delta's version, Iceberg's snapshot id or a stream's batch. It is text, because JSON readers round long ids."""
    files: Sequence[TableFile]
    schema: pa.Schema | None = None
    """None where only the files and their folders say what the columns are."""
    defaults: Mapping[str, pa.Scalar] = field(default_factory=dict)
    """The value of a column in the files that were written before it was added, where that is not null."""
    deleted: Callable[[Collection[Location]], Deleted] = lambda files: ()
    """Reads which rows of the given files are deleted."""


def stored_as(column: pa.Field, field_id: int | None, names: Sequence[str]) -> pa.Field:
    """Returns the field with `STORED_ID` and `STORED_NAMES` as its metadata."""
    by_id = {} if field_id is None else {STORED_ID: str(field_id)}
    return column.with_metadata({**by_id, STORED_NAMES: json.dumps(list(names))})


def with_members(kind: pa.DataType, change: Callable[[pa.Field], pa.Field]) -> pa.DataType:
    """Returns a struct, map or list type with each of its direct members changed, and any other type as it is."""
    if pa.types.is_struct(kind):
        return pa.struct(list(map(change, kind)))
    if pa.types.is_map(kind):
        return pa.map_(change(kind.key_field), change(kind.item_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(change(kind.value_field), kind.list_size)
    if hasattr(kind, "value_field"):
        return (pa.large_list if pa.types.is_large_list(kind) else pa.list_)(change(kind.value_field))
    return kind


def refusal(root: Location, format_name: str, why: str) -> TableRefused:
    return TableRefused(
        f"Cannot read the {format_name.title()} table at {root}: {why.rstrip('.')}. Export its rows as Parquet; or, "
        f"in a pipeline, set format: {format_name} and add the format's jar to spark.conf."
    )


def check_options(root: Location, options: Mapping[str, Any], known: Sequence[str]) -> None:
    """An option that is not understood may ask for other rows, so it is never passed over."""
    given = sorted(options.keys() - {"mergeschema"})
    if unknown := [name for name in given if name not in map(str.lower, known)]:
        raise TableRefused(
            f"The option {unknown[0]} cannot be used on {root} without the jar of its format. Remove it, or set "
            f"format and add that jar to spark.conf. These options need no jar: {', '.join(known)}."
        )
    if len(given) > 1:
        raise TableRefused(f"The options {' and '.join(given)} each choose a version of {root}. Keep one.")
