"""Every use of what pyspark does not publish. A test fails when one of them moves."""

import inspect
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import types as T
from pyspark.sql.pandas import types as conversions


def to_arrow_schema(schema: T.StructType) -> pa.Schema:
    """The schema of the batches that Spark hands to Python, with its timestamps in UTC."""
    convert: Any = conversions.to_arrow_schema
    # Spark 4.1 takes no zone, and always gives UTC.
    return convert(schema, **{"timezone": "UTC"} if "timezone" in inspect.signature(convert).parameters else {})


def from_arrow_schema(schema: pa.Schema) -> T.StructType:
    return conversions.from_arrow_schema(schema, prefer_timestamp_ntz=True)


def from_arrow_type(kind: pa.DataType) -> T.DataType:
    """Raises a TypeError for a type that Spark lacks."""
    return conversions.from_arrow_type(kind, prefer_timestamp_ntz=True)


def cast_or_null(values: Column, kind: T.DataType | str) -> Column:
    """`Column.try_cast`, for Spark 3.5."""
    java, cast = _java(SparkSession.active()), values.cast(kind)._jc.expr()  # type: ignore[operator]
    expressions: Any = java.org.apache.spark.sql.catalyst.expressions
    lenient = expressions.Cast(cast.child(), cast.dataType(), cast.timeZoneId(), expressions.EvalMode.TRY())
    return Column(java.org.apache.spark.sql.Column(lenient))


def collected_as_arrow(frame: Any) -> pa.Table:
    """`DataFrame.toArrow`, for Spark 3.5."""
    batches = frame._collect_as_arrow()
    return pa.Table.from_batches(batches) if batches else to_arrow_schema(frame.schema).empty_table()


def session_settings(spark: SparkSession) -> dict[str, str]:
    if hasattr(spark.conf, "getAll"):
        return dict(spark.conf.getAll)
    settings = spark._jsparkSession.conf().getAll()
    return dict(_java(spark).scala.collection.JavaConverters.mapAsJavaMap(settings))


@contextmanager
def impatient(spark: Any) -> Iterator[None]:
    """A Connect server that does not answer is given up after some seconds, and not after ten minutes."""
    from pyspark.sql.connect.client.retries import DefaultPolicy

    usual = spark.client.get_retry_policies()
    spark.client.set_retry_policies([DefaultPolicy(max_retries=5)])
    try:
        yield
    finally:
        spark.client.set_retry_policies(usual)


def java_process(spark: SparkSession) -> "subprocess.Popen[bytes] | None":
    """The process of the session's JVM, or None if Python did not start it."""
    return getattr(spark.sparkContext._gateway, "proc", None)


def java_causes(error: Exception) -> list[tuple[str, str]]:
    """The class and message of each Java exception behind `error`, the outermost first."""
    cause, found = getattr(error, "java_exception", None) or getattr(error, "_origin", None), []
    with suppress(Py4JError, OSError):
        while cause is not None:
            name, _, message = str(cause.toString()).partition(": ")
            found.append((name, message))
            cause = cause.getCause()
    return found


def has_file_system(spark: SparkSession, scheme: str) -> bool:
    """Whether Hadoop has a connector for URIs of this scheme."""
    settings = spark.sparkContext._jsc.hadoopConfiguration()
    try:
        _java(spark).org.apache.hadoop.fs.FileSystem.getFileSystemClass(scheme, settings)
    except (Py4JJavaError, PySparkException):
        return False
    return True


def quoted_for_database(spark: SparkSession, url: str, name: str) -> str:
    """The name as the database at this JDBC URL quotes it."""
    return str(_java(spark).org.apache.spark.sql.jdbc.JdbcDialects.get(url).quoteIdentifier(name))


@contextmanager
def worker_python(spark: SparkSession, executable: str) -> Iterator[None]:
    """Functions that are sent to the executors meanwhile run in this Python."""
    context = spark.sparkContext
    before, context.pythonExec = context.pythonExec, executable
    try:
        yield
    finally:
        context.pythonExec = before


def analysed_plan(frame: DataFrame) -> Any:
    """The frame's logical plan, a Java object whose nodes `lineage` reads."""
    return frame._jdf.queryExecution().analyzed()


def frame_of_plan(spark: SparkSession, plan: Any) -> DataFrame:
    package = _java(spark).org.apache.spark.sql
    datasets = package.Dataset if spark.version.startswith("3.") else package.classic.Dataset
    return DataFrame(datasets.ofRows(spark._jsparkSession, plan), spark)


def scala_sequence(spark: SparkSession, items: Sequence[Any]) -> Any:
    return _java(spark).PythonUtils.toSeq(list(items))


def _java(spark: SparkSession) -> Any:
    return spark._jvm
