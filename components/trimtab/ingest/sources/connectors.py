"""Sources that Spark reads through a connector's jar: object stores, tables with a log, and databases."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkFiles
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.errors import InputError, suggest
from trimtab.ingest.spark.connect import analysed, has_connector, is_connect, parallelism
from trimtab.ingest.spark.internals import quoted_for_database
from trimtab.ingest.spark.names import quoted
from trimtab.ingest.spark.session import is_on_this_machine
from trimtab.serving import ColumnError
from trimtab.store.clouds import cloud_of
from trimtab.store.location import Location
from trimtab.store.tables.discovery import ICEBERG_FILE, MARKERS

_COPIES_AT_ONCE = 8

_LOGS = {"delta": MARKERS["delta"], "hudi": MARKERS["hudi"], "iceberg": f"{MARKERS['iceberg']}/*{ICEBERG_FILE}"}

# With no fetch size, some drivers hold a whole result in memory.
_DEFAULTS = {"fetchsize": 10_000}
_MOST_CONNECTIONS = 8
_PARTITIONING = ("partitioncolumn", "lowerbound", "upperbound", "numpartitions")
_READ_HERE = (*_PARTITIONING, *_DEFAULTS, "url", "dbtable", "query", "customschema")


def connector_path(spark: SparkSession, path: str) -> str | None:
    """The path as Spark's connector takes it, or None if there is no connector."""
    scheme, _, rest = path.partition("://")
    spellings = [path, f"s3a://{rest}"] if scheme == "s3" else [path]
    return next((uri for uri in spellings if has_connector(spark, uri)), None)


def local_copy(spark: SparkSession, root: Location, files: Sequence[Location], kind: str) -> Location:
    """A folder that stands for `root`, among Spark's scratch files, which go when it stops."""
    if not is_on_this_machine(spark) and (cloud := cloud_of(root.uri)):
        raise ColumnError(
            f"a Spark cluster reads {kind} on {cloud.name} only through a connector, which it lacks. Add "
            f"{cloud.connector} to spark.jars.packages in spark.conf, or store the rows as Parquet."
        )
    folder = Location(tempfile.mkdtemp(dir=SparkFiles.getRootDirectory()))

    def copy(file: Location) -> None:
        name = file.uri.removeprefix(root.uri).lstrip("/")
        if ".." in name.split("/"):
            raise ColumnError(f"{file} has '..' in its name. Rename it.")
        with file.open_read() as source, (folder / name).open_write() as target:
            shutil.copyfileobj(source, target, 8 << 20)

    with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
        list(pool.map(copy, files))
    return folder


def has_jar(spark: SparkSession, kind: str) -> bool:
    try:
        analysed(spark.read.format(kind).load())
    except (PySparkException, Py4JJavaError) as error:  # A format that Spark has complains of the missing path.
        return "DATA_SOURCE_NOT_FOUND" not in str(error)
    return True


def refuse_table(spark: SparkSession, path: str) -> None:
    """For a folder that only Spark can list, and that is about to be read as plain Parquet."""
    for kind, log in _LOGS.items():
        try:
            analysed(spark.read.format("binaryFile").load(f"{path.rstrip('/')}/{log}"))
        except AnalysisException:
            continue
        raise ColumnError(f"as Parquet, the table at {path} would give its deleted rows too. Set format: {kind}.")


def read_jdbc(spark: SparkSession, options: dict[str, Any], place: str) -> DataFrame:
    """Reads a database table, in parallel where a partition column is given.

    Unless the options say otherwise, the database is asked for the bounds, there are as many parts as Spark has cores,
    up to `_MOST_CONNECTIONS`, and each part is a query of its own.
    """
    # The others go to the driver, which may mind their letter case.
    options = _DEFAULTS | {key.lower() if key.lower() in _READ_HERE else key: value for key, value in options.items()}
    if "partitioncolumn" not in options:
        return _load(spark, options)
    if query := options.pop("query", None):
        # Spark partitions only a table or a subquery.
        options["dbtable"] = f"({re.sub(r'[; ]+$', '', query.strip())}\n) trimtab_query"
    options.setdefault("numpartitions", min(_MOST_CONNECTIONS, parallelism(spark)))
    if "lowerbound" in options and "upperbound" in options:
        return _load(spark, options)
    whole = {key: value for key, value in options.items() if key not in _PARTITIONING}
    bounds = _bounds(spark, whole, str(options["partitioncolumn"]), place)
    return _load(spark, {**bounds, **options} if bounds else whole)


def _bounds(spark: SparkSession, options: dict[str, Any], name: str, place: str) -> dict[str, str]:
    """The database works them out, unless only a Connect server knows how it quotes a name.

    There are none if the column has no value.
    """
    schema = _load(spark, options).schema
    column = next((column for column in schema if column.name.lower() == name.strip('"`[]').lower()), None)
    if not column:
        hint = suggest(name, schema.names)
        raise InputError(f"{place}.options.partitionColumn: the table has no column '{name}'. {hint}")
    is_number = isinstance(column.dataType, T.NumericType)
    if not is_number and not isinstance(column.dataType, T.DateType | T.TimestampType):
        raise InputError(
            f"{place}.options.partitionColumn: '{column.name}' has type {column.dataType.simpleString()}. "
            "Choose a column of numbers, dates or timestamps."
        )
    if is_connect(spark):
        ends = _load(spark, options).agg(F.min(quoted(column.name)), F.max(quoted(column.name)))
    else:
        own = quoted_for_database(spark, options["url"], column.name)
        query = f"(SELECT MIN({own}) AS lowest, MAX({own}) AS highest FROM {options['dbtable']}) trimtab_bounds"
        ends = _load(spark, {**options, "dbtable": query, "customschema": ""})
    ends = ends.toDF("lowerbound", "upperbound")
    texts = [(F.floor(end).cast("long") if is_number else F.col(end)).cast("string") for end in ends.columns]
    [row] = ends.select(*texts).collect()
    return {} if None in row else dict(zip(ends.columns, row, strict=True))


def _load(spark: SparkSession, options: dict[str, Any]) -> DataFrame:
    return analysed(spark.read.format("jdbc").options(**options).load())
