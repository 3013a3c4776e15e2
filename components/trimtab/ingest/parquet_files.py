"""Reads Parquet through PyArrow: on S3 where Spark has no connector, and with types that Spark's reader lacks."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from trimtab.ingest.pieces import in_runs, read_pieces, spark_type
from trimtab.serving.columns import ColumnError
from trimtab.store.location import Location
from trimtab.store.pruning import partition_values

_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_PIECE_BYTES = 32 << 20
_BATCH_BYTES = 8 << 20
_FOOTERS_AT_ONCE = 16


def needs_arrow(file: Location) -> bool:
    """Spark refuses half floats."""
    return any("halffloat" in str(column.type) for column in footer(file)[0])


def footer(file: Location) -> tuple[pa.Schema, list[int]]:
    """The columns, and each row group's size in bytes."""
    with _opened(file) as source:
        groups = map(source.metadata.row_group, range(source.num_row_groups))
        return source.schema_arrow, [group.total_byte_size for group in groups]


def read_parquet(spark: SparkSession, root: Location, files: Sequence[Location]) -> DataFrame:
    """With the columns of all files, then those of the partition folders below `root`."""
    with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as pool:
        schemas, sizes = zip(*pool.map(footer, files), strict=True)
    in_folders = _partition_columns([file.uri.removeprefix(root.uri) for file in files])
    types = {column.name: column.type for column in _merged(schemas, root)}
    types |= {name: values.type for name, values in in_folders.items()}
    # Only Spark's own description says which structs are vectors.
    stored = json.loads((schemas[0].metadata or {}).get(_SPARK_SCHEMA, "{}")).get("fields", [])
    vectors = {f["name"]: T.StructField.fromJson(f) for f in stored if _is_vector(f["type"])}
    schema = T.StructType([vectors.get(name) or T.StructField(name, spark_type(name, t)) for name, t in types.items()])

    def read(piece: tuple[Location, list[int], dict[str, pa.Scalar]]) -> Iterator[pa.Table]:
        file, groups, constants = piece
        with _opened(file) as source:
            first = source.metadata.row_group(groups[0])
            batch_rows = min(65_536, max(16, _BATCH_BYTES * first.num_rows // max(1, first.total_byte_size)))
            for batch in source.iter_batches(batch_rows, groups, use_threads=False):
                columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                yield pa.table(columns | {name: pa.repeat(value, len(batch)) for name, value in constants.items()})

    pieces = [
        (file, groups, {name: values[index] for name, values in in_folders.items()})
        for index, file in enumerate(files)
        for groups in in_runs(range(len(sizes[index])), sizes[index], _PIECE_BYTES)
    ]
    return read_pieces(spark, pieces, read, schema, sum(map(sum, sizes)))


@contextmanager
def _opened(file: Location) -> Iterator[pq.ParquetFile]:
    try:
        with file.open_read() as source:
            yield pq.ParquetFile(source, coerce_int96_timestamp_unit="us")
    except (pa.ArrowException, OSError) as error:
        if "NETWORK_CONNECTION" in str(error):
            raise
        why = str(error).strip().rstrip(".")
        raise ColumnError(f"cannot read {file} as Parquet: {why}. Check that it is whole, and readable.") from None


def _merged(schemas: Sequence[pa.Schema], root: Location) -> pa.Schema:
    try:
        return pa.unify_schemas(list(schemas), promote_options="permissive")
    except pa.ArrowException as error:
        raise ColumnError(f"the files in {root} disagree: {error}. Give a column one type in all files.") from None


def _is_vector(description: Any) -> bool:
    return isinstance(description, dict) and description.get("pyClass") == "pyspark.ml.linalg.VectorUDT"


def _partition_columns(names: Sequence[str]) -> dict[str, pa.Array]:
    """A value for each file, in the narrowest type that holds them all."""
    found = [partition_values(name) for name in names]
    columns = {}
    for key in dict.fromkeys(key for values in found for key in values):
        texts = [values.get(key) for values in found]
        text = columns[key] = pa.array([None if value == _NULL_FOLDER else value for value in texts], pa.string())
        for kind in (pa.timestamp("ns"), pa.date32(), pa.float64(), pa.int64(), pa.int32()):
            with suppress(pa.ArrowInvalid):
                columns[key] = text.cast(kind)
    return columns
