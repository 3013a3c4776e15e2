"""`trimtab.write_dataset`, for either kind of frame."""

import os
from typing import Any

from trimtab.dataset.pandas_frames import is_pandas, write_frame
from trimtab.dataset.reader import Dataset
from trimtab.errors import InputError
from trimtab.store.location import Location


def write_dataset(frame: Any, uri: str | os.PathLike[str], shuffle: bool = True, seed: int = 0) -> Dataset:
    """Writes the columns of a Spark or pandas frame as they are to an empty or new folder, and opens the result.

    Arrays are stored in `NdarrayCodec`, and Spark ML vectors as dense arrays. A pandas frame needs no Spark.
    The executors write a Spark frame, so Trimtab must be installed on them and they must reach `uri`.
    """
    if is_pandas(frame):
        return write_frame(frame, Location.of(uri), shuffle, seed)
    if not any(kind.__module__.startswith("pyspark.") for kind in type(frame).__mro__):
        raise InputError(f"frame is a {type(frame).__name__}. Pass a Spark or pandas DataFrame, and then the folder.")
    from trimtab.ingest import writing
    from trimtab.notebook.frames import as_frame

    return writing.write_dataset(as_frame(frame, "frame"), uri, shuffle, seed)
