"""Writes a Petastorm dataset: files from many processes, then the metadata from one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trimtab.dataset.format import codecs, limits, unischema
from trimtab.dataset.format.arrow_lists import encode_lists, encode_ragged, encode_tensors
from trimtab.dataset.format.checksums import SummingSink
from trimtab.dataset.format.images import Images
from trimtab.dataset.format.layout import Array, DataFile, Field, Layout
from trimtab.dataset.format.ragged import Ragged
from trimtab.dataset.metadata import STARTED_FILE, write_metadata
from trimtab.errors import InputError
from trimtab.serving import ColumnError
from trimtab.store.location import Location

ROW_GROUP_BYTES = 2 << 20
"""Small enough that a shuffle window mixes many row groups, large enough that reading one is efficient."""
_MIN_GROUP_ROWS, _MAX_GROUP_ROWS = 16, 65_536

Columns = Mapping[str, pa.Array | Array | Ragged | Images]


@dataclass(frozen=True)
class WrittenFile:
    file: DataFile
    fields: tuple[Field, ...]
    """With the shape of a column of nulls alone left as ()."""
    schema: pa.Schema


def rows_per_group(row_bytes: float) -> int:
    least = min(_MIN_GROUP_ROWS, max(1, int(limits.MOST_ROW_BYTES / max(1, row_bytes))))
    return min(_MAX_GROUP_ROWS, max(least, int(ROW_GROUP_BYTES / max(1, row_bytes))))


class FileWriter:
    """One Parquet file. Its row groups do not depend on how the rows arrive."""

    def __init__(self, root: Location, name: str, group_rows: int) -> None:
        self._location, self._group_rows = root / name, group_rows
        self._held: list[pa.Table] = []
        self._row_groups: list[int] = []
        self._blob_bytes = 0
        self._fields: tuple[Field, ...] = ()
        self._writer: pq.ParquetWriter | None = None

    def write(self, columns: Columns) -> None:
        """Takes NumPy arrays, with rows on the first axis, Arrow arrays, `Ragged` rows or `Images`."""
        encoded = [_encode(name, values) for name, values in columns.items()]
        self.write_encoded([field for field, _ in encoded], [array for _, array in encoded])

    def write_encoded(self, fields: Sequence[Field], arrays: Sequence[pa.Array]) -> None:
        """Takes columns that are already in their fields' codecs."""
        renamed = unischema.stored_names([field.name for field in fields])
        fields = [replace(field, stored_name=renamed.get(field.name, "")) for field in fields]
        _check_row_bytes(fields, arrays)
        self._fields = _merged(self._fields or fields, fields)
        self._held.append(pa.table(list(arrays), names=[field.column for field in fields]))
        while sum(table.num_rows for table in self._held) >= self._group_rows:
            self._flush()

    def close(self) -> WrittenFile:
        self._flush()
        assert self._writer
        self._writer.close()
        size = self._sink.tell()
        file = DataFile(self._location.name, tuple(self._row_groups), size, {}, self._sink.finish(), self._blob_bytes)
        return WrittenFile(file, self._fields, self._schema)

    def _flush(self) -> None:
        table = pa.concat_tables(self._held)
        if self._writer is None:
            self._schema, self._sink = table.schema, SummingSink(self._location.open_write())
            self._writer = pq.ParquetWriter(
                self._sink,
                table.schema,
                compression=_compression(self._fields),
                use_dictionary=[f.column for f in self._fields if f.codec == "plain" and f.dtype in ("str", "int32")],
                write_statistics=[f.column for f in self._fields if f.codec == "plain"],
            )
        if rows := min(table.num_rows, self._group_rows):
            self._writer.write_table(table.slice(0, rows), row_group_size=rows)
            self._sink.end_block()
            self._row_groups.append(rows)
            self._blob_bytes += _blob_bytes(table.slice(0, rows))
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
    fields = tuple(replace(f, shape=f.shape or (None,)) if f.codec == "ndarray" else f for f in fields)
    layout = Layout(fields, files, schema=written[0].schema)
    write_metadata(root, layout, written[0].schema)
    (root / STARTED_FILE).delete_file()
    return layout


def check_storable(name: str, kind: pa.DataType) -> Field:
    field = codecs.field_for(name, kind)
    if field.dtype == "object" or (field.shape and not (field.is_numeric or field.dtype == "str")):
        raise ColumnError(
            f"Column '{name}' has type {kind}, which Petastorm cannot hold. Drop it, or select its parts."
        )
    codecs.check_field(field)
    return field


def _encode(name: str, values: pa.Array | Array | Ragged | Images) -> tuple[Field, pa.Array]:
    if isinstance(values, Images):
        files = values.files.cast(pa.binary())
        image_format = Images(files).petastorm_format()
        return Field(name, "bytes", has_nulls=files.null_count > 0, image_format=image_format), files
    if isinstance(values, Ragged):
        field = Field(name, str(values.dtype), (None, *values.values.shape[1:]), "ndarray", is_ragged=True)
        codecs.check_field(replace(field, shape=(int(values.lengths.max(initial=1)) or 1, *field.shape[1:])))
        return field, encode_ragged(values)
    if not isinstance(values, pa.Array):
        if values.ndim > 1:
            field = Field(name, str(values.dtype), values.shape[1:], "ndarray")
            codecs.check_field(field)
            return field, encode_tensors(values)
        values = pa.array(values)
    field = replace(check_storable(name, values.type), has_nulls=values.null_count > 0)
    if field.codec == "plain":
        return field, values
    blobs, shapes = encode_lists(values, name)
    return replace(field, codec="ndarray", shape=_common_shape(list(shapes))), blobs


def _compression(fields: Sequence[Field]) -> str:
    """LZ4 reads arrays in under half of Snappy's time. Rows that vary in size keep Snappy: their size on disk sets the
    shuffle window, and so their order."""
    has_fixed_rows = all(field.is_numeric and field.fixed_shape is not None for field in fields)
    return "lz4" if has_fixed_rows and any(field.shape for field in fields) else "snappy"


def _blob_bytes(table: pa.Table) -> int:
    """Not `nbytes`, which depends on the batches that the rows arrived in."""
    return sum(pc.sum(pc.binary_length(c)).as_py() or 0 for c in table.columns if c.type == pa.binary())


def _check_row_bytes(fields: Sequence[Field], arrays: Sequence[pa.Array]) -> None:
    if sum(array.nbytes for array in arrays) <= limits.MOST_ROW_BYTES:
        return
    sizes = {
        field.name: pc.binary_length(array).fill_null(0).to_numpy()
        for field, array in zip(fields, arrays, strict=True)
        if array.type in (pa.binary(), pa.large_binary(), pa.string(), pa.large_string())
    }
    if sizes:
        totals = np.sum(list(sizes.values()), axis=0, dtype=np.int64)
        with codecs.naming_column(max(sizes, key=lambda name: sizes[name][totals.argmax()])):
            limits.check_bytes(int(totals.max()))


def _common_shape(shapes: Sequence[tuple[int | None, ...]]) -> tuple[int | None, ...]:
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*filter(None, shapes), strict=True))


def _merged(one: Sequence[Field], other: Sequence[Field]) -> tuple[Field, ...]:
    return tuple(
        replace(
            a,
            shape=_common_shape([a.shape, b.shape]),
            has_nulls=a.has_nulls or b.has_nulls,
            image_format=a.image_format and b.image_format and max(a.image_format, b.image_format),
        )
        for a, b in zip(one, other, strict=True)
    )
