"""Trimtab's stream, and the scan of the same files that it cannot hope to beat."""

import io
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from suite.race import Turn
from suite.readers import BATCH_ROWS, by_brightness, timed
from suite.workloads import FED_SHAPES, Rows


def stream(folder: str, workload: str) -> Iterator[Turn]:
    """With every checksum checked. Images become pixels, and sparse rows stay in two flat arrays, as in training."""
    from trimtab import open_dataset
    from trimtab.dataset.shards import Order
    from trimtab.serving.images import decode_all

    data, epochs = open_dataset(folder), itertools.count()
    columns = [name for name in data.columns if name != "_row_id"]

    def batches() -> Iterator[Rows]:
        return data.batches(BATCH_ROWS, columns, epoch=next(epochs))

    if shape := FED_SHAPES.get(workload):
        return timed(
            lambda: (batch | {"image": decode_all(batch["image"], shape)[0]} for batch in batches()),
            by_brightness if workload == "photographs" else dict,
        )
    if workload == "sparse":
        return timed(
            lambda: data.chunks(itertools.repeat(BATCH_ROWS), columns, Order(shuffle=True, epoch=next(epochs))),
            lambda batch: batch | {name: batch[name].rows() for name in ("indices", "values")},
        )
    return timed(batches)


def arrow_scan(folder: str, whole: bool) -> Iterator[Turn]:
    """On all cores, as one table or a batch at a time. It does not shuffle, check or decode the arrays."""
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    files, columns = sorted(map(str, Path(folder).glob("*.parquet"))), ["image", "label"]
    dataset = ds.dataset(files)

    def as_rows(table) -> Rows:
        arrays = [np.load(io.BytesIO(blob)) for blob in table["image"].to_pylist()]
        return {"image": np.stack(arrays), "label": table["label"].to_numpy()}

    return timed(
        lambda: [pq.read_table(files, columns=columns)] if whole else dataset.to_batches(columns=columns), as_rows
    )
