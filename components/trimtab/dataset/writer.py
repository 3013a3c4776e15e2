"""Writes a Petastorm dataset: files from many processes, then the metadata from one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq

from trimtab.dataset import codecs, unischema
from trimtab.dataset.layout import Array, DataFile, Field, Layout
from trimtab.dataset.metadata import STARTED_FILE, write_metadata
from trimtab.errors import InputError
from trimtab.serving.columns import ColumnError
from trimtab.store.location import Location

ROW_GROUP_BYTES = 2 << 20
"""Small enough that a shuffle window mixes many row groups, large enough that reading one is efficient."""
_MIN_GROUP_ROWS, _MAX_GROUP_ROWS = 16, 65_536

Columns = Mapping[str, pa.Array | Array]


@dataclass(frozen=True)
class WrittenFile:
    file: DataFile
    fields: tuple[Field, ...]
    """With the shape of a column of nulls alone left as ()."""
    schema: pa.Schema


def rows_per_group(row_bytes: float) -> int:
    return min(_MAX_GROUP_ROWS, max(_MIN_GROUP_ROWS, int(ROW_GROUP_BYTES / max(1, row_bytes))))


class FileWriter:
    """One Parquet file. Its row groups do not depend on how the rows arrive."""

    def __init__(self, root: Location, name: str, group_rows: int) -> None:
        self._location, self._group_rows = root / name, group_rows
        self._held: list[pa.Table] = []
        self._row_groups: list[int] = []
        self._fields: tuple[Field, ...] = ()
        self._writer: pq.ParquetWriter | None = None

    def write(self, columns: Columns) -> None:
        """Takes NumPy arrays, with rows on the first axis, or Arrow arrays."""
        renamed = unischema.stored_names(list(columns))
        encoded = [_encode(name, values) for name, values in columns.items()]
        fields = tuple(replace(field, stored_name=renamed.get(field.name, "")) for field, _ in encoded)
        self._fields = _merged(self._fields or fields, fields)
        self._held.append(pa.table([array for _, array in encoded], names=[field.column for field in fields]))
        while sum(table.num_rows for table in self._held) >= self._group_rows:
            self._flush()

    def close(self) -> WrittenFile:
        self._flush()
        assert self._writer
        self._writer.close()
        size = self._sink.tell()
        self._sink.close()
        return WrittenFile(DataFile(self._location.name, tuple(self._row_groups), size), self._fields, self._schema)

    def _flush(self) -> None:
        table = pa.concat_tables(self._held)
        if self._writer is None:
            self._schema, self._sink = table.schema, self._location.open_write()
            self._writer = pq.ParquetWriter(
                self._sink,
                table.schema,
                use_dictionary=[f.column for f in self._fields if f.codec == "plain" and f.dtype in ("str", "int32")],
                write_statistics=[f.column for f in self._fields if f.codec == "plain"],
            )
        if rows := min(table.num_rows, self._group_rows):
            self._writer.write_table(table.slice(0, rows), row_group_size=rows)
            self._row_groups.append(rows)
        self._held = [table.slice(rows)]


def start_dataset(root: Location) -> None:
    if root.info().is_file or root.children():
        raise InputError(f"{root} is not empty, and Trimtab never overwrites. Remove it, or choose another place.")
    (root / STARTED_FILE).write_bytes(b"")


def finish_dataset(root: Location, written: Sequence[WrittenFile]) -> Layout:
    """Until this returns the dataset does not open. `written` has at least one file, which may have no rows."""
    files = tuple(sorted((item.file for item in written), key=lambda file: file.path))
    fields = written[0].fields
    for item in written[1:]:
        fields = _merged(fields, item.fields)
    # Petastorm reads every file in the folder, so what a failed task left must go.
    kept = {file.path for file in files}
    for name in root.children():
        if name.startswith("part-") and name not in kept:
            (root / name).delete_file()
    layout = Layout(tuple(replace(f, shape=f.shape or (None,)) if f.codec == "ndarray" else f for f in fields), files)
    write_metadata(root, layout, written[0].schema)
    (root / STARTED_FILE).delete_file()
    return layout


def check_storable(name: str, kind: pa.DataType) -> Field:
    field = codecs.field_for(name, kind)
    if field.dtype == "object" or (field.shape and not (field.is_numeric or field.dtype == "str")):
        raise ColumnError(
            f"Column '{name}' has type {kind}, which Petastorm cannot hold. Drop it, or select its parts."
        )
    return field


def _encode(name: str, values: pa.Array | Array) -> tuple[Field, pa.Array]:
    if not isinstance(values, pa.Array):
        if values.ndim > 1:
            return Field(name, str(values.dtype), values.shape[1:], "ndarray"), codecs.encode_tensors(values)
        values = pa.array(values)
    field = replace(check_storable(name, values.type), has_nulls=values.null_count > 0)
    if field.codec == "plain":
        return field, values
    blobs, shapes = codecs.encode_lists(values, name)
    return replace(field, codec="ndarray", shape=_common_shape(list(shapes))), blobs


def _common_shape(shapes: Sequence[tuple[int | None, ...]]) -> tuple[int | None, ...]:
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*filter(None, shapes), strict=True))


def _merged(one: Sequence[Field], other: Sequence[Field]) -> tuple[Field, ...]:
    return tuple(
        replace(a, shape=_common_shape([a.shape, b.shape]), has_nulls=a.has_nulls or b.has_nulls)
        for a, b in zip(one, other, strict=True)
    )
