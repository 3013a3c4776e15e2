"""Stores the caller's frame as Parquet, which fixes its rows: a run reads its source more than once.

A Spark frame may give other rows each time that it is computed.
"""

import hashlib
import secrets
import sys
from typing import Any

import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.pandas_frames import is_pandas, to_arrow
from trimtab.errors import InputError
from trimtab.ingest.sources.connectors import connector_path
from trimtab.ingest.spark.connect import require_recent, with_columns
from trimtab.ingest.spark.errors import worded_errors
from trimtab.ingest.spark.names import positional, quoted
from trimtab.ingest.spark.session import is_on_this_machine
from trimtab.ingest.splitting.ordering import content_hash
from trimtab.store.clouds import cloud_of
from trimtab.store.json_values import digest
from trimtab.store.location import Location

_DIGEST_FILE = "_digest.json"
_GROUP_BYTES = 32 << 20


def as_frame(frame: Any, place: str, may_stream: bool = False) -> Any:
    """Returns a Spark or pandas frame, and raises for anything else."""
    if "pyspark.pandas" in sys.modules and isinstance(frame, sys.modules["pyspark.pandas"].DataFrame):
        return frame.to_spark()
    if is_pandas(frame):
        return frame
    if type(frame).__module__.startswith("pyspark.sql.connect."):
        require_recent(frame.sparkSession)
    if not isinstance(frame, DataFrame):
        way = "For files or a table, pass spark.read's frame of them, or call trimtab.run."
        raise InputError(
            f"{place} is a {type(frame).__module__}.{type(frame).__name__}. Pass a Spark or pandas DataFrame that has "
            f"the features and the label as columns. {way if isinstance(frame, str) else ''}".strip()
        )
    if frame.isStreaming and not may_stream:
        raise InputError(f"{place} is a stream, which has no end. Pass the frame that spark.read gives for its table.")
    return frame


def stored(frame: Any, parent: Location, may_repeat: bool) -> Location:
    """Writes the rows to a new folder below `parent`. The executors write a Spark frame's.

    With `may_repeat`, an earlier folder with the same rows, in any order, is returned in its place.
    """
    folder = parent / f"frame-{secrets.token_hex(8)}"
    try:
        _write_pandas(frame, folder) if is_pandas(frame) else _write_spark(frame, folder)
        if not may_repeat:
            return folder
        found = _digest(frame, folder)
    except BaseException:
        folder.delete_folder()
        raise
    for name in parent.children():
        if name.startswith("frame-") and (parent / name / _DIGEST_FILE).read_json() == found:
            folder.delete_folder()
            return parent / name
    (folder / _DIGEST_FILE).write_json(found)
    return folder


def is_on_cluster(frame: Any) -> bool:
    return not is_pandas(frame) and not is_on_this_machine(frame.sparkSession)


def _write_pandas(frame: Any, folder: Location) -> None:
    table = to_arrow(frame)
    if not len(table):
        raise InputError("The frame has no rows. Pass one with rows in it.")
    with (folder / "rows.parquet").open_write() as file:
        pq.write_table(table, file, row_group_size=max(1, _GROUP_BYTES * len(table) // max(1, table.nbytes)))


def _write_spark(frame: DataFrame, folder: Location) -> None:
    names = [name.lower() for name in frame.columns]
    if repeated := [name for name in frame.columns if names.count(name.lower()) > 1]:
        raise InputError(f"The frame has two columns named '{repeated[0]}'. Rename or drop one.")
    # Parquet has no type for a column of nulls alone.
    untyped = [column.name for column in frame.schema if isinstance(column.dataType, T.NullType)]
    casts = {name: F.col(quoted(name)).cast("double") for name in untyped}
    with worded_errors("The frame"):
        with_columns(frame, casts).write.parquet(_for_spark(frame, folder))
    if not any(name.endswith(".parquet") for name in folder.files()):
        raise InputError(
            f"Spark wrote the frame to {folder}, and this machine finds no rows there. Pass a `store` that the "
            "executors and this machine share, such as s3://BUCKET/trimtab or a mounted volume."
        )


def _for_spark(frame: DataFrame, folder: Location) -> str:
    # With no scheme, a cluster would take the path for one in HDFS.
    if path := f"file://{folder}" if folder.is_local else connector_path(frame.sparkSession, folder.uri):
        return path
    cloud = cloud_of(folder.uri)
    raise InputError(
        f"This Spark session has no connector for {folder.uri.partition(':')[0]}://. Start it with one"
        f"{f', such as {cloud.connector} in spark.jars.packages' if cloud else ''}, or pass a `store` on a volume that "
        "the executors share."
    )


def _digest(frame: Any, folder: Location) -> str:
    if is_pandas(frame):
        with (folder / "rows.parquet").open_read() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    with worded_errors("The frame"):
        rows = positional(frame.sparkSession.read.parquet(_for_spark(frame, folder)))
        [[count, total]] = rows.agg(F.count("*"), F.sum(content_hash(rows.schema.fields).cast("decimal(38)"))).collect()
    return digest([frame.schema.json(), count, str(total)])
