"""What a release stored must open. Beside each run, `expected.json` has what its release read from it."""

import hashlib
import json
import threading

import numpy as np
import pandas as pd
import pytest

from support.projects import ROOT, trimtab, whole
from support.stored_run import FIRST_RELEASE, RELEASE_0_3, copied_run
from trimtab import open_dataset
from trimtab.process.progress import PlainReporter
from trimtab.runners.execution import execute, write_summary
from trimtab.runs.summary import current_manifests
from trimtab.spec.graph import STEPS, step_named


@pytest.fixture(params=[FIRST_RELEASE, RELEASE_0_3], ids=["0.1.0", "0.3.0"])
def run(request, tmp_path):
    return copied_run(request.param, tmp_path)


@pytest.fixture
def expected(run, tmp_path):
    return json.loads((tmp_path / "expected.json").read_text())


def folder_of(run, step):
    return run.folder(step, run.current(step).attempt)


def holds(found, stored):
    """Later releases may add keys."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


def test_its_datasets_give_the_same_rows_in_the_same_order(run, expected):
    for name, stored in expected["datasets"].items():
        data = open_dataset(folder_of(run, "materialize") / name)
        data.verify()
        columns = whole(data, shuffle=True, seed=1, epoch=2)
        digests = {key: hashlib.sha256(json.dumps(v.tolist()).encode()).hexdigest()[:16] for key, v in columns.items()}
        assert digests == stored, name


def test_arrays_that_release_0_3_0_compressed_with_lz4_open():
    data = open_dataset(ROOT / "tests/stored/arrays-lz4")
    data.verify()
    rows = whole(data, shuffle=False)
    assert np.array_equal(rows["image"], (np.arange(480) % 7).reshape(40, 3, 4))
    assert np.array_equal(rows["y"], np.arange(40) % 3)


def test_its_steps_are_reused_and_give_the_same_summary(run):
    stored = json.loads((run.location / "summary.json").read_bytes().replace(b'"/store', f'"{run.store}'.encode()))
    manifests = current_manifests(run)
    assert list(manifests) == list(stored["seconds"])
    for step in STEPS:
        if step.name not in ("compare", "publish"):  # These two run again for a store that has moved.
            assert execute(run, step, PlainReporter(), threading.Event()) == manifests[step.name]
    assert holds(write_summary(run), stored)


def test_a_stopped_run_keeps_its_publish_step_as_release_0_3_0_stored_it(tmp_path):
    run = copied_run(RELEASE_0_3, tmp_path)
    file = folder_of(run, "publish") / "manifest.json"
    for step in ("scan-model", "parity", "compare"):
        (run.location / step).delete_folder()
    manifest = file.read_json()
    manifest["fingerprint"]["upstream"] = {"scan-model": "", "parity": ""}
    file.write_json(manifest)
    assert run.current("publish")


def test_its_model_predicts_the_same(run, expected):
    import mlflow

    model = mlflow.pyfunc.load_model(str(folder_of(run, "blend") / "model"))
    found = model.predict(pd.read_parquet(run.pipeline.folder / "data.parquet").head(12).drop(columns="y"))
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected["predictions"]), rtol=0, atol=1e-6)


def test_it_can_be_sharded_anew_into_datasets_and_damage_then_stops_the_scan(tmp_path):
    run = copied_run(FIRST_RELEASE, tmp_path, {"shards": 3, "shard.write_datasets": True})
    result = execute(run, step_named("shard"), PlainReporter(), threading.Event()).result
    train = folder_of(run, "materialize") / "dataset/train"
    assert result["shard_rows"] == [81, 81, 80] and len(result["datasets"]) == 3
    for shard, name in enumerate(result["datasets"]):
        written = whole(open_dataset(folder_of(run, "shard") / name))
        expected = whole(open_dataset(train), shard=shard, num_shards=3)
        assert {k: v.tolist() for k, v in written.items()} == {k: v.tolist() for k, v in expected.items()}

    file = train / "part-00000.parquet"
    file.write_bytes(file.read_bytes()[:-100])
    settings = ["--set", "shards=3", "--set", "shard.write_datasets=true"]
    done = trimtab(
        "step", "scan-data", run.pipeline.folder / "pipeline.yaml", "--store", run.store, "--run-id", "first", *settings
    )
    assert done.returncode == 2 and str(file) in done.stderr and "Traceback" not in done.stderr
