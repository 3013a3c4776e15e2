"""Fashion-MNIST's 60,000 training images (Zalando Research, MIT licence), as Debian's package installs them."""

import gzip
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def load() -> tuple[np.ndarray, np.ndarray]:
    """uint8 images (rows, 28, 28) and their labels."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    images, labels = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)
        for name, header in (("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8))
    )
    return images.reshape(-1, 28, 28), labels


def write_parquet(images: np.ndarray, labels: np.ndarray, file: Path) -> None:
    pixels = pa.FixedSizeListArray.from_arrays(pa.array(images.ravel()), 784).cast(pa.list_(pa.uint8()))
    pq.write_table(pa.table({"image": pixels, "label": labels.astype(np.int32)}), file, row_group_size=5000)
