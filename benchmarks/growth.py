"""Time and memory from Parquet files to a trained model, for one table and for ten times each of its sizes.

Each step runs as a command of its own, as under an orchestrator, so that its memory can be told from the others'.
Exits with 1 if a row is lost, or if a step's time or memory grows more than the table did.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from runs import last_attempt, peaks, step_command

TIMES, AXES = 10, ("rows", "columns", "files", "classes", "models")
STEPS = ("materialize", "shard", "scan-data", "train")
WORDS = pa.array([f"value-{number}" for number in range(20)])
PIPELINE = """
name: growth
source: table
label: label
task: classification
train: {epochs: 1, batch_size: 256}
"""


@dataclass(frozen=True)
class Size:
    rows: int
    columns: int
    files: int
    classes: int = 2
    models: int = 1


@dataclass(frozen=True)
class Result:
    size: Size
    is_whole: bool
    """Every row was stored, and every training row fed once."""
    seconds: dict[str, float]
    peak_bytes: dict[str, int]


def write_table(folder: Path, size: Size) -> None:
    """Every fifth column is a category of 20 words, and the rest are floats. The label follows the first."""
    random = np.random.default_rng(0)
    cuts = [NormalDist(0, 2**0.5).inv_cdf(index / size.classes) for index in range(1, size.classes)]
    folder.mkdir()
    for index, rows in enumerate(np.diff(np.linspace(0, size.rows, size.files + 1).round().astype(int))):
        columns = {f"x{i}": random.standard_normal(rows, np.float32) for i in range(size.columns)}
        words = list(columns)[4::5]
        columns |= {name: WORDS.take(random.integers(0, len(WORDS), rows)) for name in words}
        label = np.searchsorted(cuts, columns["x0"] + random.standard_normal(rows))
        pq.write_table(pa.table({**columns, "label": label}), folder / f"{index:06d}.parquet", use_dictionary=words)


def measure(size: Size) -> Result:
    manifests, peak_bytes = {}, {}
    with tempfile.TemporaryDirectory(prefix="trimtab-growth-") as name:
        folder = Path(name)
        write_table(folder / "table", size)
        grid = {"learning_rate": np.geomspace(0.001, 0.01, size.models).round(5).tolist()}
        (folder / "pipeline.yaml").write_text(f"{PIPELINE}models: {json.dumps([{'name': 'mlp', 'grid': grid}])}")
        for step in STEPS:
            command = step_command(step, folder, "--set", f"tracking.uri=sqlite:///{folder}/mlflow.db")
            with (folder / "said").open("wb") as said:
                process = subprocess.Popen(command, stdout=said, stderr=said)
                _, peak_bytes[step] = peaks(process)
            if process.returncode:
                sys.exit((folder / "said").read_text())
            _, manifests[step] = last_attempt(step, folder)
    rows, models = manifests["materialize"]["result"]["rows"], manifests["train"]["result"]["models"]
    fed = [model["rows_per_epoch"] for model in models]
    is_whole = (rows["source"], rows["dropped"], fed) == (size.rows, 0, [[rows["train"]]] * size.models)
    return Result(size, is_whole, {step: manifests[step]["seconds"] for step in STEPS}, peak_bytes)


def line(result: Result, base: Result) -> str:
    total, peak = sum(result.seconds.values()), max(result.peak_bytes.values())
    cells = [f"{count:,}" for count in asdict(result.size).values()]
    cells += [f"{result.seconds[step]:.1f} s, {result.peak_bytes[step] / 1e9:.2f} GB" for step in STEPS]
    cells.append(f"{total:.0f} s ({total / sum(base.seconds.values()):.1f} times)")
    cells.append(f"{peak / 1e9:.2f} GB ({peak / max(base.peak_bytes.values()):.1f} times)")
    return f"| {' | '.join(cells)} |"


def misses(name: str, result: Result, base: Result) -> list[str]:
    found = [] if result.is_whole else [f"{name}: rows were lost, or not fed once"]
    for what, own, first in (("time", result.seconds, base.seconds), ("memory", result.peak_bytes, base.peak_bytes)):
        growth = {step: own[step] / first[step] for step in STEPS}
        found += [f"{name}: {step}'s {what} grew {times:.1f} times" for step, times in growth.items() if times > TIMES]
    return found


def main() -> None:
    parser = argparse.ArgumentParser("make bench-growth", description=__doc__)
    for axis, default in zip(AXES, (100_000, 30, 100, 2, 1), strict=True):
        parser.add_argument(f"--{axis}", type=int, default=default, help=f"of the first table; default: {default:,}")
    parser.add_argument("--only", choices=AXES, nargs="+", default=AXES, help="what to grow")
    parser.add_argument("--output", type=Path, default=Path("build/bench/growth.json"))
    options = parser.parse_args()
    first = Size(*(getattr(options, axis) for axis in AXES))
    sizes = {"base": first} | {axis: replace(first, **{axis: TIMES * getattr(first, axis)}) for axis in options.only}

    heading, results = [*AXES, *STEPS, "together", "peak"], {}
    print(f"| {' | '.join(heading)} |\n{'| --- ' * len(heading)}|")
    for name, size in sizes.items():
        results[name] = measure(size)
        print(line(results[name], results["base"]), flush=True)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(json.dumps({name: asdict(result) for name, result in results.items()}, indent=1) + "\n")
    sys.exit("\n".join(miss for name, one in results.items() for miss in misses(name, one, results["base"])) or 0)


if __name__ == "__main__":
    main()
