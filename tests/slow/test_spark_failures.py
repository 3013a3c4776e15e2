"""The materialize step, when its disk fills, its Java process is killed or its database refuses."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from support.projects import TRIMTAB, project, table
from trimtab import InputError, open_dataset


def step(folder, name, *more, **options):
    command = [TRIMTAB, "step", name, folder / "pipeline.yaml", "--store", folder / "store", "--run-id", "one"]
    return subprocess.Popen([*command, *more], stderr=subprocess.PIPE, text=True, **options)


def ended(process):
    said = process.communicate(timeout=300)[1]
    assert "Traceback (most recent" not in said
    return process.returncode, said


def attempts(folder):
    return sorted(Path(folder, "store/runs/test/one/materialize").glob("*"))


def assert_unfinished(folder):
    with pytest.raises(InputError, match="was never finished"):
        open_dataset(attempts(folder)[-1] / "dataset/train")
    assert not list(attempts(folder)[-1].rglob("*.parquet"))
    status, said = ended(step(folder, "shard"))
    assert status == 2 and "shard cannot run yet" in said


def test_a_full_disk_and_a_killed_spark_leave_nothing_finished_and_a_rerun_recovers(tmp_path):
    sql = "SELECT x, y, transform(sequence(1, 2000), i -> float(hash(i, id))) AS wide FROM source"
    project(tmp_path, table(4000), source={"path": "data.csv", "sql": sql}, spark={"master": "local[1]"})

    def fill_disk_at_4_mb():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))

    status, said = ended(step(tmp_path, "materialize", preexec_fn=fill_disk_at_4_mb))
    assert status == 1 and "The disk is full" in said and "spark.local.dir" in said

    # The same limit for the executors' Python alone, which writes the datasets.
    python = tmp_path / "python"
    python.write_text(f'#!/bin/bash\nulimit -f 4096\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    status, said = ended(step(tmp_path, "materialize", "--set", f"spark.conf.spark.pyspark.python={python}"))
    assert status == 1 and "The disk is full" in said and "where the datasets are written" in said
    assert_unfinished(tmp_path)

    process = step(tmp_path, "materialize")
    while len(attempts(tmp_path)) < 3 or not list(attempts(tmp_path)[-1].glob("dataset/train/*.parquet")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    [java] = [child for child in psutil.Process(process.pid).children(recursive=True) if child.name() == "java"]
    os.kill(java.pid, signal.SIGKILL)
    status, said = ended(process)
    assert status == 1 and "Spark's Java process was killed by SIGKILL" in said
    assert_unfinished(tmp_path)

    assert ended(step(tmp_path, "materialize"))[0] == 0
    datasets = [open_dataset(split) for split in (attempts(tmp_path)[-1] / "dataset").iterdir()]
    assert sum(len(batch["x"]) for dataset in datasets for batch in dataset.batches(1000)) == 4000


def test_a_secret_that_the_database_repeats_reaches_no_message_or_file(tmp_path):
    project(tmp_path, source={"format": "jdbc", "table": "orders", "options": {"url": "jdbc:derby:memory:${WHICH}"}})
    (tmp_path / "work").mkdir()
    process = step(tmp_path, "materialize", env={**os.environ, "WHICH": "open-sesame"}, cwd=tmp_path / "work")
    status, said = ended(process)
    assert status == 2 and "Database 'memory:***' not found" in said and "open-sesame" not in said
    stored = b"".join(file.read_bytes() for file in (tmp_path / "store").rglob("*") if file.is_file())
    assert b"memory:***" in stored and b"open-sesame" not in stored
