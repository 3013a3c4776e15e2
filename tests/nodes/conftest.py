"""One release on two nodes, with its store shared as by NFS. `make test-nodes` starts them."""

import json

import pytest
import yaml

pytest.register_assert_rewrite("cluster.kube", "cluster.release")

from cluster.fixtures import firewall, namespace, pytest_runtest_makereport  # noqa: E402, F401
from cluster.release import PROJECT, Release  # noqa: E402
from nodes.second_node import USER, SecondNode  # noqa: E402

HOST = "kubernetes.io/hostname"


def pipeline_file(folder, name, step_node, **settings):
    """Each node has room for one worker. The steps' pod goes to `step_node` for as long as that is there."""
    apart = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app.kubernetes.io/component": "worker"}}}
    is_there = {"key": HOST, "operator": "In", "values": [step_node]}
    wished = {"weight": 100, "preference": {"matchExpressions": [is_there]}}
    workers = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}}
    step = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wished]}}}
    document = yaml.safe_load((PROJECT / "pipeline.yaml").read_text())
    document["train"]["frozen_seconds"] = 30
    document["kubernetes"] = {"workers": {**workers, "shrink_seconds": 15}, "steps": {"train": step}}
    (file := folder / f"{name}.yaml").write_text(yaml.safe_dump(document | settings))
    return file


@pytest.fixture(scope="session")
def release(namespace, firewall, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("project")
    conf = {"spark.kubernetes.executor.request.cores": "100m", "spark.sql.shuffle.partitions": 4}
    conf["spark.executor.extraJavaOptions"] = "-XX:TieredStopAtLevel=1"
    spark = {"master": "k8s://https://kubernetes.default.svc", "conf": conf}
    pipelines = {
        "executors": pipeline_file(folder, "executors", "node1", spark=spark),
        "near": pipeline_file(folder, "near", "node1"),
        "far": pipeline_file(folder, "far", "node2"),
    }
    installed = Release(namespace, f"userId={USER}", "rbac.sparkExecutors=true", user=USER, is_shared=True)
    patch = json.dumps({"spec": {"nodeSelector": {HOST: "node1"}}})  # MLflow's volume is on that node's disk.
    installed.deploy("install", "--set-json", f"podPatch={patch}", pipelines=pipelines)
    installed.copy_data()
    return installed


@pytest.fixture
def second_node(namespace):  # noqa: F811
    (node := SecondNode(namespace)).boot()
    return node
