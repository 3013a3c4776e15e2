"""Writes any Spark frame as a Petastorm dataset."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema

from trimtab.dataset.reader import Dataset
from trimtab.dataset.writer import check_storable
from trimtab.errors import InputError
from trimtab.ingest import ordering
from trimtab.ingest.names import at, positional
from trimtab.ingest.session import worded_errors
from trimtab.ingest.writing import Part, Target, write_parts
from trimtab.store.location import Location

_SAMPLE_ROWS = 32


def write_dataset(frame: DataFrame, uri: str | os.PathLike[str], shuffle: bool = True, seed: int = 0) -> Dataset:
    """Writes the columns as they are, arrays in `NdarrayCodec`, to an empty or new folder; and opens the result.

    The executors write, so Trimtab must be installed on them and they must reach `uri`.
    """
    root, names = Location.of(uri), frame.columns
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The frame has two columns named '{repeated[0]}'. Rename or drop one.")
    with worded_errors("write_dataset"), _same_python_locally(frame.sparkSession):
        for column in to_arrow_schema(frame.schema):
            check_storable(column.name, column.type)
        rows = ordering.with_ids(positional(frame), seed, shuffle).persist()
        try:
            target = Target(root, lambda batch: {name: batch.column(at(i)) for i, name in enumerate(names)})
            part = Part(rows.count(), [target])
            sample = rows.orderBy(ordering.ORDER).limit(_SAMPLE_ROWS).toArrow()
            row_bytes = sample.nbytes / max(1, sample.num_rows)
            [layout] = write_parts(rows, F.lit(0), ordering.order_share(rows, shuffle), [part], row_bytes)
        finally:
            rows.unpersist()
    return Dataset(root, layout)


@contextmanager
def _same_python_locally(spark: SparkSession) -> Iterator[None]:
    """Spark's default is the first `python3` on the path, which lacks Trimtab unless the environment is active."""
    context = spark.sparkContext
    before = context.pythonExec
    if str(context.master).startswith("local") and "PYSPARK_PYTHON" not in os.environ:
        context.pythonExec = sys.executable
    try:
        yield
    finally:
        context.pythonExec = before
