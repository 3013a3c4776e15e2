"""Things that go wrong in mid-training. All share one run id, so Spark runs once."""

import json
import re
import signal
import subprocess
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

from support.forks import runs_on_shared_forks
from support.jobs import builder
from support.projects import TRIMTAB, project, run_json, table, trimtab
from trimtab import run

FAULTY = """
    import os
    import tensorflow as tf

    class Model(keras.Model):
        def train_step(self, data):
            if os.environ.get("TRIMTAB_WORKER_INDEX") == "1":
                tf.debugging.assert_less(self.optimizer.iterations, tf.cast(params["fail_at"], "int64"), "worn out")
            return super().train_step(data)

    model = Model(inputs["x"], layers.Dense(outputs, activation="softmax")(inputs["x"]))
    model.compile(keras.optimizers.SGD(params["rate"]), "sparse_categorical_crossentropy")
    return model
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failures")
    (folder / "models.py").write_text(builder(FAULTY))
    models = [{"name": "m", "build": "models.py:build", "params": {"fail_at": 10**9, "rate": 0.1}}]
    return project(folder, table(2000), models=models, shards=2, train={"workers": 2, "epochs": 100_000})


def wait_for(condition):
    """The limit only keeps a broken test from hanging."""
    for _ in range(2400):
        if found := condition():
            return found
        time.sleep(0.25)
    raise TimeoutError


def client_of(file):
    return MlflowClient(f"sqlite:///{file.parent}/.trimtab/mlflow.db")


def open_runs(file):
    return client_of(file).search_runs(["1"], "attributes.status = 'RUNNING'")


def last_attempt(file):
    return max(file.parent.glob(".trimtab/runs/test/one/train/*"))


def workers_of(file, events):
    ready = [last_attempt(file) / events / f"worker-{index}-000000.json" for index in range(2)]
    return [psutil.Process(json.loads(event.read_text())["pid"]) for event in ready]


def heed_sigint():
    """A shell makes what it starts in the background ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def training(file, *options):
    """A run whose metrics MLflow already shows. Afterwards none of its processes may be left."""
    log, started = file.parent / "log", time.time() * 1000
    with log.open("w") as output:
        command = subprocess.Popen(
            [TRIMTAB, "run", file, "--run-id", "one", *options], stdout=output, stderr=output, preexec_fn=heed_sigint
        )
    family = []
    try:
        wait_for(lambda: log.read_text().count(" of 100000: loss") >= 2 or command.poll() is not None)
        assert command.poll() is None, log.read_text()
        family = psutil.Process(command.pid).children(recursive=True)
        wait_for(lambda: (file.parent / ".trimtab/mlflow.db").exists())
        wait_for(lambda: any(run.data.metrics and run.info.start_time > started for run in open_runs(file)))
        assert set(workers_of(file, "events")) <= set(family)
        yield command, log
        wait_for(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family))
    finally:
        command.kill()
        command.wait()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_a_dead_or_frozen_worker_restarts_the_group_a_bounded_number_of_times(file):
    with training(file, "--set=train.restarts=1", "--set=train.frozen_seconds=20") as (command, log):
        workers_of(file, "events")[0].kill()
        wait_for(lambda: "epoch" in log.read_text().partition("resumes from")[2].partition("\n")[2])
        frozen = workers_of(file, "events-1")[1]
        frozen.suspend()
        assert command.wait(300) == 1
        assert not frozen.is_running() and not open_runs(file)
    said = log.read_text()
    assert "train: worker 0 was killed by SIGKILL" in said and "starting the workers again (1 of 1)" in said
    assert "worker 1 gave no sign of life" in said and "'m' at batch size 64" in said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_command_saves_and_leaves_no_process_and_no_open_run(file, number):
    with training(file) as (command, log):
        if number == signal.SIGTERM:
            second = trimtab("run", file, "--run-id", "one")
            assert second.returncode == 2 and "already running" in second.stderr
        command.send_signal(number)
        assert command.wait(300) != 0
    assert "Traceback" not in log.read_text()
    assert not open_runs(file)
    # Only a signal makes a checkpoint within an epoch here, since the clock's is 300 s away.
    newest = max(last_attempt(file).glob("checkpoints/m/*/checkpoint.json"))
    assert json.loads(newest.read_text())["progress"]["step"] > 0


def test_a_workers_own_error_is_reported_and_not_its_peers(file):
    summary, said = run_json(file, "--run-id", "one", "--set", "models.0.params.fail_at=30", status=1)
    assert "train: worker 1: Model 'm' failed on shard 1: InvalidArgumentError" in said and "worn out" in said
    assert client_of(file).get_run(summary["mlflow"]["run_id"]).info.status == "FAILED"


def test_a_run_whose_models_all_diverge_is_rejected(file):
    summary, said = run_json(file, "--run-id", "one", "--set", "models.0.params.rate=1e39", status=3)
    assert "Every model diverged" in said
    assert [model["status"] for model in summary["models"]] == ["diverged"]
    assert summary["models"][0]["fault"]["cause"] == "learning_rate"
    assert summary["models"][0]["fault"]["command"] in said
    assert not client_of(file).search_registered_models()


@runs_on_shared_forks()
def test_workers_whose_memory_grows_are_replaced_between_waves_and_a_warm_start_goes_on_from_the_best(file, capsys):
    leak = "import builtins\nvars(builtins).setdefault('kept', []).append(b'x' * 150_000_000)"
    (file.parent / "leaky.py").write_text(builder(leak + textwrap.dedent(FAULTY)))
    search = {"name": "m", "build": "leaky.py:build", "params": {"fail_at": 10**9}, "grid": {"rate": [0.1, 0.2, 0.3]}}
    overrides = {"models": [search], "train": {"workers": 1, "epochs": 3, "restarts": 0, "wave": {"models": 1}}}
    first = run(file, run_id="one", overrides={**overrides, "parity.enabled": False})
    assert re.search(r"gets \d\d steps in all.*train.strategy: hop", capsys.readouterr().err)
    assert [model["status"] for model in first["models"][:3]] == ["trained"] * 3
    assert sorted(path.name for path in last_attempt(file).glob("events*")) == ["events", "events-1"]
    tags = client_of(file).get_run(first["mlflow"]["run_id"]).data.tags
    assert tags["trimtab.device.worker-0"] == first["workers"][0]["device"] == "CPU:0, CPU"

    # Other rows would be scaled in another way, and at a rate of 0 the weights stay: only a warm start predicts alike.
    table(2000, seed=1).assign(x=lambda rows: rows["x"] + 5).to_csv(file.parent / "later.csv", index=False)
    changes = {"source.path": "later.csv", "warm_start": "models:/test/1", "models.0.params.rate": 0.0}
    second = run(file, run_id="two", overrides={**changes, "train": {"workers": 1, "epochs": 1}})
    best = next(model for model in first["models"] if model["name"] == first["best"])
    assert second["models"][0]["weights_sha256"] == best["weights_sha256"]
    earlier, later = (
        json.loads(Path(s["dataset"]["uri"]).with_name("encoding.json").read_text()) for s in (first, second)
    )
    assert later["features"][1]["mean"] == earlier["features"][1]["mean"] < 52
    assert second["checks"][-2]["details"]["share"] == pytest.approx(1)
