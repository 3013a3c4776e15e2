"""Run by the Petastorm environment's Python: writes a dataset with every codec, the way the library's manual does."""

import datetime
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
from petastorm.codecs import CompressedImageCodec, CompressedNdarrayCodec, NdarrayCodec, ScalarCodec
from petastorm.etl.dataset_metadata import materialize_dataset
from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
from pyspark.sql import SparkSession
from pyspark.sql import types as T

ROWS = 24


def pixels(i, shape, dtype=np.uint8):
    return np.random.default_rng(i).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


# A field's declaration, and its value in row i.
FIELDS = {
    "id": ((np.int64, (), ScalarCodec(T.LongType()), False), lambda i: 2**53 + i),
    "code": ((np.str_, (), ScalarCodec(T.StringType()), False), lambda i: f"00{i % 2}"),
    "group": ((np.uint8, (), ScalarCodec(T.ShortType()), False), lambda i: 200 + i % 3),
    "gappy": ((np.int32, (), ScalarCodec(T.IntegerType()), True), lambda i: None if i == 5 else i),
    "ratio": ((np.float32, (), ScalarCodec(T.DoubleType()), False), lambda i: i / 3),
    "flag": ((np.bool_, (), None, False), lambda i: i % 2 == 0),
    "text": ((np.str_, (), ScalarCodec(T.StringType()), True), lambda i: None if i % 6 == 0 else f"é{i}"),
    "price": ((Decimal, (), ScalarCodec(T.DecimalType(8, 2)), False), lambda i: Decimal(i) / 4),
    "day": ((np.datetime64, (), ScalarCodec(T.DateType()), False), lambda i: datetime.date(2024, 1, 1 + i)),
    "grid": (
        (np.dtype("float32"), (np.int64(2), 3), NdarrayCodec(), False),
        lambda i: np.array(pixels(i, (2, 3)), np.float32, order="F" if i % 4 == 3 else "C"),
    ),
    "points": ((np.int16, (None, 2), NdarrayCodec(), False), lambda i: pixels(i, (i % 5, 2), np.int16)),
    "patch": ((np.uint8, (None, None), NdarrayCodec(), True), lambda i: pixels(i, (2, i % 3)) if i % 7 else None),
    "words": ((np.str_, (None,), NdarrayCodec(), False), lambda i: np.array(["ü", "bc"][: i % 3], np.str_)),
    "level": ((np.float64, (), NdarrayCodec(), False), lambda i: np.array(i / 7)),
    "packed": ((np.float64, (3, 2), CompressedNdarrayCodec(), False), lambda i: pixels(i, (3, 2)) / 3),
    "packed_rows": ((np.int32, (None,), CompressedNdarrayCodec(), False), lambda i: pixels(i, i % 4, np.int32)),
    "png": ((np.uint8, (None, None, 3), CompressedImageCodec(), True), lambda i: pixels(i, (i, 3, 3)) if i else None),
    "png_grey": ((np.uint8, (4, 5), CompressedImageCodec("png"), False), lambda i: pixels(i, (4, 5))),
    "png_16": ((np.uint16, (4, 5, 3), CompressedImageCodec("png"), False), lambda i: pixels(i, (4, 5, 3), np.uint16)),
    "png_grey_16": ((np.uint16, (4, 5), CompressedImageCodec("png"), False), lambda i: pixels(i, (4, 5), np.uint16)),
    "jpeg": ((np.uint8, (19, 35, 3), CompressedImageCodec("jpeg"), False), lambda i: pixels(i, (19, 35, 3))),
    "jpeg_grey": ((np.uint8, (19, 35), CompressedImageCodec("jpeg", 95), False), lambda i: pixels(i, (19, 35))),
}  # fmt: skip

schema = Unischema("Everything", [UnischemaField(name, *declared) for name, (declared, _) in FIELDS.items()])
rows = [dict_to_spark_row(schema, {name: value(i) for name, (_, value) in FIELDS.items()}) for i in range(ROWS)]
url = Path(sys.argv[1]).as_uri()
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
with materialize_dataset(spark, url, schema):
    spark.createDataFrame(rows, schema.as_spark_schema()).write.partitionBy("code", "group").parquet(url)
spark.stop()
