"""What a step does as a container, and what it asks of Kubernetes. The cluster suite runs the real thing."""

import json
import subprocess
import sys
import threading
from unittest import mock

import pytest

from support.pod_settings import SETTINGS, assert_applied
from support.projects import project, table, trimtab
from trimtab import InputError
from trimtab.errors import StepFailed
from trimtab.runners import container
from trimtab.runs.run_folder import RunFolder
from trimtab.spec.kubernetes import Pod
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location
from trimtab.store.packing import pack_project, unpack_project
from trimtab.workers.kubernetes import heartbeat
from trimtab.workers.kubernetes.objects import GroupPlan, first_loss, is_preempted, waits_for

FOLLOWER = """
import sys, time
from trimtab.store.location import Location
from trimtab.workers.kubernetes import heartbeat
heartbeat.SILENCE_SECONDS = 3
heartbeat.follow(Location.of(sys.argv[1]), 0).wait()
print("training", flush=True)
time.sleep(600)
"""


def test_a_packed_project_has_the_builders_code_and_no_data(tmp_path):
    file = project(tmp_path / "in", table(5), models=[{"name": "m", "build": "nets/own.py:build"}])
    (tmp_path / "in/nets").mkdir()
    (tmp_path / "in/nets/own.py").write_text("import sizes  # é")
    (tmp_path / "in/nets/sizes.py").write_text("")
    unpack_project(pack_project(file), tmp_path / "out")
    files = Location.of(tmp_path / "out").files()
    assert list(files) == ["nets/own.py", "nets/sizes.py", "pipeline.yaml"]
    assert all((tmp_path / "out" / name).read_bytes() == (tmp_path / "in" / name).read_bytes() for name in files)


@pytest.mark.parametrize(
    ("key", "value", "is_refused"),
    [
        ("password", "hunter22", True),
        ("url", "jdbc:postgresql://db/shop?user=me&password=hunter22", True),
        ("url", "postgresql://me:hunter22@db/shop", True),
        ("spark.hadoop.fs.s3a.secret.key", "hunter22", True),
        ("spark.sql.catalog.lake.credential", "me:hunter22", True),
        ("useDefaultCredentials", "true", False),
        ("password", "${PASSWORD}", False),
        ("url", "jdbc:postgresql://db:5432/shop?user=me&password=${env:PASSWORD}", False),
        ("sessionInitStatement", "SELECT a,password=b FROM t", False),
        ("spark.hadoop.fs.s3a.aws.credentials.provider", "com.example.Provider", False),
        ("spark.kubernetes.executor.secretKeyRef.DB_PASSWORD", "warehouse:password", False),
    ],
)
def test_a_written_password_is_not_packed_for_pods(tmp_path, key, value, is_refused):
    source = {"format": "jdbc", "table": "orders", "options": {"url": "jdbc:derby:shop"}}
    settings = {"source": source, "spark": {"conf": {}}}
    (settings["spark"]["conf"] if key.startswith("spark") else source["options"])[key] = value
    file = project(tmp_path, **settings)
    for overrides in ({}, {"source.options.password": "${PASSWORD}"}):
        said = ""
        try:
            pack_project(file, overrides)
        except InputError as error:
            said = str(error)
        assert f".{key} holds a password" in said and "hunter22" not in said if is_refused else not said


def test_a_step_reports_its_real_status_and_does_not_retry_bad_input(tmp_path):
    packed = trimtab("pack", project(tmp_path / "in", table(5))).stdout.strip()
    options = "--project", packed, "--data", tmp_path / "data", "--retries", 3, "--report", tmp_path / "report"
    done = trimtab(
        "step", "materialize", "pipeline.yaml", "--store", tmp_path, "--run-id", "a", *options, "--keep-going"
    )
    report = json.loads((tmp_path / "report").read_text())
    assert (done.returncode, report["exit_status"], report["retry"]) == (0, 2, False)
    assert f"{tmp_path}/data/data.csv does not exist" in report["message"]
    assert len(list(tmp_path.glob("runs/test/a/materialize/*"))) == 1


@pytest.mark.parametrize(("said", "error", "tries"), [("SLOW_DOWN", StepFailed, 3), ("ACCESS_DENIED", InputError, 1)])
def test_a_store_is_tried_again_only_after_a_passing_error(tmp_path, monkeypatch, said, error, tries):
    pipeline, read = load_pipeline(project(tmp_path)), mock.Mock(side_effect=OSError(f"AWS Error {said} during"))
    monkeypatch.setattr(Location, "read_json", read)
    monkeypatch.setattr(container, "_RETRY_SECONDS", 0)
    with pytest.raises(error):
        container.tried(lambda: RunFolder.open(pipeline, Location.of("s3://bucket/store"), "a"), 2)
    assert read.call_count == tries


def test_a_worker_stops_once_the_train_step_falls_silent(tmp_path):
    all_running = threading.Event()
    all_running.set()
    with heartbeat.beating(Location.of(tmp_path), 0, all_running):
        worker = subprocess.Popen([sys.executable, "-c", FOLLOWER, tmp_path], stdout=subprocess.PIPE, text=True)
        first_line = worker.stdout.readline()
    with worker:
        assert first_line == "training\n"
        assert worker.wait(300) == 1
        assert "has been silent" in worker.stdout.read()


