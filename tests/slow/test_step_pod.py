"""The steps after training where workers have GPUs. A process stands in for the pod that the real Job asks for."""

import threading
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from in_process import run_step
from support.forks import shared_forks
from support.parity_runs import prepared
from trimtab.process.forking import TENSORFLOW
from trimtab.process.launching import Child, python_command
from trimtab.process.progress import PlainReporter
from trimtab.runners.execution import execute
from trimtab.spec.graph import step_named
from trimtab.store.location import Location
from trimtab.workers.kubernetes import api, group
from trimtab.workers.kubernetes.objects import IMAGE_VARIABLE

PASSWORD = "op3n"


class Node:
    fences, namespace = True, "team"
    batch = SimpleNamespace(read_namespaced_job=None)
    core = SimpleNamespace(read_namespaced_pod_log=lambda **_: [])

    def __init__(self, log):
        self.log, self.containers, self.is_killing = log, [], False

    def own_pod(self):
        return {"metadata": {"name": "step", "uid": "1"}, "spec": {}}

    @contextmanager
    def running(self, plan):
        self.job = plan.job() | {"status": {}}
        [container] = self.job["spec"]["template"]["spec"]["containers"]
        self.containers.append(container)
        command = python_command(*container["command"][-2:])
        self.child = Child(command, self.log, str, forks=shared_forks(), libraries=TENSORFLOW)
        if self.is_killing:
            self.child.signal(9)
        yield
        self.child.stop()

    def call(self, *_, **__):
        return self.job

    def pods(self, _):
        code = self.child.poll()
        state = {} if code is None else {"terminated": {"exitCode": code}}
        phase = {None: "Running", 0: "Succeeded"}.get(code, "Failed")
        metadata = {"name": "pod", "annotations": {"batch.kubernetes.io/job-completion-index": "0"}}
        status = {"phase": phase, "containerStatuses": [{"name": "worker", "state": state}]}
        return [{"metadata": metadata, "status": status}]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"spark": {"conf": {"spark.db.password": PASSWORD}}, "train": {"epochs": 2}}
    settings["kubernetes"] = {"workers": {"secrets": ["hub"]}, "steps": {"compare": {"secrets": ["mlflow"]}}}
    run_step(run := prepared(tmp_path_factory.mktemp("pod"), 1000, **settings), "train")
    train = run.pipeline.train.model_copy(update={"device": "gpu"})
    return replace(run, pipeline=run.pipeline.model_copy(update={"train": train}), is_as_stored=True)


@pytest.fixture
def node(tmp_path, monkeypatch):
    node = Node(Location.of(tmp_path / "pod.log"))
    monkeypatch.setattr(group, "Cluster", lambda: node)
    monkeypatch.setattr(group, "POLL_SECONDS", 0.1)
    monkeypatch.setattr(group, "_LATE_STATUS_SECONDS", 0)
    monkeypatch.setattr(api, "has_token", lambda: True)
    monkeypatch.setenv(IMAGE_VARIABLE, "trimtab-tensorflow")
    monkeypatch.setenv("TRIMTAB_WORKER_GPU_IMAGE", "trimtab-tensorflow-cuda")
    return node


def step(run, name):
    return execute(run, step_named(name), PlainReporter(), threading.Event())


def test_a_lost_pod_fails_the_step_so_that_it_is_tried_again(run, node):
    node.is_killing = True
    manifest = step(run, "blend")
    assert manifest.exit_status == 1 and manifest.message.startswith("Its pod failed with exit status")


def test_blend_parity_and_compare_work_in_pods_with_the_workers_image_and_a_gpu(run, node, capfd):
    blend, parity, compare = (step(run, name) for name in ("blend", "parity", "compare"))
    assert (blend.result["best"], parity.verdict.passed, compare.result["outcome"]) == ("m", True, "first"), parity
    assert compare.result["message"] in capfd.readouterr().err
    asked = [
        (one["image"], one["resources"]["limits"], one["envFrom"][-1]["secretRef"]["name"]) for one in node.containers
    ]
    gpu = "trimtab-tensorflow-cuda", {"nvidia.com/gpu": "1"}
    assert asked == [(*gpu, "hub"), (*gpu, "hub"), (*gpu, "mlflow")]
    assert not [name for name in run.location.files() if PASSWORD.encode() in (run.location / name).read_bytes()]
