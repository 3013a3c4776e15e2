"""Writes any Spark frame as a Petastorm dataset."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext

from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from trimtab.dataset.reader import Dataset
from trimtab.dataset.writer import check_storable
from trimtab.errors import InputError
from trimtab.ingest.spark.errors import worded_errors
from trimtab.ingest.spark.internals import to_arrow_schema, worker_python
from trimtab.ingest.spark.names import at, positional
from trimtab.ingest.splitting import ordering
from trimtab.ingest.writing import Part, Target, write_parts
from trimtab.store.location import Location

_SAMPLE_ROWS = 32
_WIDEST_VECTOR = 100_000


def write_dataset(frame: DataFrame, uri: str | os.PathLike[str], shuffle: bool = True, seed: int = 0) -> Dataset:
    """Writes the columns as they are to an empty or new folder, and opens the result.

    Arrays are stored in `NdarrayCodec`, and Spark ML vectors as dense arrays.
    The executors write, so Trimtab must be installed on them and they must reach `uri`.
    """
    root, names = Location.of(uri), frame.columns
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The frame has two columns named '{repeated[0]}'. Rename or drop one.")
    with worded_errors("write_dataset"), _same_python_locally(frame.sparkSession):
        vectors = [at(index) for index, column in enumerate(frame.schema) if column.dataType.simpleString() == "vector"]
        for column in to_arrow_schema(_with_arrays(positional(frame), vectors).toDF(*names).schema):
            check_storable(column.name, column.type)
        held = ordering.numbered(positional(frame), with_content=shuffle).persist()
        try:
            count, rows = ordering.in_drawn_order(held, seed) if shuffle else (held.count(), held)
            _refuse_wide_vectors(held, {at(i): name for i, name in enumerate(names) if at(i) in vectors})
            part = Part(
                count, [Target(root, lambda batch: {name: batch.column(at(i)) for i, name in enumerate(names)})]
            )
            row_bytes = _row_bytes(_with_arrays(rows, vectors))
            share = ordering.order_share(held, shuffle)
            [layout] = write_parts(_with_arrays(rows, vectors), F.lit(0), share, [part], row_bytes)
        finally:
            held.unpersist()
    return Dataset(root, layout)


def _row_bytes(rows: DataFrame) -> float:
    """From the first rows in the order, so it does not depend on partitioning."""
    sample = rows.orderBy(ordering.ORDER).limit(_SAMPLE_ROWS).toArrow()
    return float(sample.nbytes / max(1, sample.num_rows))


def _with_arrays(rows: DataFrame, vectors: list[str]) -> DataFrame:
    return rows.withColumns({name: F.when(F.col(name).isNotNull(), vector_to_array(F.col(name))) for name in vectors})


def _refuse_wide_vectors(rows: DataFrame, names: dict[str, str]) -> None:
    for column, name in names.items():
        [[width]] = rows.agg(F.max(F.unwrap_udt(column)["size"])).collect()
        if (width or 0) > _WIDEST_VECTOR:
            raise InputError(
                f"Column '{name}' holds sparse vectors {width:,} wide, and at most {_WIDEST_VECTOR:,} are stored as "
                "dense arrays. Write the indices and values that pyspark.sql.functions.unwrap_udt gives as two columns."
            )


def _same_python_locally(spark: SparkSession) -> AbstractContextManager[None]:
    """Spark's default is the first `python3` on the path, which lacks Trimtab unless the environment is active."""
    is_needed = str(spark.sparkContext.master).startswith("local") and "PYSPARK_PYTHON" not in os.environ
    return worker_python(spark, sys.executable) if is_needed else nullcontext()
