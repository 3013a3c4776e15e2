"""What a session of Spark Connect does in another way. It has no context, and analyses a frame anew at each use."""

import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import pyspark
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from trimtab.errors import InputError
from trimtab.ingest.spark import internals
from trimtab.ingest.spark.names import positional

_OLDEST = (4, 2)
_NO_CONNECTOR = re.compile("No FileSystem for scheme|ClassNotFoundException")


def is_connect(spark: object) -> bool:
    return not isinstance(spark, SparkSession)


def require_recent(spark: Any) -> None:
    """A client sends a server whatever it knows itself, so an older server would fail late, and an older client too."""
    for part, version in (("server", spark.version), ("client", pyspark.__version__)):
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
            raise InputError(
                f"This Spark Connect {part} is of Spark {version}, and Trimtab needs 4.2 or later on both sides. "
                "Upgrade it, or use a session that is not of Connect."
            )


def analysed(frame: DataFrame) -> DataFrame:
    """Raises now what a frame of Spark Connect would raise at its first use."""
    _ = frame.schema
    return frame


def with_columns(frame: DataFrame, columns: dict[str, Column]) -> DataFrame:
    """As `withColumns`, which Spark Connect refuses for no columns."""
    return frame.withColumns(columns) if columns else frame


def parallelism(spark: SparkSession) -> int:
    if not is_connect(spark):
        return spark.sparkContext.defaultParallelism
    return spark.range(1 << 16).select(F.spark_partition_id()).distinct().count()


def shared(spark: SparkSession, value: Any) -> Any:
    """An object whose `value` the executors can read."""
    return SimpleNamespace(value=value) if is_connect(spark) else spark.sparkContext.broadcast(value)


def send_archive(spark: SparkSession, file: str) -> None:
    """The executors unpack it, under its own name, in the folder of `SparkFiles`."""
    spark.addArtifacts(file, archive=True) if is_connect(spark) else spark.sparkContext.addArchive(file)


def has_connector(spark: SparkSession, uri: str) -> bool:
    if not is_connect(spark):
        return internals.has_file_system(spark, uri.partition("://")[0])
    try:
        analysed(spark.read.format("binaryFile").load("/".join([*uri.split("/")[:3], "_trimtab_absent"])))
    except PySparkException as error:
        return not _NO_CONNECTOR.search(str(error))
    return True


@contextmanager
def pinned(frame: DataFrame) -> Iterator[DataFrame]:
    """For the while, the frame as it is analysed now. Each later analysis would give `rand()` another seed."""
    if not is_connect(frame.sparkSession):
        yield frame
        return
    name, same = _as_view(frame)
    try:
        yield same
    finally:
        frame.sparkSession.catalog.dropTempView(name)


def queried(spark: SparkSession, sql: str, views: Mapping[str, DataFrame], parameters: dict[str, Any]) -> DataFrame:
    """The result keeps to these views, also once a later query has given their names to other frames."""
    for name, view in views.items():
        view.createOrReplaceTempView(name)
    rows = spark.sql(sql, args=parameters)
    return _as_view(rows)[1] if is_connect(spark) else rows


def _as_view(frame: DataFrame) -> tuple[str, DataFrame]:
    """A view keeps its analysed plan."""
    positional(frame).createTempView(name := f"_trimtab_{secrets.token_hex(8)}")
    return name, frame.sparkSession.table(name).toDF(*frame.columns)


@contextmanager
def tagged_jobs(spark: SparkSession, tag: str) -> Iterator[None]:
    """For the jobs that this thread starts."""
    context = None if is_connect(spark) else spark.sparkContext
    context.addJobTag(tag) if context else spark.addTag(tag)
    try:
        yield
    finally:
        context.removeJobTag(tag) if context else spark.removeTag(tag)


def cancel_jobs(spark: SparkSession, tag: str) -> None:
    spark.interruptTag(tag) if is_connect(spark) else spark.sparkContext.cancelJobsWithTag(tag)
