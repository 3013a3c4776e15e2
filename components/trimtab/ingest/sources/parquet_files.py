"""Has the executors read Parquet through PyArrow, where Spark's own reader cannot or would give other rows."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from trimtab.dataset.parquet.row_groups import ForeignFile, read_row_group
from trimtab.dataset.parquet.table import ParquetTable
from trimtab.dataset.stream.data_files import OpenFiles, naming_damage
from trimtab.ingest.sources.pieces import in_runs, read_pieces, spark_type

_PIECE_BYTES = 32 << 20
_BATCH_BYTES = 8 << 20

_Group = tuple[int, int]
"""A row group's index, and how many of its rows to read at a time."""


def read_parquet(spark: SparkSession, table: ParquetTable) -> DataFrame:
    """The rows come in the order of the files."""
    # Only Spark's own description says which structs are vectors.
    stored = [field for header in table.headers for field in json.loads(header.spark_schema or "{}").get("fields", [])]
    vectors = {f["name"]: T.StructField.fromJson(f) for f in stored if _is_vector(f["type"])}
    root, columns = table.root, list(table.schema)
    schema = T.StructType([vectors.get(c.name) or T.StructField(c.name, spark_type(c.name, c.type)) for c in columns])

    def read(piece: tuple[ForeignFile, list[_Group]]) -> Iterator[pa.Table]:
        (file, groups), files = piece, OpenFiles(root)
        for group, batch_rows in groups:
            with naming_damage(root / file.path, group):
                yield from map(pa.table, read_row_group(files, file, group, columns, batch_rows))

    pieces = []
    for file, footer in zip(table.files, table.footers, strict=True):
        sizes = {index: size for index, size in enumerate(footer.group_bytes) if file.row_groups[index]}
        groups = [(index, _batch_rows(file.stored_rows[index], size)) for index, size in sizes.items()]
        pieces += [(file, run) for run in in_runs(groups, list(sizes.values()), _PIECE_BYTES)]
    return read_pieces(spark, pieces, read, schema, sum(sum(footer.group_bytes) for footer in table.footers))


def _batch_rows(rows: int, size_bytes: int) -> int:
    return min(65_536, max(16, _BATCH_BYTES * rows // max(1, size_bytes)))


def _is_vector(description: Any) -> bool:
    return isinstance(description, dict) and description.get("pyClass") == "pyspark.ml.linalg.VectorUDT"
