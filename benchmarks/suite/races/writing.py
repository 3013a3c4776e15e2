"""Writes 28x28 arrays from Spark as a shuffled Petastorm dataset. Both sides have the same plain session."""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np

from suite import workloads
from suite.digest import digest
from suite.race import ROOT, Contender, Race, Target, Turn

CORES = 2


@cache
def session():
    from pyspark.sql import SparkSession

    settings = {"spark.driver.memory": "3g", "spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
    # It shortens the untimed start, where it fits the environment.
    if (archive := ROOT / ".venv/share/trimtab/spark-classes.jsa").exists():
        settings["spark.driver.extraJavaOptions"] = f'"-XX:SharedArchiveFile={archive}"'
    return SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate()


def cached_frame(source: str):
    """`image` is array<array<smallint>>, since Spark has no unsigned bytes. A partition a core, in memory."""
    frame = session().read.parquet(source).cache()
    frame.count()
    return frame


def turns(write: Callable[[Path], object], read: Callable[[Path], Iterator[dict]]) -> Iterator[Turn]:
    rows = len(workloads.rows("arrays")["label"])
    for number in itertools.count():
        with tempfile.TemporaryDirectory(prefix="trimtab-bench-") as name:
            folder, start = Path(name, "dataset"), time.perf_counter()
            write(folder)
            seconds = time.perf_counter() - start
            megabytes = sum(file.stat().st_size for file in folder.glob("*.parquet")) / 1e6
            turn = Turn(rows, seconds, "" if number else digest(read(folder)), {"megabytes": megabytes})
        yield turn


def ours(source: str) -> Iterator[Turn]:
    import trimtab

    frame = cached_frame(source)
    yield from turns(
        lambda folder: trimtab.write_dataset(frame, folder),
        lambda folder: trimtab.open_dataset(folder).batches(4096, shuffle=False),
    )


def petastorm_from_frame(source: str) -> Iterator[Turn]:
    rows = cached_frame(source).rdd.map(lambda row: {"image": np.array(row.image, np.int16), "label": row.label})
    yield from petastorm(rows)


def petastorm_from_numpy() -> Iterator[Turn]:
    """As in the library's manual, the arrays arise in Python and are never Spark's. So it has less to do."""

    def share(index: int) -> Iterator[dict]:
        images, labels = (column[index::CORES] for column in workloads.rows("arrays").values())
        for image, label in zip(images.astype(np.int16), labels.tolist(), strict=True):
            yield {"image": image, "label": label}

    yield from petastorm(session().sparkContext.parallelize(range(CORES), CORES).flatMap(share))


def petastorm(rows) -> Iterator[Turn]:
    import pyarrow.parquet as pq
    from petastorm.codecs import NdarrayCodec, ScalarCodec
    from petastorm.etl.dataset_metadata import materialize_dataset
    from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
    from pyspark.sql import functions as F
    from pyspark.sql import types as T

    image = UnischemaField("image", np.int16, (28, 28), NdarrayCodec(), False)
    schema = Unischema("Arrays", [image, UnischemaField("label", np.int32, (), ScalarCodec(T.IntegerType()), False)])

    def write(folder: Path) -> None:
        with materialize_dataset(session(), folder.as_uri(), schema):
            encoded = rows.map(lambda row: dict_to_spark_row(schema, row))
            frame = session().createDataFrame(encoded, schema.as_spark_schema(), verifySchema=False)
            # A full shuffle in one pass. orderBy would encode the rows a second time, to sample them.
            shuffled = frame.repartition(CORES, F.rand(0)).sortWithinPartitions(F.rand(CORES))
            shuffled.write.parquet(folder.as_uri())

    def read(folder: Path) -> Iterator[dict]:
        for file in folder.glob("*.parquet"):
            table = pq.read_table(file)
            images = [image.codec.decode(image, blob) for blob in table["image"].to_pylist()]
            yield {"image": np.stack(images), "label": table["label"].to_numpy()}

    yield from turns(write, read)


def write_source(folder: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    images, labels = workloads.rows("arrays").values()
    for index in range(CORES):
        values = pa.array(images[index::CORES].astype(np.int16).ravel())
        for size in reversed(images.shape[1:]):
            values = pa.FixedSizeListArray.from_arrays(values, size)
        pq.write_table(pa.table({"image": values, "label": labels[index::CORES]}), folder / f"{index}.parquet", 4096)


def arrays(stack: ExitStack) -> Race:
    expected = digest([workloads.rows("arrays")])
    source = {"source": workloads.cached("arrays-parquet", write_source, __file__)}
    peer = {"environment": "petastorm", "process": "spark"}
    beside = "`materialize_dataset` with `dict_to_spark_row`"
    return Race(
        [
            Contender("trimtab", ours, source),
            Contender("petastorm", petastorm_from_frame, source, **peer),
            Contender("petastorm, from NumPy", petastorm_from_numpy, **peer),
        ],
        [
            Target("writing arrays", beside, "trimtab", ["petastorm"], 3),
            Target("writing arrays", f"{beside}, given NumPy arrays", "trimtab", ["petastorm, from NumPy"], 1.2),
        ],
        digest=expected,
    )


RACES = {"writing-arrays": arrays}
