"""Things that go wrong in mid-training. All share one run id, so Spark runs once."""

import json
import signal
import subprocess
import time
from contextlib import contextmanager

import psutil
import pytest
from mlflow import MlflowClient

from jobs import builder
from support import TRIMTAB, project, run_json, table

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
    return project(folder, table(2000), models=models, train={"workers": 2, "epochs": 100_000})


def wait_for(condition):
    """The limit only keeps a broken test from hanging."""
    for _ in range(1200):
        if found := condition():
            return found
        time.sleep(0.25)
    raise TimeoutError


def client_of(file):
    return MlflowClient(f"sqlite:///{file.parent}/.trimtab/mlflow.db")


def open_runs(file):
    return client_of(file).search_runs(["1"], "attributes.status = 'RUNNING'")


@contextmanager
def training(file):
    """A run whose metrics MLflow already shows. Afterwards none of its processes may be left."""
    log, started = file.parent / "log", time.time() * 1000
    with log.open("w") as output:
        command = subprocess.Popen([TRIMTAB, "run", file, "--run-id", "one"], stdout=output, stderr=output)
    family = []
    try:
        wait_for(lambda: "epoch 2 of" in log.read_text() or command.poll() is not None)
        assert command.poll() is None, log.read_text()
        family = psutil.Process(command.pid).children(recursive=True)
        wait_for(lambda: (file.parent / ".trimtab/mlflow.db").exists())
        wait_for(lambda: any(run.data.metrics and run.info.start_time > started for run in open_runs(file)))
        events = max(file.parent.glob(".trimtab/runs/test/one/train/*")) / "events"
        pids = [json.loads((events / f"worker-{index}-000000.json").read_text())["pid"] for index in range(2)]
        assert set(pids) <= {process.pid for process in family}
        yield command, [psutil.Process(pid) for pid in pids], log
        wait_for(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family))
    finally:
        command.kill()
        command.wait()
        for process in family:
            if process.is_running():
                process.kill()


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_worker_ends_the_run_with_its_name_and_leaves_no_process(file, victim):
    with training(file) as (command, workers, log):
        workers[victim].kill()
        assert command.wait(300) == 1
        assert f"train: worker {victim} was killed by SIGKILL" in log.read_text()
        assert not open_runs(file)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_command_leaves_no_process_and_no_open_run(file, number):
    with training(file) as (command, _, log):
        command.send_signal(number)
        assert command.wait(300) != 0
    assert "Traceback" not in log.read_text()
    assert not open_runs(file)


def test_a_workers_own_error_is_reported_and_not_its_peers(file):
    summary, said = run_json(file, "--run-id", "one", "--set", "models.0.params.fail_at=30", status=1)
    assert "train: worker 1: Model 'm' failed on shard 1: InvalidArgumentError" in said and "worn out" in said
    assert client_of(file).get_run(summary["mlflow"]["run_id"]).info.status == "FAILED"


def test_a_run_whose_models_all_diverge_is_rejected(file):
    summary, said = run_json(file, "--run-id", "one", "--set", "models.0.params.rate=1e39", status=3)
    assert "Every model diverged" in said
    assert [model["status"] for model in summary["models"]] == ["diverged"]
    assert not client_of(file).search_registered_models()
