"""Asks Spark what only it knows about a table with a log: whether it has the format's jar, and what it can list."""

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from trimtab.serving.columns import ColumnError
from trimtab.store.tables.discovery import ICEBERG_FILE, MARKERS

_LOGS = {"delta": MARKERS["delta"], "hudi": MARKERS["hudi"], "iceberg": f"{MARKERS['iceberg']}/*{ICEBERG_FILE}"}


def has_jar(spark: SparkSession, kind: str) -> bool:
    try:
        spark.read.format(kind).load()
    except (PySparkException, Py4JJavaError) as error:  # A format that Spark has complains of the missing path.
        return "DATA_SOURCE_NOT_FOUND" not in str(error)
    return True


def refuse_table(spark: SparkSession, path: str) -> None:
    """For a folder that only Spark can list, and that is about to be read as plain Parquet."""
    for kind, log in _LOGS.items():
        try:
            spark.read.format("binaryFile").load(f"{path.rstrip('/')}/{log}")
        except AnalysisException:
            continue
        raise ColumnError(f"as Parquet, the table at {path} would give its deleted rows too. Set format: {kind}.")
