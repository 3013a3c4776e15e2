"""Runs over a made-up table whose true probabilities are known, without Spark."""

import numpy as np

from support.parity_runs import prepared_by
from support.projects import project, write_files
from trimtab.runs.run_folder import RunFolder
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.spec.loading import load_pipeline

NUMBERS = ("a", "b", "c", "d")
TABLE = Encoding(
    [
        *(column_of(name, "number", fill=0.0) for name in NUMBERS),
        column_of("colour", "category", "text", fill=0.0, values=["blue", "green", "red"], stored_as="int32"),
    ],
    column_of("y", "class", "text", values=["no", "yes"], stored_as="int32"),
)


def table_rows(count, seed):
    """Stored rows, and the probability of `yes`: a step, a product and a category. `d` says nothing."""
    random = np.random.default_rng(seed)
    rows = {name: random.normal(size=count).astype(np.float32) for name in NUMBERS}
    rows["colour"] = random.integers(1, 4, count).astype(np.int32)
    logit = 3 * (rows["a"] > 0.5) + rows["b"] * rows["c"] + 1.5 * (rows["colour"] == 2) - 1.5
    chance = 1 / (1 + np.exp(-logit))
    return rows | {"y": (random.random(count) < chance).astype(np.int32)}, chance


def table_run(folder, rows, encoding=TABLE, **settings):
    """A run whose steps before training are done. Its file has `models` only if `settings` has."""

    def write(output, split, count, part):
        stored = table_rows(count, [settings.get("seed", 0), part])[0]
        stored = {"_row_id": np.arange(count) + part * 10**6, **stored}
        words = {"colour": np.array(["", "blue", "green", "red"])[stored["colour"]]}
        words["y"] = np.array(["no", "yes"])[stored["y"]]
        write_files(output / "dataset" / split, stored, [count], 1000)
        write_files(output / "raw" / split, stored | words, [count], 1000)

    return edited(prepared_by(write, encoding, folder, [rows, rows // 8, rows // 8], **settings), **settings)


def edited(run, **settings):
    """The same run id, under a pipeline file with these settings."""
    return RunFolder(load_pipeline(project(run.pipeline.folder, **settings)), run.store, run.record)
