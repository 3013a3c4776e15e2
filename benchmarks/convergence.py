"""Test accuracy or RMSE of each way of training on shards, beside in-memory `fit` at equal epochs.

The real materialize step writes each data set. The workers' own loop then trains all shards in one process, which
differs from several workers by rounding alone. Exits with 1 if the default averaging misses a target.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

import yaml

import fashion_mnist
import runs

RULES = {
    "default": {},
    "plain": {"averaging": {"steps": "epoch", "rate": 1, "momentum": 0}},
    "hop": {"strategy": "hop"},
}
TARGETS = {"accuracy": {2: 0.5, 4: 0.5, 8: 1.0}, "rmse": {2: 2.0, 4: 2.0, 8: 3.0}}
"""The most that the default may fall short, by shards: in points of accuracy, and in percent of RMSE."""
WORKLOADS = {
    "table": ("late", "mlp"),
    "regression": ("delay", "mlp"),
    "dense": ("images", "mlp"),
    "cnn": ("images", "convergence_models.py:cnn"),
    "recurrent": ("images", "convergence_models.py:recurrent"),
}
SPLIT = {"validation": 0.05, "test": 0.15}


@dataclass(frozen=True)
class Cell:
    workload: str
    rule: str
    """A key of `RULES`, JSON of `train` settings, or `memory`."""
    shards: int
    seed: int


def write_source(name: str, folder: Path) -> None:
    if name == "images":
        folder.mkdir(parents=True)
        fashion_mnist.write_parquet(*fashion_mnist.load(), folder / "images.parquet")
        document = {"name": name, "source": "images.parquet", "label": "label", "task": "classification"}
        document["features"] = {"image": {"kind": "tensor", "shape": [28, 28]}}
    else:
        init = [sys.executable, "-m", "trimtab", "init", folder, "--example", "flights"]
        subprocess.run(init, check=True, capture_output=True)
        document = yaml.safe_load((folder / "pipeline.yaml").read_text())
        source = document["source"]
        source["sql"] = source["sql"].replace("SELECT", "SELECT f.arr_delay, f.dep_delay,") + "WHERE f.day % 4 = 0"
        if name == "delay":
            document |= {"label": "arr_delay", "task": "regression"}
            document["features"]["dep_delay"] = "number"
    (folder / "pipeline.yaml").write_text(yaml.safe_dump({**document, "split": SPLIT}, sort_keys=False))


def materialized(name: str, root: Path) -> Path:
    folder = root / name
    if not folder.exists():
        write_source(name, folder)
    return runs.step("materialize", folder)[0]


def one_core() -> None:
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", KERAS_BACKEND="tensorflow")
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    tf.config.threading.set_intra_op_parallelism_threads(1)


def measure(cell: Cell, attempt: Path, epochs: int) -> dict:
    from trimtab import open_dataset
    from trimtab.parity.reference import in_memory
    from trimtab.serving.encoder import Encoding
    from trimtab.serving.network import Network
    from trimtab.serving.recipe import Recipe
    from trimtab.store.location import Location
    from trimtab.training.devices import memory
    from trimtab.training.evaluation import Evaluator

    memory.release()
    encoding = Encoding.from_json(json.loads((attempt / "encoding.json").read_text()))
    rows, build = open_dataset(attempt / "dataset/train").num_rows, WORKLOADS[cell.workload][1]
    recipe = Recipe("model", build, {}, "." if ":" in build else "", cell.seed, -(-rows // 64))
    network = Network.build(recipe, encoding, Path(__file__).parent)
    if cell.rule == "memory":
        train = in_memory.load_rows(Location.of(attempt / "dataset/train"), encoding, rows, 0)
        in_memory.fit(
            network, train, in_memory.Schedule(epochs, 64, xla=cell.workload != "cnn", on_epoch=lambda epoch: None)
        )
    else:
        network.model.set_weights(streamed(cell, attempt, recipe, encoding, epochs, rows))
    return {"rows": rows, **Evaluator(network, 64)(open_dataset(attempt / "dataset/test"))}


def streamed(cell: Cell, attempt: Path, recipe, encoding, epochs: int, rows: int) -> list:
    from trimtab.serving.recipe import load_weights
    from trimtab.spec.training import Train
    from trimtab.store.events import EventReader, EventWriter
    from trimtab.store.location import Location
    from trimtab.training.group import Group
    from trimtab.training.job import Job, weights_file
    from trimtab.training.loop import TrainingLoop
    from trimtab.training.results import Results
    from trimtab.training.worker_context import WorkerContext
    from trimtab.workers.liveness import Pulse

    rule = RULES[cell.rule] if cell.rule in RULES else json.loads(cell.rule)
    settings = Train(epochs=epochs, validate_every=epochs, **{"strategy": "average", **rule})
    if settings.strategy == "average":
        recipe = replace(recipe, steps_per_epoch=-(-rows // (64 * cell.shards)))
    job = Job(
        datasets=f"materialize/{attempt.name}/dataset",
        encoding=encoding,
        recipes=[recipe],
        settings=settings,
        shards=cell.shards,
        workers=1,
        seed=cell.seed,
    )
    folder = Location.of(attempt.parent.parent / "cells" / str(os.getpid()))
    events, results = folder / "events", Results(job, folder)
    try:
        place = WorkerContext(job, folder, 0, Group(), EventWriter(events, 0), Pulse(events, 0), "/device:CPU:0")
        TrainingLoop(place, Path(__file__).parent, 1 << 32).run()
        for event in EventReader(events, 1).new_events():
            results.add(event)
        [model] = results.collect()["models"]
        if (model["status"], model["rows_per_epoch"]) != ("trained", [rows] * epochs):
            raise RuntimeError(f"{cell}: {model['status']}, {model['rows_per_epoch']}. {model['message']}")
        return load_weights(weights_file(folder, "model").read_bytes())
    finally:
        shutil.rmtree(folder.path)


def report(workload: str, results: dict[Cell, dict], rules: list[str], shards: list[int]) -> bool:
    """Prints a row of the table for each rule. True if the default met its targets."""

    def scores(rule: str, count: int) -> list[float]:
        return [result[name] for cell, result in results.items() if (cell.rule, cell.shards) == (rule, count)]

    first = next(iter(results.values()))
    name, unit = ("accuracy", "points") if "accuracy" in first else ("rmse", "%")
    in_memory, is_met = scores("memory", 1), True
    base = statistics.mean(in_memory)
    spread = f"{min(in_memory):.4g} to {max(in_memory):.4g}"
    print(f"\n{workload}, {first['rows']:,} rows: in-memory {name} {base:.4g} ({spread}). Gain in {unit}, by shards:")
    for rule in rules:
        cells = []
        for count in shards:
            mean = statistics.mean(scores(rule, count))
            gain = 100 * (mean - base if name == "accuracy" else 1 - mean / base)
            is_short = rule == "default" and gain < -TARGETS[name].get(count, float("inf"))
            cells.append(f"{count}: {gain:+6.2f}{' SHORT' * is_short:6}")
            is_met &= not is_short
        print(" ", *cells, rule, flush=True)
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), choices=WORKLOADS)
    parser.add_argument("--rules", nargs="+", default=list(RULES), help="Names, or JSON of `train` settings.")
    parser.add_argument("--shards", nargs="+", type=int, default=[2, 4, 8])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--folder", type=Path, help="Keeps the data sets there for the next call.")
    options, are_met = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for workload in options.workloads:
            attempt = materialized(WORKLOADS[workload][0], options.folder or Path(scratch))
            ways = [("memory", 1), *((rule, count) for rule in options.rules for count in options.shards)]
            cells = [Cell(workload, *way, seed) for way in ways for seed in options.seeds]
            with ProcessPoolExecutor(options.processes, get_context("spawn"), one_core) as pool:
                futures = {cell: pool.submit(measure, cell, attempt, options.epochs) for cell in cells}
                results = {cell: future.result() for cell, future in futures.items()}
            are_met.append(report(workload, results, options.rules, options.shards))
    sys.exit(not all(are_met))


if __name__ == "__main__":
    main()
