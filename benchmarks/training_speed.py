"""Streamed training on one worker beside default in-memory `fit`: the 784-128-10 network on Fashion-MNIST.

The contenders take turns on the same training rows. A figure is the median over every epoch but a contender's first,
which includes tracing. Exits with 1 if streaming is not at least twice as fast.
"""

import argparse
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import fashion_mnist
import trimtab
from runs import prepare, step

TARGET = 2.0
BATCH_SIZE = 64
PIPELINE = f"""
name: speed
source: images.parquet
label: label
task: classification
features: {{image: {{kind: tensor, shape: [28, 28]}}}}
train: {{workers: 1, batch_size: {BATCH_SIZE}}}
"""


def streamed(folder: Path, epochs: int, turn: int) -> dict:
    # Another name is another setting, so the finished step is not reused.
    _, manifest = step("train", folder, "--set", f"train.epochs={epochs}", "--set", f"models.0.name=turn-{turn}")
    [model] = manifest["result"]["models"]
    seconds = [epoch["seconds"] for epoch in model["history"]]
    return {"rows": model["rows_per_epoch"][0], "seconds": seconds, "accuracy": model["validation"]["accuracy"]}


def in_memory(datasets: Path, epochs: int) -> dict:
    import keras

    def arrays(split: str) -> tuple[np.ndarray, np.ndarray]:
        data = trimtab.open_dataset(datasets / split)
        rows = next(data.batches(data.num_rows, shuffle=False))
        return rows["image"] / np.float32(255), rows["label"]

    layers, starts, seconds = keras.layers, [], []
    model = keras.Sequential([keras.Input((28, 28)), layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    clock = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: starts.append(time.perf_counter()),
        on_epoch_end=lambda *_: seconds.append(time.perf_counter() - starts[-1]),
    )
    (x, y), (held_out, truth) = arrays("train"), arrays("validation")
    model.fit(x, y, BATCH_SIZE, epochs, verbose=0, callbacks=[clock])
    accuracy = float(np.mean(model.predict(held_out, verbose=0).argmax(axis=1) == truth))
    return {"rows": len(y), "seconds": seconds, "accuracy": accuracy}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    results: dict[str, list[dict]] = {"streamed": [], "in-memory fit": []}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fashion_mnist.write_parquet(*fashion_mnist.load(), folder / "images.parquet")
        (folder / "pipeline.yaml").write_text(PIPELINE)
        datasets = prepare(folder) / "dataset"
        for turn in range(options.turns):
            results["streamed"].append(streamed(folder, options.epochs, turn))
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results["in-memory fit"].append(process.submit(in_memory, datasets, options.epochs).result())
    if len({turn["rows"] for turns in results.values() for turn in turns}) != 1:
        sys.exit("The contenders were fed different numbers of rows.")

    medians = []
    print(f"{'':14} {'rows/s':>9} {'slowest':>9} {'fastest':>9} {'first epoch':>12} {'accuracy':>9}")
    for contender, turns in results.items():
        speeds = [turn["rows"] / seconds for turn in turns for seconds in turn["seconds"][1:]]
        medians.append(statistics.median(speeds))
        first = statistics.median(turn["seconds"][0] for turn in turns)
        accuracy = statistics.median(turn["accuracy"] for turn in turns)
        rates = " ".join(f"{speed:9,.0f}" for speed in (medians[-1], min(speeds), max(speeds)))
        print(f"{contender:14} {rates} {first:10.1f} s {accuracy:9.3f}")
    ratio = medians[0] / medians[1]
    print(f"Streamed training runs {ratio:.1f} times the rows a second; the target is {TARGET:g}.")
    sys.exit(ratio < TARGET)


if __name__ == "__main__":
    main()
