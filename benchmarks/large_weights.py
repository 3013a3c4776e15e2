"""What a model of 25 million weights costs two workers that average it: memory, time and room in the store.

One model is an embedding, of which the rows use a small part, and its twin is dense. Memory is what a worker peaks at
above the worker of a small model. The embedding is also compared with in-memory `fit`, on ids that training saw once.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import runs

USERS, ROWS, BATCH_SIZE = 6000, 24_000, 256
BUILDER = """
import keras
from keras import layers

def build(inputs, outputs, rows, units):
    x = layers.Concatenate()([layers.Flatten()(layers.Embedding(rows, 64)(inputs["user"])), inputs["x"]])
    for count in units:
        x = layers.Dense(count, "relu")(x)
    model = keras.Model(inputs, layers.Dense(outputs)(x))
    model.compile(keras.optimizers.Adam(0.003 if len(units) == 1 else 0.0002), "mse")
    return model
"""
MODELS = {
    "small": {"rows": USERS + 2, "units": [32]},
    "embedding": {"rows": 400_000, "units": [32]},
    "dense": {"rows": USERS + 2, "units": [5000, 5000]},
    "huge": {"rows": 2_350_000, "units": [32]},
}
MOST = {"memory": 11, "averaging": 0.12, "store": 10, "rare ids": 1.03}


def write_project(folder: Path, name: str, epochs: int) -> None:
    random = np.random.default_rng(0)
    popularity = np.arange(1, USERS + 1) ** -0.6
    user, x = random.choice(USERS, ROWS, p=popularity / popularity.sum()), random.normal(size=ROWS)
    y = random.normal(size=USERS)[user] + 0.7 * x + 0.3 * random.normal(size=ROWS)
    if not (file := folder / "data.parquet").exists():
        pd.DataFrame({"user": [f"u{one}" for one in user], "x": x, "y": y}).to_parquet(file)
    (folder / "models.py").write_text(BUILDER)
    document = {"name": "large", "source": file.name, "label": "y", "task": "regression"}
    document["models"] = [{"name": name, "build": "models.py:build", "params": MODELS[name]}]
    document["train"] = {"strategy": "average", "workers": 2, "epochs": epochs, "batch_size": BATCH_SIZE}
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(document))


def bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def rare_ids(folder: Path, attempt: Path, epochs: int) -> float:
    """RMSE over that of `fit`, on the held-out rows of ids that training saw once. `fit` gets three seeds."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import keras

    from trimtab import open_dataset
    from trimtab.serving.recipe import load_weights

    def rows(split: str) -> dict:
        data = open_dataset(runs.last_attempt("materialize", folder)[0] / "dataset" / split)
        return next(data.batches(data.num_rows))

    def built(table_rows: int) -> keras.Model:
        exec(BUILDER, names := {})
        inputs = {"user": keras.Input((1,), dtype="int32", name="user"), "x": keras.Input((1,), name="x")}
        return names["build"](inputs, 1, table_rows, MODELS["embedding"]["units"])

    def rmse(model: keras.Model) -> float:
        return float(np.sqrt(model.evaluate({key: held[key] for key in ("user", "x")}, held["y"], verbose=0)))

    train, held = rows("train"), [rows("validation"), rows("test")]
    held = {name: np.concatenate([part[name] for part in held]) for name in ("user", "x", "y")}
    is_rare = np.bincount(train["user"], minlength=USERS + 2)[held["user"]] == 1
    held, ours, theirs = {name: values[is_rare] for name, values in held.items()}, built(400_000), []
    ours.set_weights(load_weights((attempt / "weights/embedding.npz").read_bytes()))
    for seed in range(3):  # Rows that no id reaches change nothing, so a table without them will do.
        keras.utils.set_random_seed(seed)
        model = built(USERS + 2)
        model.fit({key: train[key] for key in ("user", "x")}, train["y"], BATCH_SIZE, epochs, verbose=0)
        theirs.append(rmse(model))
    return rmse(ours) / np.mean(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["embedding", "dense"], choices=list(MODELS)[1:])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="Keeps the data set there for the next call.")
    options, is_met = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.folder or Path(scratch)).mkdir(exist_ok=True)
        for name in ("small", *options.models):
            write_project(folder, name, options.epochs)
            shutil.rmtree(folder / "runs/large/bench/train", ignore_errors=True)
            runs.prepare(folder)
            attempt, manifest = runs.step("train", folder)
            peak, [model] = max(manifest["result"]["peak_memory_bytes"].values()), manifest["result"]["models"]
            if name == "small":
                small_peak = peak
                continue
            size, times = (
                (attempt / f"weights/{name}.npz").stat().st_size,
                [one["seconds_in"] for one in model["history"]],
            )
            averaging, graph = (sum(one[part] for one in times) for part in ("averaging", "graph"))
            # Publishing gives MLflow one more copy of the folder that blend writes.
            stored = bytes_in(attempt) + 2 * bytes_in(runs.step("blend", folder)[0])
            found = {"memory": (peak - small_peak) / size, "averaging": averaging / graph, "store": stored / size}
            if name == "embedding":
                found["rare ids"] = rare_ids(folder, attempt, options.epochs)
            figures = (f"{key} {value:.3f}{' SHORT' * bool(value > MOST[key])}" for key, value in found.items())
            print(f"{name}, {size / 2**20:.0f} MiB, {graph:.1f} s in the graph:", ", ".join(figures), flush=True)
            is_met &= all(value <= MOST[key] for key, value in found.items())
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
