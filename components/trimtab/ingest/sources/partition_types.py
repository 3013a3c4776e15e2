"""Gives partition columns the types that lose nothing. Spark alone takes the folders `007` and `7` for one number."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.ingest.sources.pieces import spark_type
from trimtab.ingest.sources.source_table import SourceTable
from trimtab.ingest.spark.names import quoted
from trimtab.store.location import Location
from trimtab.store.partitions import depth_of, partition_texts, segments, typed

_INFERENCE = "spark.sql.sources.partitionColumnTypeInference.enabled"


def with_partition_types(
    spark: SparkSession,
    read: Callable[[], SourceTable],
    base: str,
    files: Sequence[Location],
    declared: Mapping[str, pa.DataType],
) -> SourceTable:
    """Calls `read` a second time if Spark chose another type for a folder's column below `base`.

    `files` is empty where only Spark can list them. `declared` has the types of columns that are in the files too.
    """
    table, depth = read(), depth_of(base)
    if not table.has_files or str(spark.conf.get(_INFERENCE)).lower() != "true":
        return table
    uris = [file.uri for file in files] or map(unquote, table.rows.inputFiles())
    texts = partition_texts(["/".join(segments(uri)[depth:]) for uri in uris])
    found = {column.name: column.dataType for column in table.rows.schema if column.name in texts}
    types = {name: spark_type(name, typed(name, texts[name], declared.get(name)).type) for name in found}
    if types == found:
        return table
    spark.conf.set(_INFERENCE, "false")
    try:
        table = read()
    finally:
        spark.conf.set(_INFERENCE, "true")
    casts = {name: F.col(quoted(name)).cast(kind) for name, kind in types.items() if kind != T.StringType()}
    return replace(table, rows=table.rows.withColumns(casts))