def test_the_job_carries_the_pipeline_files_settings_and_a_gpu_for_each_worker(tmp_path):
    workers = {"resources": {"limits": {"cpu": 4}}, "secrets": ["own"], "queue": "research", "shared_memory": "8Gi"}
    shared = {"resources": {"limits": {"memory": "2Gi"}}, "node_selector": {"pool": "ml"}, "secrets": ["all"]}
    settings = load_pipeline(project(tmp_path, kubernetes={**shared, "workers": workers})).kubernetes.for_workers()
    for_gpus = {"runtimeClassName": "nvidia", "tolerations": [{"key": "gpu"}]}
    chart = {"TRIMTAB_WORKER_IMAGE": "cpu", "TRIMTAB_WORKER_GPU_IMAGE": "cuda", "TRIMTAB_GPU_POD": json.dumps(for_gpus)}
    owner = {"metadata": {"name": "step", "uid": "1"}, "spec": {}}
    job = GroupPlan("group", "run", 0, 3, ["python", "/$(HOME)"], settings, "gpu", owner, chart).job()
    pod = job["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert (job["spec"]["completions"], job["metadata"]["ownerReferences"][0]["name"]) == (3, "step")
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "research"
    assert container["resources"] == {"limits": {"memory": "2Gi", "cpu": "4", "nvidia.com/gpu": "1"}}
    assert (container["image"], container["command"][1]) == ("cuda", "/$$(HOME)")
    assert [source["secretRef"]["name"] for source in container["envFrom"][2:]] == ["all", "own"]
    assert (pod["runtimeClassName"], pod["nodeSelector"], pod["tolerations"]) == (
        "nvidia",
        {"pool": "ml"},
        [{"key": "gpu"}],
    )
    assert {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}} in pod["volumes"]


def pod(index, phase="Running", deleted=None, conditions=(), **state):
    metadata = {"annotations": {"batch.kubernetes.io/job-completion-index": str(index)}, "deletionTimestamp": deleted}
    statuses = [{"name": "worker", "state": state}]
    return {"metadata": metadata, "status": {"phase": phase, "conditions": conditions, "containerStatuses": statuses}}


@pytest.mark.parametrize(
    ("other", "blame"),
    [
        ([], "lost its pod"),
        ([pod(1, deleted="now")], "deleted or evicted"),
        ([pod(1, "Failed", terminated={"exitCode": 137, "reason": "OOMKilled"})], "out of memory"),
    ],
)
def test_the_worker_that_merely_lost_its_peer_is_not_blamed(other, blame):
    index, account = first_loss([pod(0, "Failed", terminated={"exitCode": 75}), *other], {0, 1})
    assert index == 1 and blame in account


def test_a_pending_group_says_what_it_waits_for():
    job = {"metadata": {"name": "group"}, "spec": {}}
    unplaced = pod(
        1, "Pending", conditions=[{"type": "PodScheduled", "status": "False", "message": "Insufficient gpu"}]
    )
    assert waits_for(job, [pod(0), unplaced], 2) == "worker 1: Insufficient gpu"
    assert "queue" in waits_for({**job, "spec": {"suspend": True}}, [], 2)
    assert waits_for(job, [pod(0), pod(1)], 2) is first_loss([pod(0), pod(1)], {0, 1}) is None


def test_workers_get_the_platforms_settings_and_their_job_kueues_labels(tmp_path):
    workers = {"labels": {"kueue.x-k8s.io/priority-class": "high"}}
    settings = load_pipeline(project(tmp_path, kubernetes={**SETTINGS, "workers": workers})).kubernetes.for_workers()
    owner = {"metadata": {"name": "step", "uid": "1"}, "spec": {"securityContext": {"fsGroup": 7}}}
    job = GroupPlan("group", "run", 0, 2, ["python"], settings, "cpu", owner, {"TRIMTAB_WORKER_IMAGE": "cpu"}).job()
    assert_applied(template := job["spec"]["template"], *template["spec"]["containers"])
    assert job["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] == "high"
    assert template["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"volumes": [{"name": "x", "emptyDir": {}}]}, "give each a name, a mountPath and a source"),
        ({"volumes": [{"name": "x", "mountPath": "/x", "secret": {"defaultMode": 400}}]}, "For 0400, write 256"),
        ({"workers": {"patch": {"spec": {"automountServiceAccountToken": True}}}}, "the deployment's to set"),
        ({"patch": {"container": {"envFrom": [{"secretRef": {"name": "ml-mlflow-admin"}}]}}}, "administrator"),
    ],
)
def test_a_faulty_volume_and_a_way_to_more_rights_are_refused(tmp_path, settings, said):
    with pytest.raises(InputError, match=said):
        load_pipeline(project(tmp_path, kubernetes=settings)).kubernetes.refuse_admin_secret("ml")


def test_a_narrower_setting_replaces_its_namesake():
    term = {"matchFields": []}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    volumes = [{"name": "certs", "mountPath": path, "emptyDir": {}} for path in ("/certs", "/more")]
    settings = Pod(affinity=affinity, volumes=volumes).under(Pod(**SETTINGS))
    spec = settings.applied({"metadata": {"labels": {}}, "spec": {"volumes": [], "containers": [{}]}}, {})["spec"]
    assert (spec["affinity"], spec["volumes"]) == (affinity, [{"name": "certs", "emptyDir": {}}])
    assert [mount["mountPath"] for mount in spec["containers"][0]["volumeMounts"]] == ["/certs", "/more"]


def test_a_preemption_is_told_from_an_eviction():
    def disrupted(reason):
        return [pod(0, deleted="now", conditions=[{"type": "DisruptionTarget", "reason": reason}])]

    assert is_preempted({"spec": {"suspend": True}}, []) and is_preempted(
        {"spec": {}}, disrupted("PreemptionByScheduler")
    )
    assert not is_preempted({"spec": {}}, disrupted("EvictionByEvictionAPI"))
