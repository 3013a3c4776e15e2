"""The rows that the contenders work on. Each form of them is made once, and kept in build/bench/data."""

import hashlib
import io
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from suite.race import ROOT

TABLE_ROWS, NUMBERS, CATEGORIES = 200_000, 30, 10
IMAGE_ROWS, IMAGE_SHAPE = 5_000, (128, 128, 3)
PHOTOGRAPH_ROWS, PHOTOGRAPH_SHAPE = 1_000, (375, 500, 3)
FED_SHAPES = {"images": IMAGE_SHAPE, "photographs": (224, 224, 3)}
SPARSE_ROWS, SPARSE_WIDTH = 50_000, 1_000_000

Rows = dict[str, np.ndarray]


def cached(name: str, make: Callable[[Path], object], *sources: Path | str) -> Path:
    """A folder that `make` has filled. It is made again when this module or a file in `sources` changes."""
    stamp = hashlib.sha256(b"".join(Path(file).read_bytes() for file in (__file__, *sources))).hexdigest()
    folder = ROOT / "build/bench/data" / name
    done = folder.with_name(f"{name}.done")
    if not (done.exists() and done.read_text() == stamp and folder.exists()):
        done.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        done.write_text(stamp)
    return folder


def rows(workload: str) -> Rows:
    """An array a column. Images' files, and sparse rows' arrays, come in object arrays."""
    folder = cached(workload, lambda folder: _save(_MAKERS[workload](), folder))
    columns = {}
    with np.load(folder / "rows.npz") as stored:
        for name in (name for name in stored if not name.endswith(".ends")):
            columns[name] = values = stored[name]
            if f"{name}.ends" in stored:
                parts = np.split(values, stored[f"{name}.ends"][:-1])
                columns[name] = np.fromiter(map(bytes, parts) if values.dtype == np.uint8 else parts, object)
    return columns


def dataset(workload: str) -> Path:
    """The rows, in their order, as materialize's executors would store them. Needs no Spark."""
    import pyarrow as pa

    from trimtab.dataset import writer
    from trimtab.dataset.format.images import Images
    from trimtab.dataset.format.ragged import Ragged
    from trimtab.store.location import Location

    def stored(values: np.ndarray) -> object:
        if values.dtype != object:
            return values
        if isinstance(values[0], bytes):
            return Images(pa.array(values))
        return Ragged.from_lengths(np.concatenate(values), np.array(list(map(len, values))))

    def make(folder: Path) -> None:
        root, columns = Location.of(folder), rows(workload)
        count = len(columns["label"])
        size = sum(
            sum(memoryview(row).nbytes for row in v) if v.dtype == object else v.nbytes for v in columns.values()
        )
        ids = np.random.default_rng(0).integers(-(2**63), 2**63, count)
        writer.start_dataset(root)
        file = writer.FileWriter(root, "part-00000.parquet", writer.rows_per_group(size / count + ids.itemsize))
        file.write({"_row_id": ids} | {name: stored(values) for name, values in columns.items()})
        writer.finish_dataset(root, [file.close()])

    return cached(f"{workload}-trimtab", make, writer.__file__)


def _table() -> Rows:
    """Standardised numbers, and ids of categories with 4 to 2,048 values, some far more common than others."""
    random = np.random.default_rng(1)
    columns = {f"number_{i:02d}": random.standard_normal(TABLE_ROWS, np.float32) for i in range(NUMBERS)}
    for i in range(CATEGORIES):
        columns[f"category_{i:02d}"] = (random.random(TABLE_ROWS) ** 3 * (4 << i)).astype(np.int32)
    signal = columns["number_00"] + columns["number_01"] * columns["number_02"] + columns["category_00"] - 0.5
    return columns | {"label": (signal + random.standard_normal(TABLE_ROWS) > 0).astype(np.int32)}


def _arrays() -> Rows:
    import fashion_mnist

    images, labels = fashion_mnist.load()
    return {"image": images, "label": labels.astype(np.int32)}


def _crops(rows: int, shape: tuple[int, ...]) -> Rows:
    """JPEG crops of scikit-learn's two sample photographs (by danielbuechele and vultilion on Flickr, CC BY 2.0).

    A label is the crop's mean brightness, which resizing keeps.
    """
    from PIL import Image
    from sklearn.datasets import load_sample_images

    random, photos, (height, width, _) = np.random.default_rng(2), load_sample_images().images, shape
    labels, files = [], []
    for photo in (photos[index] for index in random.integers(0, len(photos), rows, np.int32)):
        top, left = random.integers(0, photo.shape[0] - height), random.integers(0, photo.shape[1] - width)
        file, crop = io.BytesIO(), photo[top : top + height, left : left + width]
        Image.fromarray(crop).save(file, "JPEG", quality=90)
        files.append(file.getvalue())
        labels.append(round(crop.mean()))
    return {"image": np.fromiter(files, object), "label": np.array(labels, np.int32)}


def _sparse() -> Rows:
    """From 10 to 70 entries a row."""
    random = np.random.default_rng(3)
    indices = [np.unique(random.integers(0, SPARSE_WIDTH, n, np.int32)) for n in random.integers(10, 71, SPARSE_ROWS)]
    return {
        "indices": np.fromiter(indices, object),
        "values": np.fromiter((random.random(len(row), np.float32) for row in indices), object),
        "label": random.integers(0, 2, SPARSE_ROWS, np.int32),
    }


def _save(columns: Rows, folder: Path) -> None:
    """Without pickles, which NumPy 1 could not read from NumPy 2."""
    arrays = dict(columns)
    for name, values in columns.items():
        if values.dtype == object:
            parts = [np.frombuffer(row, np.uint8) if isinstance(row, bytes) else row for row in values]
            arrays |= {name: np.concatenate(parts), f"{name}.ends": np.cumsum(list(map(len, parts)))}
    np.savez(folder / "rows.npz", **arrays)


_MAKERS = {
    "table": _table,
    "arrays": _arrays,
    "images": lambda: _crops(IMAGE_ROWS, IMAGE_SHAPE),
    "photographs": lambda: _crops(PHOTOGRAPH_ROWS, PHOTOGRAPH_SHAPE),
    "sparse": _sparse,
}
