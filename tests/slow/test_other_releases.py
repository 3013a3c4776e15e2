"""Beside the real Petastorm library, and on what our own earlier release stored."""

import os
import sys
import threading

import pytest

from support.foreign import (
    as_python,
    assert_same_rows,
    petastorm_python,
    read_with_petastorm,
    rows_of,
    run_with_petastorm,
)
from support.projects import trimtab
from support.stored_run import FIRST_RELEASE, copied_run
from trimtab import open_dataset, shard_dataset
from trimtab.process.progress import PlainReporter
from trimtab.runners.execution import execute
from trimtab.spec.graph import step_named


def test_every_codec_reads_as_the_library_reads_it_and_survives_sharding(tmp_path, monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", str(petastorm_python()))
    run_with_petastorm("write_with_petastorm.py", folder := tmp_path / "theirs")
    shards = shard_dataset(folder, 2, tmp_path / "shards")["datasets"]
    (theirs, _), *sharded = read_with_petastorm(tmp_path, [folder, *shards])
    ours, data = rows_of(folder), open_dataset(folder)

    assert_same_rows([row for rows, _ in sharded for row in rows], ours)
    listed = [row for piece in data.row_groups() for row in data.read_table(piece).to_pylist()]
    assert listed == [{name: as_python(value) for name, value in row.items()} for row in ours]
    filters = [("code", "=", "001"), ("group", ">", 200), ("price", "<", 5), ("day", ">=", "2024-01-03")]
    matching = [value for part in open_dataset(folder, filters).batches(5, shuffle=False) for value in part["id"]]
    assert sorted(matching) == [2**53 + i for i in range(2, 20) if i % 2 and i % 3]
    # The library takes the folder code=001 for a number, and gives the text "1".
    assert [row.pop("code") for row in ours] == [f"00{row.pop('code')[1]}" for row in theirs]
    assert_same_rows(theirs, ours)


def test_workers_in_the_petastorm_environment_train_what_arrow_trained(tmp_path):
    run = copied_run(FIRST_RELEASE, tmp_path)
    stored = run.current("train").result["models"]
    step = ["step", "train", run.pipeline.folder / "pipeline.yaml", "--store", run.store, "--run-id", "first"]
    stored_rule = "train.averaging={steps: 50, rate: 0.7, momentum: 0.9, step_scale: 1, smoothed_rounds: 0}"
    step += ["--set", "train.reader=petastorm", "--set", stored_rule, "--set", "train.keep=last"]

    refused = trimtab(*step, env={**os.environ, "TRIMTAB_PETASTORM_PYTHON": sys.executable})
    assert refused.returncode == 2 and "`petastorm` extra" in refused.stderr and "Traceback" not in refused.stderr
    done = trimtab(*step, env={**os.environ, "TRIMTAB_PETASTORM_PYTHON": str(petastorm_python())})
    assert done.returncode == 0, done.stderr
    [manifest] = (tmp_path / "store").glob("runs/*/*/train/0003-*/manifest.json")
    trained = run.manifest("train", manifest.parent.name).result["models"]
    for model, before in zip(trained, stored, strict=True):
        assert model["rows_per_epoch"] == before["rows_per_epoch"]
        assert model["validation"]["loss"] == pytest.approx(before["validation"]["loss"], rel=1e-3)


def test_later_steps_run_again_on_the_stored_run(tmp_path):
    run = copied_run(FIRST_RELEASE, tmp_path)
    blended = run.current("blend").result
    for name in ("scan-model", "blend"):  # scan-model first, so that it loads the stored model.
        run.new_attempt(step_named(name))
        manifest = execute(run, step_named(name), PlainReporter(), threading.Event())
        assert manifest.exit_status == 0, manifest.message
    assert manifest.result["best"] == blended["best"]
    for model, before in zip(manifest.result["models"], blended["models"], strict=True):
        assert model["weights_sha256"] == before["weights_sha256"]
        assert model["test"]["loss"] == pytest.approx(before["test"]["loss"], rel=1e-5)
