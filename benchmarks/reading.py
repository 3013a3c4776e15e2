"""What checksums cost a shuffled epoch, and how fast `verify` is. Run with `make bench-reading`."""

import statistics
import tempfile
import time
from dataclasses import replace

import numpy as np

from trimtab import open_dataset
from trimtab.dataset.layout import Array
from trimtab.dataset.reader import Dataset
from trimtab.dataset.writer import FileWriter, finish_dataset, rows_per_group, start_dataset
from trimtab.store.location import Location

REPEATS = 7


def written(root: Location, x: Array) -> Dataset:
    start_dataset(root)
    writer = FileWriter(root, "part-00000.parquet", rows_per_group(x[0].nbytes + 12))
    writer.write({"_row_id": np.arange(len(x)), "x": x, "y": np.arange(len(x), dtype=np.int32) % 10})
    finish_dataset(root, [writer.close()])
    return open_dataset(root)


def measure(name: str, checked: Dataset) -> None:
    files = tuple(replace(file, checksums="") for file in checked.layout.files)
    unchecked = replace(checked, layout=replace(checked.layout, files=files))
    tasks = [*(lambda data=data: all(data.batches(256, ["x", "y"])) for data in (checked, unchecked)), checked.verify]
    seconds: list[list[float]] = [[] for _ in tasks]
    for _ in range(REPEATS):
        for task, taken in zip(tasks, seconds, strict=True):
            start = time.perf_counter()
            task()
            taken.append(time.perf_counter() - start)
    with_sums, without, verifying = map(statistics.median, seconds)
    print(
        f"{name}: {checked.num_rows / with_sums:,.0f} rows/s, {without / with_sums:.2f} of the speed "
        f"without checksums; verify {files[0].size_bytes / verifying / 1e9:.1f} GB/s"
    )


if __name__ == "__main__":
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        pixels = random.integers(0, 256, (80_000, 28, 28), np.uint8)
        measure("28 x 28 bytes", written(Location(scratch) / "pixels", pixels))
        measure("40 floats", written(Location(scratch) / "floats", random.random((300_000, 40), np.float32)))
