"""Starts Spark, and words its errors."""

import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, IllegalArgumentException, PySparkException
from pyspark.sql import SparkSession

from trimtab.errors import InputError, StepFailed
from trimtab.serving.columns import ColumnError
from trimtab.spec.pipeline import Pipeline
from trimtab.store.source_files import find_files

_DEFAULTS = {
    "spark.driver.memory": "3g",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    # Or a timestamp in a file would mean another time on each machine.
    "spark.sql.session.timeZone": "UTC",
    # Or a CSV row with too many cells would pass whenever the query leaves some columns out.
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.legacy.javaCharsets": "true",
    # Rows may hold large tensors.
    "spark.sql.inMemoryColumnarStorage.batchSize": "1024",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    "spark.sql.parquet.columnarReaderBatchSize": "1024",
    "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
}
_SMALL_SOURCE_BYTES = 8 << 20
# Spark's error conditions that the same data and query would give again.
_BAD_INPUT = re.compile(
    r"\[(MALFORMED_\w+|CAST_\w+|CANNOT_PARSE_\w+|DIVIDE_BY_ZERO|ARITHMETIC_OVERFLOW|INVALID_ARRAY_INDEX\w*"
    r"|NUMERIC_VALUE_OUT_OF_RANGE|DATA_SOURCE_NOT_FOUND|PARQUET_\w+|CANNOT_READ_FILE_FOOTER|USER_RAISED_EXCEPTION|CANNOT_MERGE_\w+"
    r"|FAILED_READ_FILE\.(?:CANNOT_READ_FILE_FOOTER|PARQUET_\w+))[\w.]*\] (.*)"
)
_BAD_FILE_OR_OPTION = re.compile(
    r"\w+ flag can be true or false|CSV header does not conform.*|Unexpected end of input stream"
    r"|\w+ should be an integer"
)


@contextmanager
def spark_session(pipeline: Pipeline) -> Iterator[SparkSession]:
    is_local = pipeline.spark.master.startswith("local")
    if is_local:
        os.environ["PYSPARK_PYTHON"] = sys.executable
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    # Spark reads this setting only under spark-submit.
    if python := pipeline.spark.conf.get("spark.pyspark.python"):
        os.environ["PYSPARK_PYTHON"] = str(python)
    builder = SparkSession.builder.master(pipeline.spark.master).appName(f"trimtab-{pipeline.name}")
    settings = {**_DEFAULTS, **(_local_defaults(pipeline) if is_local else _cluster_defaults()), **pipeline.spark.conf}
    for key, value in settings.items():
        builder = builder.config(key, value)
    try:
        spark = builder.getOrCreate()
    except (PySparkException, Py4JJavaError) as error:
        raise InputError(
            f"Spark did not start: {_first_line(error)} Check spark.master and spark.conf, and that Java is 17 or 21."
        ) from None
    try:
        yield spark
    finally:
        spark.stop()


@contextmanager
def worded_errors(place: str) -> Iterator[None]:
    """Turns what Spark or an executor raises into a message that starts with `place`."""
    try:
        yield
    except ColumnError as error:
        raise InputError(f"{place}: {error}") from None
    except (AnalysisException, IllegalArgumentException) as error:
        raise InputError(f"{place}: {_first_line(error)}") from None
    except (PySparkException, Py4JJavaError) as error:
        text = str(error)
        if ours := re.findall(r"(?:ColumnError|InputError): (.*)", text):
            raise InputError(f"{place}: {ours[-1]}") from None
        if absent := re.search(r"No module named '(trimtab|pyarrow|numpy|pandas|pydantic)", text):
            raise InputError(
                f"Spark's executors lack {absent[1]}. Install Trimtab on them, and name that Python in "
                "spark.conf as spark.pyspark.python."
            ) from None
        if fault := _BAD_FILE_OR_OPTION.search(text):
            raise InputError(f"{place}: {_tidy(fault[0])} Check the files and the reader's options.") from None
        if pattern := re.search(r"Input Pattern (.*) matches 0 files", text):
            # Spark expands the path of a multi-line file twice, so no escaping helps.
            raise InputError(f"{place}: Spark takes {pattern[1]} for a pattern. Rename it without []{{}}*?.") from None
        if causes := _BAD_INPUT.findall(text):
            file = re.search(r"while reading file (?:file://)?(\S+?)\.?\s", text)
            condition, message = causes[-1]
            advice = (
                "Correct the row, or set the reader's options (such as sep, quote or multiLine)."
                if condition.startswith("MALFORMED")
                else "Correct the data or the query."
            )
            raise InputError(f"{place}: {f'{file[1]}: ' if file else ''}{_tidy(message)} {advice}") from None
        print(text, file=sys.stderr)
        last_cause = re.findall(r"^(?:Caused by: |: )?([\w.]+(?:Error|Exception): .*)", text, re.MULTILINE)
        raise StepFailed(f"Spark failed: {_tidy(last_cause[-1]) if last_cause else _first_line(error)}") from None


def _local_defaults(pipeline: Pipeline) -> dict[str, str]:
    settings = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    # Made for throughput, where the default collector spends a core on keeping pauses short.
    settings["spark.driver.defaultJavaOptions"] = "-XX:+UseParallelGC"
    listings = [find_files(pipeline, name) for name in pipeline.source.tables()]
    if all(listings) and sum(i.size for files in listings for i in (files or {}).values()) < _SMALL_SOURCE_BYTES:
        # The job ends before the JVM's optimising compiler would have paid for itself.
        settings["spark.driver.defaultJavaOptions"] += " -XX:TieredStopAtLevel=1"
        settings["spark.sql.shuffle.partitions"] = "16"
    return settings


def _cluster_defaults() -> dict[str, str]:
    # Executors call the driver back, and a pod's name does not resolve outside that pod.
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    return {"spark.driver.host": socket.gethostbyname(socket.gethostname())} if in_pod else {}


def _first_line(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if line.strip() and "error occurred while calling" not in line]
    return _tidy(lines[0] if lines else type(error).__name__)


def _tidy(message: str) -> str:
    message = re.sub(r"^(: )?(\[[\w.]+\] )?| ?SQLSTATE: \w+", "", message.strip())
    return message[:600].rstrip(".; ") + "."
