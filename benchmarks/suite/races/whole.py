"""Whole commands, each on a new store: from a table to a registered model, and to datasets."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from suite import peer_spark, workloads
from suite.race import Contender, Race, Target, Turn

_MATERIALIZED = {"rows": 5_000_000, "columns": 30, "files": 10}
_WIDE_ROWS, _WIDTHS = 2_000, (2_000, 20)


def in_copies(project: str, work: Callable[[Path], tuple[int, dict]]) -> Iterator[Turn]:
    """`work` returns its rows and figures. A new process has nothing to warm up, so the first turn does nothing."""
    yield Turn(0, 1)
    while True:
        with tempfile.TemporaryDirectory(prefix="trimtab-bench-") as name:
            folder = Path(shutil.copytree(project, f"{name}/project"))
            start = time.perf_counter()
            rows, figures = work(folder)
            seconds = time.perf_counter() - start
        yield Turn(rows, seconds, str(rows), {"seconds": seconds, **figures})


def _printed(folder: Path, *arguments: str, allowed: tuple[int, ...] = (0,)) -> str:
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=folder, stdout=subprocess.PIPE, text=True)
    if done.returncode not in allowed:
        done.check_returncode()
    return done.stdout


def our_run(project: str, may_reject: bool = False) -> Iterator[Turn]:
    def work(folder: Path) -> tuple[int, dict]:
        command = "trimtab", "run", "pipeline.yaml", "--json"
        summary = json.loads(_printed(folder, *command, allowed=(0, 3) if may_reject else (0,)))
        [best] = (model for model in summary["models"] if model["name"] == summary["best"])
        rows, steps = summary["dataset"]["rows"], {f"{k}_seconds": v for k, v in summary["seconds"].items()}
        return rows["source"] - rows["dropped"], {"validation_loss": best["validation"]["log_loss"], **steps}

    return in_copies(project, work)


def scripted_run(project: str) -> Iterator[Turn]:
    def work(folder: Path) -> tuple[int, dict]:
        said = json.loads(_printed(folder, "suite.training.flights_by_hand").splitlines()[-1])
        return said["rows"], {"validation_loss": said["loss"]}

    return in_copies(project, work)


def our_datasets(project: str) -> Iterator[Turn]:
    import runs

    def work(folder: Path) -> tuple[int, dict]:
        rows = runs.step("materialize", folder)[1]["result"]["rows"]
        return rows["train"] + rows["validation"] + rows["test"], {}

    return in_copies(project, work)


def sparks_own_files(project: str) -> Iterator[Turn]:
    import pyarrow.dataset as ds

    def work(folder: Path) -> tuple[int, dict]:
        _printed(folder, __name__)
        return ds.dataset(folder / "shuffled").count_rows(), {}

    return in_copies(project, work)


def shuffle_and_write() -> None:
    """Nothing is fitted, encoded or split."""
    from pyspark.sql import functions as F

    rows = peer_spark.session().read.parquet("table")
    rows.repartition(_MATERIALIZED["files"], F.rand(0)).sortWithinPartitions(F.rand(1_000)).write.parquet("shuffled")


def _made_up(rows: int, columns: int, files: int) -> dict[str, Path]:
    """A project with the pipeline file's four keys."""
    import growth

    def make(folder: Path) -> None:
        growth.write_table(folder / "table", growth.Size(rows, columns, files))
        (folder / "pipeline.yaml").write_text("{name: made-up, source: table, label: label, task: classification}")

    return {"project": workloads.cached(f"table-{rows}x{columns}", make, growth.__file__)}


def flights(stack: ExitStack) -> Race:
    project = {"project": Path(stack.enter_context(tempfile.TemporaryDirectory()))}
    _printed(project["project"], "trimtab", "init", ".", "--example", "flights")
    work = "the flights table to a registered model, 3 models, every check on"
    return Race(
        [Contender("trimtab", our_run, project), Contender("script", scripted_run, project, "petastorm")],
        [Target(work, "a script of Spark, Petastorm, `fit` and MLflow, with no checks", "trimtab", ["script"], 3)],
        turns=2,
    )


def materialize(stack: ExitStack) -> Race:
    project = _made_up(**_MATERIALIZED)
    return Race(
        [Contender("trimtab", our_datasets, project), Contender("spark", sparks_own_files, project)],
        [Target("materialize, 5 million rows", "Spark's own shuffle and write", "trimtab", ["spark"], 0.6)],
        turns=2,
        digest=str(_MATERIALIZED["rows"]),
    )


def wide(stack: ExitStack) -> Race:
    """With as many columns as rows, the checks may well reject the model, which takes no less time."""
    many, few = (
        Contender(
            f"{width:,} columns", our_run, _made_up(_WIDE_ROWS, width, 1) | {"may_reject": True}, deadline_seconds=1800
        )
        for width in _WIDTHS
    )
    work = "a whole run on 2,000 rows of 2,000 columns"
    return Race([many, few], [Target(work, "the same of 20 columns", many.name, [few.name], 1 / 3)], turns=1)


RACES = {f"whole-{race.__name__}": race for race in (flights, materialize, wide)}

if __name__ == "__main__":
    shuffle_and_write()
