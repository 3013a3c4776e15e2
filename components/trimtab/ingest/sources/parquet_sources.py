"""Reads a Parquet source with Spark's reader where that gives every row and value, and else through PyArrow.

PyArrow is needed where a column's type differs between files, for types and codecs that Spark lacks, and where files
lie outside regular partition folders. Spark can then skip no column or row group for `sql`, and a bad row's file is not
named. With any option but `basePath` and `mergeSchema: true`, Spark's reader chooses the files and merges their types.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.parquet.arrow_types import is_tensor, members, plain_type
from trimtab.dataset.parquet.footers import ForeignFile, Header, read_footer, read_row_group
from trimtab.dataset.parquet.table import ParquetTable, open_files
from trimtab.dataset.stream.data_files import OpenFiles, naming_damage
from trimtab.ingest.sources.pieces import MOST_DIGITS, in_runs, read_pieces, spark_type
from trimtab.ingest.sources.source_table import Reading, SourceTable
from trimtab.ingest.spark.connect import is_connect, with_columns
from trimtab.ingest.spark.names import quoted
from trimtab.store.location import Location
from trimtab.store.partitions import depth_of, partition_texts, partition_values, segments, typed
from trimtab.store.source_files import root_folder

WithSpark = Callable[[Mapping[str, pa.DataType]], SourceTable]
"""Reads the source with Spark's reader. It takes the types that the files give to their columns."""

_SPARKS_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD", "LZ4", "LZ4_RAW"}
_OWN_RULES = ("spark.sql.files.ignoreCorruptFiles", "spark.sql.caseSensitive")
# Hadoop refuses a colon in a file's name, and Spark an empty key or value. It takes escaped UTF-8 for Latin-1.
_MISREAD_NAME = re.compile(r":|=/|(^|/)=|%[89a-f][0-9a-f]", re.I)

_PIECE_BYTES = 32 << 20
_BATCH_BYTES = 8 << 20

_Group = tuple[int, int]
"""A row group's index, and how many of its rows to read at a time."""

_INFERENCE = "spark.sql.sources.partitionColumnTypeInference.enabled"
_WANTED_INFERENCE = "trimtab.partitionColumnTypeInference"


def read_parquet_source(
    spark: SparkSession, path: str, files: Sequence[Location], options: Mapping[str, Any], with_spark: WithSpark | None
) -> SourceTable:
    """`files` are those behind `path`. `with_spark` is None where Spark has no connector for them."""
    own = {key: value for key, value in options.items() if (key, str(value).lower()) != ("mergeschema", "true")}
    has_own_rules = any(str(spark.conf.get(key)).lower() == "true" for key in _OWN_RULES)
    if with_spark and (own.keys() - {"basepath"} or has_own_rules):
        # These may choose among the files, so that only Spark knows which are part of the table.
        first = read_footer(next((file for file in files if file.name.endswith(".parquet")), files[0])).header
        if _spark_knows(first):
            return _with_times(with_spark({}), [first])
    root = root_folder(path)
    depth = depth_of(str(own.pop("basepath", path))) - depth_of(root.uri)
    for _ in range(-depth):
        root = root.parent
    names, depth = [file.uri.removeprefix(root.uri).lstrip("/") for file in files], max(0, depth)
    table = open_files(root, names, with_counts=False, base_depth=depth)
    names = [name.split("/", depth)[-1] for name in names]
    headers = table.headers
    if with_spark and _are_partitions(names, depth) and all(map(_spark_knows, headers)) and _agree(headers, names[0]):
        return _with_times(with_spark({column.name: column.type for column in table.schema}), headers)
    notes = [unused_options(own)] if own else []
    if len(folders := {_keys(name): name for name in reversed(names)}) > 1:
        one, other = sorted(folders.values())[:2]
        notes.append(f"All files are read, both those like {one} and those like {other}. A glob chooses among them.")
    return SourceTable(read_parquet(spark, table), False, Reading(notes=notes))


def unused_options(options: Mapping[str, Any]) -> str:
    return f"These files are not read by Spark's reader, so its options have no effect: {', '.join(options)}."


