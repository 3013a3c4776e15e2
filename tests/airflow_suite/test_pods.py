"""The provider's own operator code, against a stand-in for the Kubernetes client. `make test-cluster` has real pods."""

import json
import os
import random
import re
from contextlib import nullcontext
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowException, AirflowFailException, TaskDeferred
from kubernetes.client import ApiClient, ApiException, V1Pod, V1PodStatus
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from support.pod_settings import SETTINGS, assert_applied
from support.projects import project, trimtab
from trimtab.runners.airflow import Deployment, parity_group, pipeline_dag, scan_task
from trimtab.spec.graph import STEPS
from trimtab.store import location
from trimtab.store.packing import unpack_project

DEPLOYMENT = Deployment("registry.example/ml", "v7", release="team", namespace="training")
KUBERNETES = {
    "labels": {"cost": "ml"},
    "secrets": ["warehouse"],
    "node_selector": {"pool": "cpu"},
    "tolerations": [{"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}],
    "resources": {"requests": {"cpu": "1"}},
    "steps": {"materialize": {"resources": {"limits": {"memory": "8Gi"}}, "node_selector": {"pool": "big"}}},
}
TIME = datetime(2026, 3, 1, 3, tzinfo=UTC)


class Cluster:
    """Takes one pod, and gives it the next of `statuses` at each look, until the last. None is a deleted pod."""

    api_client = SimpleNamespace(sanitize_for_serialization=ApiClient().sanitize_for_serialization)

    def __init__(self, *statuses):
        self.statuses, self.pod, self.is_deleted = list(statuses), None, False

    def create_namespaced_pod(self, body, namespace, **_):
        self.manifest, self.pod = body, V1Pod.model_validate(body | {"status": {"phase": "Pending"}})
        return self.pod

    def list_namespaced_pod(self, **_):
        return SimpleNamespace(items=[self.pod] if self.pod else [])

    def read_namespaced_pod(self, *_):
        status = self.statuses.pop(0) if len(self.statuses) > 1 else self.statuses[0]
        if status is None:
            raise ApiException(404, "Not Found")
        return self.pod.model_copy(update={"status": V1PodStatus.model_validate(status)})

    def patch_namespaced_pod(self, **_):
        pass

    def delete_namespaced_pod(self, *_, **__):
        self.is_deleted = True


def status(phase, state, **more):
    container = {"name": "base", "image": "", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    return {"phase": phase, "containerStatuses": [container], **more}


def ended(code, message, reason="Error", **more):
    state = {"terminated": {"exitCode": code, "reason": reason, "message": message}}
    return status("Failed" if code else "Succeeded", state, **more)


def reported(code, retry=False, message="", **more):
    return ended(code, json.dumps({"exit_status": code, "retry": retry, "message": message, **more}))


def execute(task, cluster):
    """Renders and executes the task as Airflow's task runner does."""
    task.execute(context_for(task, cluster))


def context_for(task, cluster):
    task.hook = SimpleNamespace(core_v1_client=cluster, is_in_cluster=False, get_pod=cluster.read_namespaced_pod)
    task.get_logs = task.log_events_on_startup = False
    ids = {"dag_id": task.dag_id, "run_id": "scheduled__2026-03-01T03:00:00+00:00"}
    ti = SimpleNamespace(**ids, task_id=task.task_id, map_index=-1, try_number=1, get_task_states=lambda **_: {})
    ti.xcom_push = lambda key, value: None
    run = SimpleNamespace(**ids, logical_date=TIME, data_interval_start=TIME, data_interval_end=TIME, run_after=TIME)
    context = {"dag": task.dag, "dag_run": run, "run_id": run.run_id, "ti": ti}
    task.render_template_fields(context)
    return context


def rendered(task):
    cluster = Cluster(reported(0))
    execute(task, cluster)
    assert cluster.is_deleted
    return cluster.manifest


def expanded(argument, environment):
    """Kubernetes' rule for a container's arguments."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: environment[found[1]] if found[1] else "$", argument)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "models.py").write_text("def build(inputs, outputs): ...")
    models = [{"name": "own", "build": "models.py:build"}]
    return project(tmp_path, name="A_long.name-" + "x" * 50, models=models, kubernetes=KUBERNETES)


@pytest.fixture
def dag(file):
    return pipeline_dag(file, deployment=DEPLOYMENT)


def test_a_pod_gets_the_platforms_settings_and_sparks_driver_a_token_for_its_executors(tmp_path):
    file = project(tmp_path, kubernetes=SETTINGS, spark={"master": "k8s://https://api.example"})
    pod = rendered(pipeline_dag(file, deployment=DEPLOYMENT).get_task("materialize"))
    assert_applied(pod, *pod["spec"]["containers"])
    assert pod["spec"]["automountServiceAccountToken"]


def test_with_gpus_the_steps_that_hand_their_work_to_a_pod_get_a_token(file):
    dag = pipeline_dag(file, deployment=DEPLOYMENT, overrides={"train.device": "gpu"})
    with_token = [step.name for step in STEPS if dag.get_task(step.name).automount_service_account_token]
    assert with_token == ["train", "blend", "parity", "compare"]


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.name)
def test_each_pod_keeps_the_contract_with_the_chart(dag, step):
    assert isinstance(dag.get_task(step.name), KubernetesPodOperator)
    pod = rendered(dag.get_task(step.name))
    metadata, spec, (container,) = pod["metadata"], pod["spec"], pod["spec"]["containers"]
    assert re.fullmatch(r"[a-z0-9][a-z0-9-]{0,61}[a-z0-9]", metadata["name"])
    assert metadata["namespace"] == "training"
    assert metadata["labels"].items() >= {"app.kubernetes.io/part-of": "team", "cost": "ml"}.items()
    assert container["image"] == f"registry.example/ml/trimtab-{step.needs}:v7"
    assert container["command"] + container["args"][:3] == ["trimtab", "step", step.name, "pipeline.yaml"]
    assert container["args"][-2:] == ["--report", "/dev/termination-log"]
    assert container["envFrom"] == [
        {"configMapRef": {"name": "team-env"}},
        {"secretRef": {"name": "team-credentials"}},
        {"secretRef": {"name": "warehouse"}},
    ]
    assert {"name": "TRIMTAB_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}} in container["env"]
    volumes = {volume.pop("name"): volume for volume in spec["volumes"]}
    assert {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]} == {
        "/tmp": {"emptyDir": {}},
        "/store": {"persistentVolumeClaim": {"claimName": "team-store"}},
    }
    assert (spec["serviceAccountName"], spec["automountServiceAccountToken"]) == ("team-runner", step.name == "train")
    assert spec["restartPolicy"] == "Never"
    restricted = {"runAsNonRoot": True, "runAsUser": 10001, "seccompProfile": {"type": "RuntimeDefault"}}
    assert spec["securityContext"].items() >= restricted.items()
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    is_big = step.name == "materialize"
    limited = {"requests": {"cpu": "1"}, "limits": {"memory": "8Gi"}}
    assert container["resources"] == (limited if is_big else {"requests": {"cpu": "1", "memory": "512Mi"}})
    assert spec["nodeSelector"] == {"pool": "big" if is_big else "cpu"}
    assert spec["tolerations"] == KUBERNETES["tolerations"]


def test_a_teams_own_claim_is_mounted(file):
    pod = rendered(pipeline_dag(file, deployment=Deployment("registry", claim="ours")).get_task("shard"))
    assert {"name": "store", "persistentVolumeClaim": {"claimName": "ours"}} in pod["spec"]["volumes"]


def test_an_s3_store_mounts_no_claim_and_task_args_add_to_the_pod(file):
    task_args = {"env_vars": {"A": "b"}, "labels": {"c": "d"}, "image_pull_secrets": "pull"}
    dag = pipeline_dag(file, deployment=Deployment("registry", store_volume=False), task_args=task_args)
    pod = rendered(dag.get_task("shard"))
    assert pod["spec"]["volumes"] == [{"name": "scratch", "emptyDir": {}}]
    assert pod["spec"]["imagePullSecrets"] == [{"name": "pull"}]
    assert {each["name"] for each in pod["spec"]["containers"][0]["env"]} >= {"A", "TRIMTAB_PROJECT"}
    assert pod["metadata"]["labels"].keys() >= {"c", "app.kubernetes.io/part-of"}


def test_a_pods_own_command_runs_away_from_the_project_and_text_stays_text(file, tmp_path_factory):
    path, elsewhere = "{{ ds }} $(HOME) $$.csv", tmp_path_factory.mktemp("pod")
    dag = pipeline_dag(file, deployment=DEPLOYMENT, overrides={"source.path": path}, data=elsewhere)
    (container,) = rendered(dag.get_task("materialize"))["spec"]["containers"]
    environment = os.environ | {each["name"]: each.get("value", "") for each in container["env"]}
    arguments = [*(expanded(text, environment) for text in container["args"][:-1]), elsewhere / "report"]
    done = trimtab(*arguments, cwd=elsewhere, env=environment | {"TRIMTAB_STORE": str(elsewhere)})
    with pytest.raises(AirflowFailException, match=re.escape(str(elsewhere / path))):
        task = pipeline_dag(file, deployment=DEPLOYMENT).get_task("materialize")
        execute(task, Cluster(ended(done.returncode, (elsewhere / "report").read_text())))
    (record,) = elsewhere.glob("runs/*/*/run.json")
    assert datetime.fromisoformat(json.loads(record.read_text())["as_of"]) == TIME


def test_the_checks_that_stand_alone_run_in_the_tensorflow_image(file, tmp_path_factory):
    (file.parent / "loader.py").write_text("def batches(path): ...")
    with DAG("own") as dag:
        scan_task("/store/{{ run_id[:9] }}/$(HOME)", columns=["{{ a }}"], deployment=DEPLOYMENT)
        parity_group(file, loader="loader.py:batches", deployment=DEPLOYMENT, group_id="g")
    scan, first, parity = (
        rendered(dag.get_task(name))["spec"]["containers"][0] for name in ("scan", "g.materialize", "g.parity")
    )
    images = [one["image"].removeprefix("registry.example/ml/trimtab-") for one in (scan, first, parity)]
    assert images == ["tensorflow:v7", "spark:v7", "tensorflow:v7"]
    assert scan["args"][:-2] == ["scan", "/store/scheduled/$$(HOME)", "--column={{ a }}"]
    assert parity["args"] == ["parity", *first["args"][2:-2], "--loader=loader.py:batches", *first["args"][-2:]]
    assert {"secretRef": {"name": "team-credentials"}} in scan["envFrom"]
    (packed,) = (each["value"] for each in parity["env"] if each["name"] == "TRIMTAB_PROJECT")
    unpack_project(packed, pod := tmp_path_factory.mktemp("pod"))
    assert sorted(path.name for path in pod.iterdir()) == ["loader.py", "models.py", "pipeline.yaml"]


RUNNING = status("Running", {"running": {}})
NO_IMAGE = status("Pending", {"waiting": {"reason": "ErrImagePull", "message": "manifest unknown"}})


@pytest.mark.parametrize(
    ("statuses", "is_retried", "message"),
    [
        pytest.param([reported(3, message="x is infinite")], False, "^x is infinite$", id="rejected"),
        pytest.param([reported(1, True, "a worker died")], True, "^a worker died$", id="failed"),
        pytest.param([reported(1, False, "train: lost")], False, "^train: lost$", id="another step failed"),
        pytest.param([ended(2, "No such option")], False, "status 2.*\nNo such option", id="older image"),
        pytest.param([ended(137, None, "OOMKilled")], True, r"137 \(OOMKilled\)", id="out of memory"),
        pytest.param([ended(143, None) | {"message": "The node was low"}], True, "The node was low", id="evicted"),
        pytest.param([RUNNING, None], True, "It was deleted", id="deleted"),
        pytest.param([NO_IMAGE], True, "manifest unknown", id="no image"),
    ],
)
def test_a_failed_pod_gives_its_real_reason_and_is_retried_only_if_that_can_help(dag, statuses, is_retried, message):
    with pytest.raises(AirflowException, match=message) as raised:
        execute(dag.get_task("publish"), Cluster(*statuses))
    assert isinstance(raised.value, AirflowFailException) != is_retried


def test_a_rejected_runs_pod_still_gives_the_link(dag):
    task = dag.get_task("publish")
    with pytest.raises(AirflowFailException):
        execute(task, Cluster(reported(3, url="https://mlflow.example/#/run")))
    assert [link.get_link(task, ti_key=None) for link in task.operator_extra_links] == ["https://mlflow.example/#/run"]


@pytest.mark.parametrize(
    ("event", "last", "error", "message"),
    [
        ("success", reported(0, url="https://mlflow.example/#/run"), None, ""),
        ("failed", reported(3, message="x is infinite"), AirflowFailException, "^x is infinite$"),
        ("failed", ended(137, None, "OOMKilled"), AirflowException, "OOMKilled"),
        ("error", None, AirflowException, "It was deleted"),
        ("success", None, AirflowException, "It was deleted"),
    ],
)
def test_a_task_that_defers_frees_its_slot_and_ends_as_its_pod_reports(file, event, last, error, message):
    def task():
        task_args = {"deferrable": True, "kubernetes_conn_id": None}
        return pipeline_dag(file, deployment=DEPLOYMENT, task_args=task_args).get_task("publish")

    with pytest.raises(TaskDeferred) as deferred:
        execute(task(), cluster := Cluster(last))
    assert not cluster.is_deleted
    resumed, pod = task(), {"name": deferred.value.trigger.pod_name, "namespace": "training"}
    with pytest.raises(error, match=message) if error else nullcontext() as raised:
        arguments = {"event": {"status": event, "message": "", **pod}}
        resumed.resume_execution(deferred.value.method_name, arguments, context_for(resumed, cluster))
    assert raised.type is error if error else resumed.mlflow_url == "https://mlflow.example/#/run"
    assert cluster.is_deleted == bool(last)


def test_a_large_tokenizer_is_in_the_store_before_the_first_pod_reads_it(tmp_path, monkeypatch):
    file = project(tmp_path, features={"review": {"kind": "text", "tokenizer": "tokenizer.json"}})
    (tmp_path / "tokenizer.json").write_text(text := random.Random(0).randbytes(100_000).hex())
    monkeypatch.setattr(location, "_filesystem", lambda *_: SubTreeFileSystem("/", LocalFileSystem()))
    (tmp_path / "store/assets").mkdir(parents=True)
    dag = pipeline_dag(file, deployment=DEPLOYMENT, store=f"s3:/{tmp_path}/store")
    assert not list(tmp_path.glob("store/assets/*"))
    rendered(dag.get_task("materialize"))
    assert [sent.read_text() for sent in tmp_path.glob("store/assets/*")] == [text]
