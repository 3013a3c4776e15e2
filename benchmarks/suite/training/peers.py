"""Keras's `fit`, from memory and from Petastorm, on the rows of Trimtab's training split."""

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from suite.digest import digest
from suite.race import Turn
from suite.workloads import NUMBERS

BATCH_SIZE, EPOCHS = 64, 5
SCORED_EPOCH = 3
"""Every contender gives its accuracy on the validation split after this one."""


def in_memory(datasets: str, build: str, compiling: dict) -> Iterator[Turn]:
    """A turn is an epoch of `fit` on float32 arrays. `compiling` goes to `compile`."""
    rows = _rows(datasets, "train")
    x, y = _inputs(rows), rows["label"]
    model = _model(build, **compiling)
    yield from _epochs(model, datasets, len(y), digest([rows]), lambda: _fit(model, x, y, BATCH_SIZE))


def petastorm(datasets: str) -> Iterator[Turn]:
    """As its documentation has it: `make_reader`, `make_petastorm_dataset`, a shuffle buffer, batches, prefetching."""
    import tensorflow as tf
    from petastorm import make_reader
    from petastorm.tf_utils import make_petastorm_dataset

    def reader():
        """Processes, which its documentation advises for Python's sake, and which are faster than threads here."""
        url = Path(datasets, "train").as_uri()
        return make_reader(url, ["image", "label"], "process", workers_count=2, shuffle_rows=True, seed=1)

    def epoch() -> float:
        with reader() as rows:  # Starting its processes is left out of the time.
            data = make_petastorm_dataset(rows).map(lambda row: (row.image, row.label)).shuffle(1000).batch(BATCH_SIZE)
            return _fit(model, data.map(lambda x, y: (tf.cast(x, "float32") / 255, y)).prefetch(tf.data.AUTOTUNE))

    with reader() as rows:
        images, labels = map(np.stack, zip(*((row.image, row.label) for row in rows), strict=True))
    model = _model("mlp")
    yield from _epochs(model, datasets, len(labels), digest([{"image": images, "label": labels}]), epoch)


def search(datasets: str, models: list[dict], compiling: dict) -> Iterator[Turn]:
    """A turn builds and fits each model in turn. Importing, loading and scoring are left out of its time."""
    rows, held_out = _rows(datasets, "train"), _rows(datasets, "validation")
    x, y, build = _inputs(rows), rows["label"], "mlp" if "image" in rows else "table"
    yield Turn(len(y), _fit(_model(build), x, y, BATCH_SIZE), digest([rows]))
    while True:
        started, fitted = time.perf_counter(), []
        for params in models:
            fitted.append(_model(build, **params, **compiling))
            fitted[-1].fit(x, y, BATCH_SIZE, EPOCHS, verbose=0)
        seconds = time.perf_counter() - started
        best = max(_accuracy(model, held_out) for model in fitted)
        yield Turn(len(y) * EPOCHS * len(models), seconds, figures={"best_accuracy": best})


def _epochs(model, datasets: str, rows: int, rows_digest: str, epoch: Callable[[], float]) -> Iterator[Turn]:
    held_out, first = _rows(datasets, "validation"), epoch()
    yield Turn(rows, first, rows_digest)
    for number in itertools.count(2):
        seconds = epoch()
        figures = {"tracing_seconds": max(0, first - seconds)}
        figures |= {"accuracy": _accuracy(model, held_out)} if number == SCORED_EPOCH else {}
        yield Turn(rows, seconds, figures=figures)


def _fit(model, *arguments) -> float:
    """The epoch alone, without what `fit` does before it: a call for many epochs would pay that once."""
    import keras

    marks = []
    clock = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: marks.append(time.perf_counter()),
        on_epoch_end=lambda *_: marks.append(time.perf_counter()),
    )
    model.fit(*arguments, verbose=0, callbacks=[clock])
    return marks[1] - marks[0]


def _model(build: str, units: int = 128, learning_rate: float = 0.001, **compiling):
    """The same networks as Trimtab's built-in `mlp` and `cnn`."""
    import keras
    from keras import layers

    hidden = [layers.Flatten(), layers.Dense(units, "relu")]
    if build == "cnn":
        hidden = [layers.Reshape((28, 28, 1))]
        for filters in (16, 32):
            hidden += [
                layers.Conv2D(filters, 3, padding="same", activation="relu"),
                layers.MaxPooling2D(padding="same"),
            ]
        hidden += [layers.Flatten(), layers.Dense(64, "relu")]
    shape, classes = ((NUMBERS,), 2) if build == "table" else ((28, 28), 10)
    model = keras.Sequential([keras.Input(shape), *hidden, layers.Dense(classes)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(learning_rate), loss, **compiling)
    return model


def _accuracy(model, rows: dict) -> float:
    outputs = np.asarray(model(_inputs(rows)))
    return float(np.mean(outputs.argmax(axis=1) == rows["label"]))


def _inputs(rows: dict) -> np.ndarray:
    if "image" in rows:
        return rows["image"] / np.float32(255)
    return np.column_stack([values for name, values in rows.items() if name != "label"])


def fed_columns(data) -> list[str]:
    return [name for name in data.columns if name != "_row_id"]


def _rows(datasets: str, split: str) -> dict:
    from trimtab import open_dataset

    data = open_dataset(Path(datasets, split))
    return next(data.batches(data.num_rows, fed_columns(data), shuffle=False))
