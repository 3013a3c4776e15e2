"""Reads a database table, in parallel where a partition column is given."""

import re
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.errors import InputError, suggest
from trimtab.ingest.spark.internals import quoted_for_database

# With no fetch size, some drivers hold a whole result in memory.
_DEFAULTS = {"fetchsize": 10_000}
_MOST_CONNECTIONS = 8
_PARTITIONING = ("partitioncolumn", "lowerbound", "upperbound", "numpartitions")
_READ_HERE = (*_PARTITIONING, *_DEFAULTS, "url", "dbtable", "query", "customschema")


def read_jdbc(spark: SparkSession, options: dict[str, Any], place: str) -> DataFrame:
    # The others go to the driver, which may mind their letter case.
    options = _DEFAULTS | {key.lower() if key.lower() in _READ_HERE else key: value for key, value in options.items()}
    if "partitioncolumn" not in options:
        return _load(spark, options)
    if query := options.pop("query", None):
        # Spark partitions only a table or a subquery.
        options["dbtable"] = f"({re.sub(r'[; ]+$', '', query.strip())}\n) trimtab_query"
    options.setdefault("numpartitions", min(_MOST_CONNECTIONS, spark.sparkContext.defaultParallelism))
    if "lowerbound" in options and "upperbound" in options:
        return _load(spark, options)
    whole = {key: value for key, value in options.items() if key not in _PARTITIONING}
    bounds = _bounds(spark, whole, str(options["partitioncolumn"]), place)
    return _load(spark, {**bounds, **options} if bounds else whole)


def _bounds(spark: SparkSession, options: dict[str, Any], name: str, place: str) -> dict[str, str]:
    """The database works them out. There are none if the column has no value."""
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
    quoted = quoted_for_database(spark, options["url"], column.name)
    query = f"(SELECT MIN({quoted}) AS lowest, MAX({quoted}) AS highest FROM {options['dbtable']}) trimtab_bounds"
    ends = _load(spark, {**options, "dbtable": query, "customschema": ""}).toDF("lowerbound", "upperbound")
    texts = [(F.floor(end).cast("long") if is_number else F.col(end)).cast("string") for end in ends.columns]
    [row] = ends.select(*texts).collect()
    return {} if None in row else dict(zip(ends.columns, row, strict=True))


def _load(spark: SparkSession, options: dict[str, Any]) -> DataFrame:
    return spark.read.format("jdbc").options(**options).load()
