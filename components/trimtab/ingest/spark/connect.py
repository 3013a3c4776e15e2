"""What a session of Spark Connect does in another way. It has no context, and analyses a frame anew at each use."""

import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from trimtab.ingest.spark import internals
from trimtab.ingest.spark.names import quoted

_NO_CONNECTOR = re.compile("No FileSystem for scheme|ClassNotFoundException")


def is_connect(spark: object) -> bool:
    return not isinstance(spark, SparkSession)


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


def queried(spark: SparkSession, sql: str, views: Mapping[str, DataFrame], parameters: dict[str, Any]) -> DataFrame:
    """The result keeps to these views, also once a later query has given their names to other frames."""
    names = {name: f"_trimtab_{secrets.token_hex(8)}" if is_connect(spark) else name for name in views}
    for name, view in views.items():
        view.createOrReplaceTempView(names[name])
    if is_connect(spark):
        tables = ", ".join(f"{quoted(name)} AS (SELECT * FROM {own})" for name, own in names.items())
        sql = f"WITH {tables} ({sql.rstrip().rstrip(';')}\n)"
    return analysed(spark.sql(sql, args=parameters))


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
