"""Runs over given rows for the parity tests: the real steps from shard on, in this process and without Spark."""

import numpy as np

from in_process import context_for, run_step
from support.projects import project, write_files
from trimtab.parity import alone
from trimtab.parity.request import Request
from trimtab.runs.context import Outcome
from trimtab.runs.run_folder import RunFolder
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location

ENCODING = Encoding(
    [column_of("x", "tensor", shape=[4]), column_of("age", "number", fill=40.0, mean=40.0, spread=12.3)],
    column_of("y", "class", "text", values=["a", "b", "c"], stored_as="int32"),
)
MODEL = {"name": "m", "params": {"units": 16, "learning_rate": 0.003}}


def raw_rows(count, seed=0, signal=1.0):
    random = np.random.default_rng(seed)
    y = random.integers(0, 3, count)
    x = (random.normal(size=(count, 4)) / 2 + signal * np.eye(4)[y]).astype(np.float32)
    return {"x": x, "age": random.normal(40, 12, count), "y": np.array(["a", "b", "c"])[y]}


def prepared(folder, rows=4003, by_label=False, signal=1.0, **settings):
    """A run whose steps before training are done."""

    def write(output, split, count, seed):
        raw = raw_rows(count, seed, signal)
        order = np.argsort(raw["y"], kind="stable") if by_label else np.arange(count)
        raw = {"_row_id": np.arange(count) + seed * 10**6, **{name: raw[name][order] for name in raw}}
        age, y = ((raw["age"] - 40) / 12.3).astype(np.float32), np.searchsorted(["a", "b", "c"], raw["y"])
        stored = raw | {"age": age, "y": y.astype(np.int32)}
        write_files(output / "dataset" / split, stored, [count // 3, count - count // 3], 300)
        write_files(output / "raw" / split, raw, [count], 300)

    return prepared_by(write, ENCODING, folder, [rows, 1000, 500], **settings)


def prepared_by(write, encoding, folder, counts, **settings):
    file = project(folder, **{"models": [MODEL], **settings})
    run = RunFolder.open(load_pipeline(file), Location.of(folder / "store"), "one")

    def materialize(context):
        for seed, (split, count) in enumerate(zip(("train", "validation", "test"), counts, strict=True)):
            write(context.output, split, count, seed)
        (context.output / "encoding.json").write_json(encoding.to_json())
        return Outcome({"rows": {"train": counts[0]}})

    run_step(run, "materialize", function=materialize)
    run_step(run, "shard")
    run_step(run, "scan-data", function=lambda context: Outcome())
    return run


def trained(run):
    run_step(run, "train")
    run_step(run, "blend")
    return run


def judged(run, **parity):
    pipeline = run.pipeline.model_copy(update={"parity": run.pipeline.parity.model_copy(update=parity)})
    return run_step(RunFolder(pipeline, run.store, run.record), "parity").verdict


def judged_alone(run, **subject):
    return alone.run(Request(context_for(run), **subject)).verdict


def judged_loader(run, folder, source):
    head = "import numpy as np, tensorflow as tf, trimtab\nfrom pathlib import Path\n"
    (folder / "loader.py").write_text(head + source)
    return judged_alone(run, loader=("loader.py:load", folder))
