"""Petastorm's two readers, on the files that Trimtab reads. They shuffle row groups, and the rows within each."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from suite.race import Turn
from suite.readers import BATCH_ROWS, in_batches, timed
from suite.workloads import Rows

_HEADER_BYTES = 128
_PATIENCE_SECONDS = 30


def by_row(folder: str, pool: str, workers: int) -> Iterator[Turn]:
    from petastorm import make_reader

    def batches(reader: Any) -> Iterator[Rows]:
        for rows in in_batches(reader):
            yield dict(zip(rows[0]._fields, map(np.array, zip(*rows, strict=True)), strict=True))

    return _turns(make_reader, folder, batches, reader_pool_type=pool, workers_count=workers)


def by_row_group(folder: str, pool: str, workers: int) -> Iterator[Turn]:
    """It leaves arrays in their codec. They are decoded here in one step a row group, far faster than by the codec."""
    from petastorm import make_batch_reader

    def batches(reader: Any) -> Iterator[Rows]:
        for group in reader:
            columns = group._asdict()
            if "image" in columns:
                files = np.frombuffer(b"".join(group.image), np.uint8).reshape(len(group.image), -1)
                columns["image"] = files[:, _HEADER_BYTES:].reshape(-1, 28, 28)
            for start in range(0, len(group.label), BATCH_ROWS):
                rows = slice(start, start + BATCH_ROWS)
                yield {name: values[rows] for name, values in columns.items()}

    return _turns(
        make_batch_reader,
        folder,
        batches,
        reader_pool_type=pool,
        workers_count=workers,
        convert_early_to_numpy=pool != "process",
    )


def _turns(make: Callable[..., Any], folder: str, batches: Callable[[Any], Iterator[Rows]], **options: Any) -> Any:
    """One reader serves all epochs, so its pool starts once. Without a seed, the thread pool's consumer would spin."""
    import pyarrow.parquet as pq

    rows = sum(pq.read_metadata(file).num_rows for file in Path(folder).glob("*.parquet"))
    with make(Path(folder).as_uri(), shuffle_rows=True, seed=1, **options) as reader:

        def epoch() -> Iterator[Rows]:
            if reader.last_row_consumed:
                reader.reset()
            # Its thread pool may report the end just as the last row groups are handed out. They come if asked for.
            missing, deadline = rows, time.monotonic() + _PATIENCE_SECONDS
            while missing > 0 and time.monotonic() < deadline:
                for batch in batches(reader):
                    missing -= len(batch["label"])
                    yield batch

        yield from timed(epoch)
