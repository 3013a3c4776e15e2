"""Starts and stops Spark, reaches one through Spark Connect, or borrows the one that a user has started."""

import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import pyspark
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from trimtab.errors import InputError, StepFailed
from trimtab.ingest.spark.connect import is_connect, require_recent
from trimtab.ingest.spark.errors import account_of_exit, first_line
from trimtab.ingest.spark.executor_pods import executor_settings, wait_for_an_executor
from trimtab.ingest.spark.internals import impatient, java_process, session_settings, worker_python
from trimtab.ingest.spark.java_options import java_options
from trimtab.spec.pipeline import Settings, SourceSettings
from trimtab.spec.secrets import from_environment
from trimtab.store.source_files import Files, find_files

_DEFAULTS = {
    "spark.driver.memory": "3g",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    # Or Spark 3.5 would turn a value that does not fit its type into a null.
    "spark.sql.ansi.enabled": "true",
    # Or a timestamp in a file would mean another time on each machine.
    "spark.sql.session.timeZone": "UTC",
    # Or a CSV row with too many cells would pass whenever the query leaves some columns out.
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.legacy.javaCharsets": "true",
    # Or each expression costs several more calls to Java, to note which of our lines built it.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    # Or one task would sort all of a category's values, where more than 1,000 of them are kept.
    "spark.sql.optimizer.windowGroupLimitThreshold": str(2**31 - 1),
    # Or an expression that two conditions share is worked out for every row, also where their first halves are false.
    "spark.sql.subexpressionElimination.skipForShortcutExpr": "true",
    # Rows may hold large tensors.
    "spark.sql.inMemoryColumnarStorage.batchSize": "1024",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    "spark.sql.parquet.columnarReaderBatchSize": "1024",
    "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
}
_LOCAL = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    # With one session there is nothing to keep apart, and generated code would look for each class over the network.
    "spark.sql.artifact.isolation.enabled": "false",
}
_SMALL_SOURCE_BYTES, _SHORT_JOB_BYTES = 8 << 20, 64 << 20
# A byte of any other file, such as Parquet or gzip, counts as so many of plain text.
_PACKING, _PLAIN_SUFFIXES = 8, (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson")
_EXIT_SECONDS = 1
# Settings that suit a job to the user's cluster, and change no value.
_TUNING = ("spark.sql.shuffle.", "spark.sql.adaptive.", "spark.sql.files.max", "spark.sql.catalog.")


@contextmanager
def spark_session(pipeline: Settings) -> Iterator[SparkSession]:
    if pipeline.spark.is_connect:
        with _connected(pipeline) as spark:
            yield spark
    else:
        with executor_settings(pipeline) as for_executors, _started(pipeline, for_executors) as spark:
            if for_executors:
                wait_for_an_executor(pipeline, spark.sparkContext.applicationId)
            yield spark


@contextmanager
def _connected(pipeline: Settings) -> Iterator[SparkSession]:
    url = from_environment({"master": pipeline.spark.master}, "spark", only_prefixed=True)["master"]
    try:
        spark = SparkSession.builder.remote(url).create()
    except ImportError as error:
        raise InputError(f"spark.master: {first_line(error)} Install Trimtab with its `connect` extra.") from None
    except PySparkException as error:
        raise InputError(f"spark.master: {first_line(error)} Write it as sc://HOST:PORT.") from None
    with impatient(spark):
        try:
            _ = spark.version
        except PySparkException as error:
            raise StepFailed(f"Spark Connect at {pipeline.spark.master} fails: {first_line(error)}") from None
    try:
        require_recent(spark)
        _read_as_usual(spark, pipeline)
        for key, value in from_environment(pipeline.spark.conf, "spark.conf", only_prefixed=True).items():
            try:
                # A session hands all its settings to Hadoop, under their own names.
                spark.conf.set(
                    key.removeprefix("spark.hadoop."), str(value).lower() if isinstance(value, bool) else str(value)
                )
            except AnalysisException:
                raise InputError(f"spark.conf: {key} is fixed when a Connect server starts. Remove it.") from None
        yield spark
    finally:
        spark.stop()


@contextmanager
def _started(pipeline: Settings, for_executors: dict[str, str]) -> Iterator[SparkSession]:
    is_local = pipeline.spark.master.startswith("local")
    if is_local:
        os.environ["PYSPARK_PYTHON"] = sys.executable
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    # Spark reads this setting only under spark-submit.
    if python := pipeline.spark.conf.get("spark.pyspark.python"):
        os.environ["PYSPARK_PYTHON"] = str(python)
    builder = SparkSession.builder.master(pipeline.spark.master).appName(f"trimtab-{pipeline.name}")
    settings = {
        **_DEFAULTS,
        **(_local_defaults(pipeline) if is_local else _cluster_defaults()),
        **for_executors,
        **_catalog_defaults(pipeline),
        **_role_defaults(pipeline),
        **from_environment(pipeline.spark.conf, "spark.conf", only_prefixed=True),
    }
    for key, value in settings.items():
        builder = builder.config(key, value)
    try:
        spark = builder.getOrCreate()
    except (PySparkException, Py4JJavaError) as error:
        raise InputError(
            f"Spark did not start: {first_line(error)} Check spark.master and spark.conf, and that Java is 17 or 21."
        ) from None
    java = java_process(spark)
    try:
        yield spark
    except Exception as error:
        if java and not isinstance(error, InputError):
            with suppress(subprocess.TimeoutExpired):
                raise StepFailed(account_of_exit(java.wait(_EXIT_SECONDS))) from error
        raise
    finally:
        # Where Java has gone, the reason for that is the one to report.
        with suppress(Py4JError, OSError):
            spark.stop()


@contextmanager
def session_beside(theirs: SparkSession, pipeline: SourceSettings) -> Iterator[SparkSession]:
    """A session on the executors of `theirs` that reads values as `spark_session` does. `theirs` is not changed."""
    spark = theirs.cloneSession() if is_connect(theirs) else theirs.newSession()  # type: ignore[attr-defined]
    for key in session_settings(spark):
        if key.startswith("spark.sql.") and not key.startswith(_TUNING) and spark.conf.isModifiable(key):
            spark.conf.unset(key)
    _read_as_usual(spark, pipeline)
    # A new session starts without what was set on theirs, where the keys of an object store may be.
    for key, value in session_settings(theirs).items():
        if key.startswith("fs.") or (key.startswith(_TUNING) and spark.conf.isModifiable(key)):
            spark.conf.set(key, value)
    try:
        with same_python_locally(spark):
            yield spark
    finally:
        if is_connect(spark):
            spark.client.release_session()


def _read_as_usual(spark: SparkSession, pipeline: Settings) -> None:
    """Gives a Spark that is running already those of our settings that it can still take."""
    small = {"spark.sql.shuffle.partitions": "16"} if _is_small(_listings(pipeline)) else {}
    for key, value in (_DEFAULTS | small).items():
        if spark.conf.isModifiable(key):
            spark.conf.set(key, value)


def same_python_locally(spark: SparkSession) -> AbstractContextManager[None]:
    """Spark's default is the first `python3` on the path, which lacks Trimtab unless the environment is active."""
    is_needed = is_on_this_machine(spark) and "PYSPARK_PYTHON" not in os.environ
    return worker_python(spark, sys.executable) if is_needed else nullcontext()


def is_on_this_machine(spark: object) -> bool:
    """False for a session of Spark Connect, which is no `SparkSession` and does not say where it runs."""
    return isinstance(spark, SparkSession) and str(spark.sparkContext.master).startswith("local")


def _catalog_defaults(pipeline: Settings) -> dict[str, str]:
    """Spark's own default is a catalog in memory, which has no tables when it starts."""
    tables = pipeline.source.tables().values() if isinstance(pipeline, SourceSettings) else ()
    names_tables = any(table.table and not table.is_jdbc for table in tables)
    has_catalog = any(re.match(r"spark\.sql\.catalog\.(?!spark_catalog)", key) for key in pipeline.spark.conf)
    return {"spark.sql.catalogImplementation": "hive"} if names_tables and not has_catalog else {}


def _role_defaults(pipeline: Settings) -> dict[str, str]:
    """Hadoop's own list of ways to sign in to S3 lacks those of a pod's role, and the AWS SDK's has them."""
    has_role = os.environ.keys() & {"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI"}
    if not has_role or any(key.endswith(".access.key") for key in pipeline.spark.conf):
        return {}
    provider = "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
    if pyspark.__version__.startswith("3."):
        provider = "com.amazonaws.auth.DefaultAWSCredentialsProviderChain"
    return {"spark.hadoop.fs.s3a.aws.credentials.provider": provider}


def _listings(pipeline: Settings) -> list[Files]:
    if not isinstance(pipeline, SourceSettings):
        return []
    return [find_files(pipeline, name) or {} for name in pipeline.source.tables()]


def _is_small(listings: list[Files]) -> bool:
    return all(listings) and sum(info.size for files in listings for info in files.values()) < _SMALL_SOURCE_BYTES


def _local_defaults(pipeline: Settings) -> dict[str, str]:
    listings = _listings(pipeline)
    sizes = [(file.name.lower(), info.size) for files in listings for file, info in files.items()]
    as_text = sum(size if name.endswith(_PLAIN_SUFFIXES) else size * _PACKING for name, size in sizes)
    settings = {**_LOCAL, "spark.driver.defaultJavaOptions": java_options(all(listings) and as_text < _SHORT_JOB_BYTES)}
    if _is_small(listings):
        settings["spark.sql.shuffle.partitions"] = "16"
    if not pipeline.spark.master.startswith("local-cluster"):
        # Any local user can reach a loopback port, and Spark deserialises what it is sent. It makes the secret.
        settings["spark.authenticate"] = "true"
    if "spark.pyspark.python" not in pipeline.spark.conf:
        settings["spark.python.daemon.module"] = "trimtab.ingest.spark.daemon"
    return settings


def _cluster_defaults() -> dict[str, str]:
    # Executors call the driver back, and a pod's name does not resolve outside that pod.
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    return {"spark.driver.host": socket.gethostbyname(socket.gethostname())} if in_pod else {}
