"""Small projects and datasets, and ways to run the real command on them."""

import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml

from trimtab.dataset.reader import open_dataset
from trimtab.dataset.writer import FileWriter, finish_dataset, start_dataset
from trimtab.ingest.materialize import materialize
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location

AS_OF = datetime(2026, 3, 1, tzinfo=UTC)
ROOT = Path(__file__).parents[2]
TRIMTAB = str(Path(sys.executable).with_name("trimtab"))


def trimtab(*arguments, cwd=None, env=None, program=TRIMTAB):
    return subprocess.run(
        [program, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, env=env, timeout=1200
    )


def run_json(file, *arguments, status=0):
    done = trimtab("run", file, "--json", *arguments, cwd=Path(file).parent)
    assert done.returncode == status, done.stderr
    assert "Traceback (most recent" not in done.stderr
    return json.loads(done.stdout), done.stderr


def table(rows, seed=0):
    """A label that a small network can learn from `x` and `colour`."""
    random = np.random.default_rng(seed)
    x, colour = random.normal(50, 10, rows), random.choice(["red", "green", "blue"], rows)
    score = (x - 50) / 3 + 2 * (colour == "red") + random.logistic(size=rows)
    count = random.integers(0, 9, rows)
    return pd.DataFrame(
        {"id": range(rows), "x": x, "count": count, "colour": colour, "y": np.where(score > 0, "yes", "no")}
    )


def project(folder, frame=None, **settings):
    """Writes `frame` as data.csv, and a pipeline file for it. Given `shards`, it averages on all, unless told how."""
    if "shards" in settings:
        settings["train"] = {"strategy": "average", **settings.get("train", {})}
    if settings.get("parity", {}).get("enabled", True):  # A busy machine must not change a verdict.
        settings["parity"] = {"seconds": 3600, **settings.get("parity", {})}
    folder.mkdir(parents=True, exist_ok=True)
    if frame is not None:
        frame.to_csv(folder / "data.csv", index=False)
    document = {"name": "test", "source": {"path": "data.csv"}, "label": "y", "task": "classification", **settings}
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    return folder / "pipeline.yaml"


def materialized(spark, file, output="out"):
    """Returns what materialize reports, with the datasets' folder and what it said."""
    folder, said = file.parent / output, []
    places = Location.of(folder), Location.of(folder / "raw")
    encoding, result = materialize(spark, load_pipeline(file), AS_OF, *places, said.append)
    made = SimpleNamespace(encoding=encoding, **result)
    return made, folder, said


def write_files(folder, columns, file_rows, group_rows):
    """One of our datasets, with files of the given sizes."""
    root, written, start = Location.of(folder), [], 0
    start_dataset(root)
    for index, rows in enumerate(file_rows):
        writer = FileWriter(root, f"part-{index:05d}.parquet", group_rows)
        writer.write({name: values[start : start + rows] for name, values in columns.items()})
        written.append(writer.close())
        start += rows
    finish_dataset(root, written)
    return folder


def table_in(*uris):
    return pa.concat_tables(data.read_table(piece) for data in map(open_dataset, uris) for piece in data.row_groups())


def whole(dataset, **options):
    batches = list(dataset.batches(1000, **{"shuffle": False, **options}))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
