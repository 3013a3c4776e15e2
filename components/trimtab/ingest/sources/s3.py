"""Sources on S3, with or without Spark's connector."""

import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from pyspark import SparkFiles
from pyspark.sql import SparkSession

from trimtab.ingest.spark.internals import has_file_system
from trimtab.serving.columns import ColumnError
from trimtab.store.location import Location

_COPIES_AT_ONCE = 8


def connector_path(spark: SparkSession, path: str) -> str | None:
    """The path as Spark's connector takes it, or None if there is no connector."""
    scheme, _, rest = path.partition("://")
    return next((f"{one}://{rest}" for one in dict.fromkeys([scheme, "s3a"]) if has_file_system(spark, one)), None)


def local_copy(spark: SparkSession, root: Location, files: Sequence[Location], kind: str) -> Location:
    """A folder that stands for `root`, among Spark's scratch files, which go when it stops."""
    if not str(spark.sparkContext.master).startswith("local"):
        raise ColumnError(
            f"a Spark cluster reads {kind} on S3 only through the S3A connector, which it lacks. Add "
            "org.apache.hadoop:hadoop-aws to spark.jars.packages in spark.conf, or store the rows as Parquet."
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
