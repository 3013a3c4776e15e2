"""`tf.data` on TFRecords, built as TensorFlow's guide to input pipelines advises."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from suite import readers, workloads
from suite.race import Turn
from suite.workloads import CATEGORIES, FED_SHAPES, IMAGE_SHAPE, NUMBERS, Rows

_FILES, _SHUFFLED_ROWS = 8, 10_000


def stream(workload: str, is_autotuned: bool, antialias: bool = False) -> Iterator[Turn]:
    """Records are parsed a batch at a time, in parallel, and arrays are stored as their raw bytes.

    Autotuned, it also reads the files side by side. Otherwise it reads them in turn, with 4 calls of each map at once.
    """
    import tensorflow as tf

    folder = workloads.cached(f"{workload}-tfrecords", lambda f: _write(workload, f), __file__, readers.__file__)
    calls = tf.data.AUTOTUNE if is_autotuned else 4
    files = tf.data.Dataset.list_files(str(folder / "*"))
    records = tf.data.TFRecordDataset(files, num_parallel_reads=calls if is_autotuned else None).shuffle(_SHUFFLED_ROWS)
    batches = records.batch(readers.BATCH_ROWS).map(lambda batch: _parsed(batch, workload), calls)
    if workload in FED_SHAPES:
        decoded = _with_pixels if workload == "images" else lambda row: _resized(row, antialias)
        batches = batches.unbatch().map(decoded, calls).batch(readers.BATCH_ROWS)
    options = tf.data.Options()
    options.deterministic, options.autotune.enabled = False, is_autotuned
    batches = batches.prefetch(calls).with_options(options)
    as_rows = {"sparse": _sparse_rows, "photographs": readers.by_brightness}.get(workload, readers.unpacked)
    spent = []  # Dropping an iterator waits for the tuner's thread, which sleeps for up to as long as the epoch took.

    def epoch() -> Iterator[Rows]:
        spent.append(batches.as_numpy_iterator())
        return spent[-1]

    for turn in readers.timed(epoch, as_rows):
        spent.clear()
        yield turn


def _parsed(records: Any, workload: str) -> dict[str, Any]:
    import tensorflow as tf

    raw, label = tf.io.FixedLenFeature((), tf.string), {"label": tf.io.FixedLenFeature((), tf.int64)}
    if workload == "sparse":
        lists = {"indices": tf.io.RaggedFeature(tf.int64), "values": tf.io.RaggedFeature(tf.float32)}
        batch = tf.io.parse_example(records, label | lists)
        return batch | {name: batch[name].values for name in lists} | {"offsets": batch["values"].row_splits}
    if workload in FED_SHAPES:
        return tf.io.parse_example(records, label | {"image": raw})
    arrays = {
        "arrays": {"image": (tf.uint8, (28, 28))},
        "table": {"number": (tf.float32, (NUMBERS,)), "category": (tf.int32, (CATEGORIES,))},
    }[workload]
    batch = tf.io.parse_example(records, label | dict.fromkeys(arrays, raw))
    return batch | {
        n: tf.reshape(tf.io.decode_raw(batch[n], kind), (-1, *shape)) for n, (kind, shape) in arrays.items()
    }


def _with_pixels(row: dict[str, Any]) -> dict[str, Any]:
    import tensorflow as tf

    # The method that Pillow uses, so that both give the same pixels.
    pixels = tf.io.decode_jpeg(row["image"], channels=3, dct_method="INTEGER_ACCURATE")
    return row | {"image": tf.ensure_shape(pixels, IMAGE_SHAPE)}


def _resized(row: dict[str, Any], antialias: bool) -> dict[str, Any]:
    """Without `antialias`, TensorFlow's default, a pixel is made of the four nearest alone."""
    import tensorflow as tf

    pixels = tf.io.decode_jpeg(row["image"], channels=3)
    return row | {"image": tf.image.resize(pixels, FED_SHAPES["photographs"][:2], antialias=antialias)}


def _sparse_rows(batch: Rows) -> Rows:
    lists = {name: np.split(batch[name], batch["offsets"][1:-1]) for name in ("indices", "values")}
    return {"label": batch["label"]} | {name: np.fromiter(rows, object) for name, rows in lists.items()}


def _write(workload: str, folder: Path) -> None:
    import tensorflow as tf

    with ExitStack() as stack:
        files = [stack.enter_context(tf.io.TFRecordWriter(str(folder / f"{i}.tfrecord"))) for i in range(_FILES)]
        for index, row in enumerate(readers.each_row(workloads.rows(workload))):
            example = tf.train.Example()
            for name, value in row.items():
                feature = example.features.feature[name]
                if name in ("label", "indices"):
                    feature.int64_list.value.extend(np.ravel(value).tolist())
                elif name == "values":
                    feature.float_list.value.extend(value.tolist())
                else:
                    feature.bytes_list.value.append(value if isinstance(value, bytes) else value.tobytes())
            files[index % _FILES].write(example.SerializeToString())
