"""Reads a folder of images, with a sub-folder for each label."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from trimtab.errors import InputError
from trimtab.ingest.selection import KIND
from trimtab.ingest.sources.pieces import in_runs, read_pieces
from trimtab.ingest.sources.source_table import Reading, SourceTable
from trimtab.store.location import Location
from trimtab.store.source_files import IMAGE_SUFFIXES, Files

_SCHEMA = T.StructType(
    [
        T.StructField("image", T.BinaryType(), metadata={KIND: "image"}),
        T.StructField("label", T.StringType()),
        T.StructField("path", T.StringType(), metadata={KIND: "id"}),
    ]
)
_RUN_BYTES = 8 << 20
_OPENING_BYTES = 16 << 10  # What a file costs however small it is.


def read_images(spark: SparkSession, root: Location, files: Files, place: str) -> SourceTable:
    """`path` is relative to `root`, so row ids are the same wherever that lies. An image in `root` has no label."""
    sizes = {file.uri.removeprefix(root.uri).lstrip("/"): info.size for file, info in files.items()}
    images = [name for name, size in sizes.items() if size and _is_image(name)]
    if not images:
        raise InputError(f"{place}.path: {root} holds no file that ends in {', '.join(IMAGE_SUFFIXES)}. Check it.")
    reading = Reading()
    if stray := sorted(sizes.keys() - set(images)):
        some = ", ".join(stray[:3]) + (", ..." if len(stray) > 3 else "")
        note = f"Left out {len(stray):,} of {len(sizes):,} files as hidden, empty or not images: {some}"
        reading = Reading(skipped={"stray files": len(stray)}, notes=[note])

    def read(names: list[str]) -> Iterator[pa.Table]:
        contents = pa.array([_content(root / name) for name in names], pa.binary())
        labels = pa.array([name.partition("/")[0] if "/" in name else None for name in names], pa.string())
        yield pa.table([contents, labels, pa.array(names)], _SCHEMA.names)

    runs = in_runs(images, [sizes[name] + _OPENING_BYTES for name in images], _RUN_BYTES)
    return SourceTable(read_pieces(spark, runs, read, _SCHEMA, sum(sizes.values())), False, reading)


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not any(part.startswith(".") for part in name.split("/"))


def _content(file: Location) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error}. Check that Spark's executors can reach it.") from None
