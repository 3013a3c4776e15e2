"""Trimtab's side: the real train step, and its real workers held at each epoch's start until their turn comes."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Listener
from pathlib import Path

from suite import workloads
from suite.digest import digest
from suite.race import Turn
from suite.training.peers import BATCH_SIZE, EPOCHS, SCORED_EPOCH, fed_columns

PIPELINE = {
    "name": "speed",
    "source": "images.parquet",
    "label": "label",
    "task": "classification",
    "features": {"image": {"kind": "tensor", "shape": [28, 28]}},
    "train": {"batch_size": BATCH_SIZE, "epochs": EPOCHS},
}
_RUN = "runs/speed/bench"


def prepared(rows: int = 60_000) -> Path:
    """A store in which Spark has materialised so many of Fashion-MNIST's rows, and the data scan has passed."""
    import fashion_mnist

    def write(folder: Path) -> dict:
        fashion_mnist.write_parquet(*(part[:rows] for part in fashion_mnist.load()), folder / "images.parquet")
        return PIPELINE

    return _store(f"training-{rows}", write)


def prepared_table(rows: int = 50_000) -> Path:
    """The same, for the numbers of the reading races' table."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def write(folder: Path) -> dict:
        columns = {name: values[:rows] for name, values in workloads.rows("table").items() if "category" not in name}
        pq.write_table(pa.table(columns), folder / "table.parquet")
        return {key: value for key, value in PIPELINE.items() if key != "features"} | {"source": "table.parquet"}

    return _store(f"training-table-{rows}", write)


def _store(name: str, write: Callable[[Path], dict]) -> Path:
    """`write` makes the source, and returns the pipeline."""
    import runs
    from trimtab.dataset import writer
    from trimtab.tracking.server import connect

    def make(folder: Path) -> None:
        (folder / "pipeline.yaml").write_text(json.dumps(write(folder)))
        runs.prepare(folder)
        # A team's MLflow is there before the run, so making its database is no part of the step.
        connect(f"sqlite:///{folder}/mlflow.db").create_experiment(PIPELINE["name"], (folder / "artifacts").as_uri())

    return workloads.cached(name, make, writer.__file__, __file__)


def datasets(store: Path) -> Path:
    return next(store.glob(f"{_RUN}/materialize/*/dataset"))


def steps(store: str, models: list[dict], workers: int, strategy: str = "average") -> Iterator[Turn]:
    """A turn is `trimtab step train`, from the command's start to its end.

    The step cannot be asked for the rows that it fed, so the warm-up reads the same streams here.
    """
    yield _streamed(Path(store), workers)
    while True:
        with ExitStack() as stack:
            seconds, attempt = _train_step(stack, Path(store), None, models, workers, strategy=strategy)
            trained = (attempt / "manifest.json").read_json()["result"]["models"]
        figures = {"step_seconds": seconds, "best_accuracy": max(m["validation"]["accuracy"] for m in trained)}
        spent = [entry["seconds_in"] for model in trained for entry in model["history"]]
        figures |= {f"{part}_seconds": sum(epoch[part] for epoch in spent) for part in spent[0]}
        yield Turn(sum(sum(model["rows_per_epoch"]) for model in trained), seconds, figures=figures)


def first_epochs(store: str, models: list[dict], bucket: str | None = None) -> Iterator[Turn]:
    """A turn is the first epoch of a new train step, by its own record. That includes compiling."""
    yield _streamed(Path(store), 1)
    for turn in itertools.count():
        with ExitStack() as stack:
            _, attempt = _train_step(stack, Path(store), bucket and f"{bucket}-{turn}", models, 1, epochs=1)
            [model] = (attempt / "manifest.json").read_json()["result"]["models"]
        [epoch] = model["history"]
        yield Turn(epoch["rows"], epoch["seconds"], figures={f"{k}_seconds": v for k, v in epoch["seconds_in"].items()})


def _streamed(store: Path, shards: int) -> Turn:
    from trimtab import open_dataset

    data, started = open_dataset(datasets(store) / "train"), time.perf_counter()
    streams = (data.batches(4096, fed_columns(data), shard=shard, num_shards=shards) for shard in range(shards))
    found = digest(batch for stream in streams for batch in stream)
    return Turn(data.num_rows, time.perf_counter() - started, found)


def epochs(
    store: str, models: list[dict], workers: int = 1, bucket: str | None = None, options: dict | None = None
) -> Iterator[Turn]:
    """A turn is an epoch, from before its first read to after its last averaging. `options` are the paced worker's.

    Validation and the checkpoint follow within the turn, and are reported beside it.
    """
    from trimtab.training.checkpoints.files import plan_resume
    from trimtab.training.job import Job
    from trimtab.workers.liveness import Watchdog
    from trimtab.workers.local import run_group
    from trimtab.workers.protocol import WorkerDied, events_folder

    options = options or {}
    with ExitStack() as stack:
        step_seconds, attempt = _train_step(stack, Path(store), bucket, models, workers)
        # Another seed, or the workers would take up that step's checkpoints.
        job, folder = Job.load(attempt), attempt.parent / "9999-000000"
        job = job.model_copy(update={"settings": job.settings.model_copy(update={"epochs": 1000}), "seed": 1})
        job.save(folder)
        plan_resume(job, folder, 0, print)
        address = stack.enter_context(tempfile.TemporaryDirectory()) + "/pace"
        listener = stack.enter_context(Listener(address))
        os.environ["BENCH_PACE"] = json.dumps({"address": address, **options})
        watchdog = Watchdog(events_folder(folder), workers, frozen_seconds=600, stalled_seconds=3600)
        watchdog.check = lambda: None  # Between turns the cores and the store must be idle.

        def launch() -> None:
            with suppress(WorkerDied):  # They leave when their line closes.
                run_group("suite.training.paced_worker", folder, workers, 0, watchdog, lambda: None, str)

        stack.enter_context(ThreadPoolExecutor(1)).submit(launch)
        lines = [stack.enter_context(listener.accept()) for _ in range(workers)]
        for line in lines:
            line.recv()
        first = _epoch(lines)
        # Its first epoch also digests the rows, so the cost of tracing is taken from the step's own first epoch.
        [model] = (attempt / "manifest.json").read_json()["result"]["models"]
        one, *later = (entry["seconds"] for entry in model["history"])
        figures = {"step_seconds": step_seconds, "tracing_seconds": one - min(later)}
        yield Turn(first["rows"], first["seconds"], first["digest"], figures)
        checking = training = 0.0
        while True:
            turn = _epoch(lines)
            # Over all turns so far, since some checks are not made in every epoch.
            checking, training = checking + turn["checks_seconds"], training + turn["seconds"]
            figures = {f"{part}_seconds": turn["seconds_in"][part] for part in ("graph", "input", "averaging")}
            figures["validation_and_checkpoint_seconds"] = turn["whole_seconds"] - turn["seconds"]
            figures["checks_percent"] = 100 * checking / training
            figures |= {"accuracy": turn["accuracy"]} if turn["epoch"] == SCORED_EPOCH else {}
            yield Turn(turn["rows"], turn["seconds"], figures=figures)


def _epoch(lines: list[Connection]) -> dict:
    for line in lines:
        line.send("go")
    said = [line.recv() for line in lines]
    parts = [one["digest"].split(":") for one in said if one["digest"]]
    added = f"{sum(int(rows) for rows, _ in parts)}:{sum(int(total, 16) for _, total in parts) % 2**64:016x}"
    return said[0] | {"digest": added} | {key: max(one[key] for one in said) for key in ("seconds", "whole_seconds")}


def _train_step(stack: ExitStack, store: Path, bucket: str | None, models: list[dict], workers: int, **train) -> tuple:
    """On a copy of the store. Returns the command's seconds and the attempt's folder."""
    from trimtab.store.location import Location

    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    shutil.copytree(store / "runs", folder / "runs")
    shutil.copy(store / "mlflow.db", folder)
    settings = {"models": models, "shards": workers, "tracking": {"uri": f"sqlite:///{folder}/mlflow.db"}}
    settings["train"] = PIPELINE["train"] | {"workers": workers, "strategy": "average", **train}
    (folder / "pipeline.yaml").write_text(json.dumps(json.loads((store / "pipeline.yaml").read_text()) | settings))
    target = Location.of(bucket or folder)
    for file in (path for path in (folder / "runs").rglob("*") if bucket and path.is_file()):
        (target / str(file.relative_to(folder))).write_bytes(file.read_bytes())
    for name in ("shard", "scan-data", "train") if workers > 1 else ("train",):
        arguments = ["step", name, folder / "pipeline.yaml", "--store", target.uri, "--run-id", "bench"]
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "trimtab", *arguments], check=True)
    attempts = target / _RUN / "train"
    return time.perf_counter() - started, attempts / max(attempts.children())