def _keys(name: str) -> tuple[str, ...]:
    """The key of each folder in a relative path. It is empty for a folder that is no partition."""
    return tuple(folder.partition("=")[0] if "=" in folder else "" for folder in name.split("/")[:-1])


def _are_partitions(names: Sequence[str], glob_depth: int) -> bool:
    """Spark passes over files beside partition folders and in other folders, or refuses the table for them.

    It also refuses partition folders below several matches of a glob.
    """
    keys, *others = set(map(_keys, names))
    is_regular = not others and all(keys) and len(set(map(str.lower, keys))) == len(keys)
    return is_regular and not (keys and glob_depth) and not any(map(_MISREAD_NAME.search, names))


def _agree(headers: Sequence[Header], name: str) -> bool:
    """True if each column has one spelling, and one type for Spark. `name` is the path of one of the files."""
    stored = {(column.name, plain_type(column.type)) for header in headers for column in header.schema}
    forms = {(key, spark_type(key, kind), pa.types.is_null(kind), _is_in_nanoseconds(kind)) for key, kind in stored}
    names = [form[0] for form in forms]
    names += partition_values(name).keys() - set(names)
    return len(set(map(str.lower, names))) == len(names)


def _spark_knows(header: Header) -> bool:
    types_are_known = bool(header.spark_schema) or all(_is_known(column.type) for column in header.schema)
    return types_are_known and header.codecs <= _SPARKS_CODECS


def _is_known(kind: pa.DataType, is_inner: bool = False) -> bool:
    """False for a type that Spark's reader refuses, or gives in another form than `spark_type` names."""
    if isinstance(kind, pa.BaseExtensionType):
        is_flat = is_tensor(kind) and len(kind.shape) == 1
        return is_flat and _is_known(kind.storage_type, is_inner)
    if pa.types.is_dictionary(kind):
        return _is_known(kind.value_type, is_inner)
    if pa.types.is_float16(kind) or pa.types.is_time(kind) or (is_inner and _is_in_nanoseconds(kind)):
        return False
    inner = members(kind)
    if pa.types.is_struct(kind) and len({member.name.lower() for member in inner}) < len(inner):
        return False
    return getattr(kind, "precision", 0) <= MOST_DIGITS and all(_is_known(member.type, True) for member in inner)


def _is_in_nanoseconds(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.unit == "ns")


def _with_times(read: SourceTable, headers: Sequence[Header]) -> SourceTable:
    """pandas writes times in nanoseconds, which Spark reads only as integers."""
    times = {column.name for header in headers for column in header.schema if _is_in_nanoseconds(column.type)}
    as_integers = [name for name, kind in read.rows.dtypes if kind == "bigint" and name in times]
    as_times = {name: F.expr(f"timestamp_micros({quoted(name)} div 1000)") for name in as_integers}
    return replace(read, rows=with_columns(read.rows, as_times))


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
    infers = str(spark.conf.get(_WANTED_INFERENCE, None) or spark.conf.get(_INFERENCE)).lower()
    # A server reads the files anew at each use of the frame, so there the setting must never change back.
    if is_lazy := is_connect(spark):
        spark.conf.set(_WANTED_INFERENCE, infers)
        spark.conf.set(_INFERENCE, "false")
    table, depth = read(), depth_of(base)
    if not table.has_files or infers != "true":
        return table
    uris = [file.uri for file in files] or map(unquote, table.rows.inputFiles())
    texts = partition_texts(["/".join(segments(uri)[depth:]) for uri in uris])
    found = {column.name: column.dataType for column in table.rows.schema if column.name in texts}
    types = {name: spark_type(name, typed(name, texts[name], declared.get(name)).type) for name in found}
    if types == found:
        return table
    if not is_lazy:
        spark.conf.set(_INFERENCE, "false")
        try:
            table = read()
        finally:
            spark.conf.set(_INFERENCE, "true")
    casts = {name: F.col(quoted(name)).cast(kind) for name, kind in types.items() if kind != T.StringType()}
    return replace(table, rows=with_columns(table.rows, casts))
