"""Reads a Petastorm dataset, whoever wrote it, with its codecs decoded.

Arrays become nested arrays. An image field is an `image` feature, unless it is a label or has `kind: tensor`.
"""

from collections.abc import Collection, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from trimtab.dataset.format.layout import ROW_ID
from trimtab.dataset.reader import open_dataset
from trimtab.dataset.shards import Piece
from trimtab.errors import InputError
from trimtab.ingest.selection import KIND
from trimtab.ingest.sources.pieces import read_pieces, spark_type
from trimtab.store.location import Location


def read_petastorm(
    spark: SparkSession, path: str, files: Collection[Location], as_pixels: Collection[str], place: str
) -> DataFrame:
    """The rows of `files`. Images stay compressed, except for the columns in `as_pixels`."""
    try:
        whole = open_dataset(path)
        images = [name for name in whole.images if name not in as_pixels]
        data = whole.with_compressed(images)
        columns = data.arrow_schema()
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    kinds = {ROW_ID: {KIND: "id"}} | {name: {KIND: "image"} for name in images}
    schema = T.StructType([T.StructField(c.name, spark_type(c.name, c.type), True, kinds.get(c.name)) for c in columns])
    wanted = {index for index, file in enumerate(data.layout.files) if data.root / file.path in files}

    def read(piece: Piece) -> Iterator[pa.Table]:
        yield data.read_table(piece)

    pieces = [piece for piece in data.row_groups() if piece.file in wanted]
    return read_pieces(spark, pieces, read, schema, sum(data.layout.files[index].size_bytes for index in wanted))
