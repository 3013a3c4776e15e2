"""A release's life, in order: install, runs, faults, upgrade, uninstall."""

import json
import re
from contextlib import contextmanager

import pytest

from cluster.airflow_run import dag_run
from cluster.kube import NODE, image, name_of, until
from cluster.release import NAME, WORKERS
from support.projects import table

SEARCH = "api/2.0/mlflow/experiments/search?max_results=1"
PREDICT = """
import io, json, sys, mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
print("predicted", json.dumps(model.predict(pandas.read_csv(io.StringIO(sys.argv[2])))["prediction"].tolist()))
"""


def assert_registered(release, summary):
    assert (summary["status"], len(summary["dataset"]["shard_rows"])) == ("passed", 2)
    assert [model["rows_per_epoch"] for model in summary["models"]] == [[summary["dataset"]["rows"]["train"]] * 4]
    version, run = release.registered(summary)
    assert (version["status"], run["info"]["status"]) == ("READY", "FINISHED")
    assert {"key": "trimtab.run_id", "value": summary["run_id"]} in version["tags"]


def test_the_namespace_refuses_a_pod_that_is_not_restricted(namespace):
    done = namespace.run("kubectl", "run", "plain", "--image", image("light"), "--dry-run=server", check=False)
    assert 'violates PodSecurity "restricted' in done.stderr


def test_helm_test_passes(namespace, release):
    said = namespace.helm("test", NAME, "--logs")
    assert "MLflow accepts the release's credentials" in said and "The cluster enforces NetworkPolicy" in said
    release.wait_until_workers_are_gone()


def test_helm_test_and_the_doctor_say_where_policies_are_not_enforced(namespace, release, firewall):
    with firewall.off():
        done = namespace.run("helm", "test", NAME, "--logs", "--timeout=600s", check=False)
        assert done.returncode and "This cluster does not enforce NetworkPolicy" in done.stdout
        assert release.doctor()["details"]["cause"] == "not_enforced"
    release.wait_until_workers_are_gone()


def test_a_policy_that_would_reopen_the_workers_is_named(namespace, release):
    spec = {"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}
    namespace.create("networking.k8s.io/v1", "NetworkPolicy", "same-namespace", spec=spec)
    verdict = release.doctor()
    namespace.kubectl("delete", "networkpolicy", "same-namespace")
    assert verdict["passed"] is False and "The NetworkPolicy same-namespace would let" in verdict["message"]


def test_an_account_that_may_not_fence_is_told_the_way_out(namespace, release):
    rules = namespace.get("role", f"{NAME}-runner")["rules"]

    def allow(kept):
        patch = json.dumps({"rules": kept})
        namespace.kubectl("patch", "role", f"{NAME}-runner", "--type=merge", "--field-manager=helm", "-p", patch)

    allow([rule for rule in rules if rule["resources"] != ["networkpolicies"]])
    verdict = release.doctor()
    allow(rules)
    assert verdict["passed"] is False and "Upgrade the Helm release" in verdict["message"]


def test_the_runner_cannot_read_the_administrators_secret(namespace, release):
    runner = f"--as=system:serviceaccount:{namespace.name}:{NAME}-runner"
    assert "Forbidden" in namespace.run("kubectl", "get", "secret", f"{NAME}-mlflow-admin", runner, check=False).stderr
    readable = release.in_toolbox("env") + namespace.kubectl("get", "pods", "-oyaml", runner)
    is_shown = release.administrator()[1] in readable
    assert not is_shown
    assert release.mlflow("users/get?username=admin", release.administrator())["user"]["is_admin"]


def test_mlflow_refuses_a_request_without_the_credentials(release):
    user, password = release.credentials()
    statuses = [release.request(SEARCH, given)[0] for given in ((), (user, password[::-1]), (user, password))]
    assert statuses == [401, 401, 200]
    assert release.request("api/2.0/mlflow-artifacts/artifacts", ())[0] == 401


def test_a_cronjobs_run_with_two_worker_pods_registers_a_model(namespace, release, scheduled):
    assert [pod["status"]["phase"] for pod in scheduled.first_workers] == ["Running", "Running"]
    namespace.kubectl("wait", "--for=condition=Complete", f"job/{scheduled.job}", "--timeout=120s")
    assert_registered(release, scheduled.summary)
    release.wait_until_workers_are_gone()


def test_the_last_run_can_be_scraped_and_old_ones_cleaned(namespace, release, scheduled):
    fetch = f"import urllib.request as r; print(r.urlopen('http://{NAME}-metrics:9464/metrics').read().decode())"
    scraped = release.in_toolbox("python", "-c", fetch).splitlines()
    assert 'trimtab_run_status{pipeline="churn",status="passed"} 1.0' in scraped
    assert 'trimtab_run_rows{pipeline="churn",split="source"} 12001.0' in scraped
    namespace.wait_for_success(pod := release.start_run("cleaning", "cleaning"))
    assert "No run is old enough" in namespace.log(pod)


def test_only_its_own_group_reaches_a_worker(scheduled):
    assert scheduled.reach == {"worker": True, "toolbox": False}


def test_a_worker_pod_deleted_in_mid_training_starts_the_group_again_from_its_checkpoint(scheduled):
    assert "worker 1 lost its pod" in scheduled.train_log
    assert "Traceback" not in scheduled.train_log
    story = re.findall(r"epoch (\d) of 4: |(starting the workers again)", scheduled.train_log)
    assert list(map("".join, story)) == ["1", "starting the workers again", "2", "3", "4"]


def test_the_password_reaches_no_log(namespace, release, scheduled):
    server_log = namespace.log(release.pod_of("mlflow"))
    assert "publish" in scheduled.log and "/api/2.0/mlflow/" in server_log
    is_shown = any(one[1] in scheduled.log + server_log for one in (release.credentials(), release.administrator()))
    assert not is_shown


@pytest.fixture(scope="module")
def orchestrated(namespace, release, tmp_path_factory):
    """An Airflow run, whose train step loses its own pod once it has workers."""
    with dag_run(namespace, tmp_path_factory.mktemp("airflow")) as airflow:
        with release.training_held():
            (job,) = until("the workers' Job", lambda: airflow.assert_running() or namespace.find("jobs", WORKERS))
            namespace.kubectl("delete", "pod", job["metadata"]["ownerReferences"][0]["name"])
        airflow.wait()
    return airflow


def test_an_airflow_run_with_a_pod_a_step_registers_a_model(release, scheduled, orchestrated):
    assert orchestrated.state() == "success"
    assert {state for state, _ in orchestrated.tasks().values()} == {"success"}
    (summary,) = (summary for run_id, summary in release.summaries().items() if run_id.startswith("churn."))
    assert_registered(release, summary)
    assert summary["mlflow"]["registered_version"] == scheduled.summary["mlflow"]["registered_version"] + 1
    # compare reached MLflow from its pod, and fetched the scheduled run's model.
    assert summary["comparison"]["champion_version"] == scheduled.summary["mlflow"]["registered_version"]
    # Neither the runner nor a restart changes what is trained.
    assert summary["models"][0]["weights_sha256"] == scheduled.summary["models"][0]["weights_sha256"]


def test_airflow_defers_while_a_pod_works(orchestrated):
    assert set(re.findall(r"Pausing task as DEFERRED.*task_id=(\w+)", orchestrated.log())) == {"train", "publish"}


def test_airflow_replaces_a_steps_pod_that_was_deleted(release, orchestrated):
    assert {task: tries for task, (_, tries) in orchestrated.tasks().items() if tries != 1} == {"train": 2}
    assert re.search(r"train: .*(deleted|stopped|status 143)", orchestrated.log())
    release.wait_until_workers_are_gone()


@contextmanager
def one_gpu(namespace):
    def advertise(count):
        patch = json.dumps({"status": {"capacity": {"nvidia.com/gpu": count}}})
        namespace.kubectl("patch", "node", NODE, "--subresource=status", "--type=merge", "-p", patch)

    advertise("1")
    until("the GPU", lambda: namespace.get("node", NODE)["status"]["allocatable"].get("nvidia.com/gpu") == "1")
    try:
        yield
    finally:
        advertise("0")


def start_train_step(namespace, scheduled, name, *settings):
    """The CronJob's own train step, on the datasets that the scheduled run made."""
    spec = namespace.get("cronjob", f"{NAME}-churn")["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    spec["containers"] = [step for step in spec.pop("initContainers") if step["name"] == "train"]
    spec["containers"][0]["args"] += [f"--set={setting}" for setting in settings]
    labels = {"app.kubernetes.io/part-of": NAME, "batch.kubernetes.io/job-name": scheduled.job}
    namespace.create("v1", "Pod", name, metadata={"name": name, "labels": labels}, spec=spec)


def test_a_quota_that_refuses_the_workers_is_named_at_once(namespace, release, scheduled):
    namespace.create("scheduling.k8s.io/v1", "PriorityClass", namespace.name, value=1)
    of_class = {"scopeName": "PriorityClass", "operator": "In", "values": [namespace.name]}
    spec = {"hard": {"limits.cpu": "8"}, "scopeSelector": {"matchExpressions": [of_class]}}
    namespace.create("v1", "ResourceQuota", "rationed", spec=spec)
    until("the quota's count", lambda: namespace.get("resourcequota", "rationed").get("status"))
    settings = "train.epochs=5", f"kubernetes.workers.priority_class={namespace.name}"
    start_train_step(namespace, scheduled, "rationed", *settings)
    said = namespace.wait_for_line("rationed", "train", "Kubernetes refuses the workers' pods")
    assert "rationed: must specify limits.cpu" in said
    release.wait_until_workers_are_gone()


def test_workers_wait_for_gpus_say_why_and_go_with_their_step(namespace, release, scheduled):
    with one_gpu(namespace):
        # No CUDA image is built.
        settings = "train.device=gpu", f"kubernetes.workers.image={image('tensorflow')}"
        start_train_step(namespace, scheduled, "needs-gpus", *settings)
        said = namespace.wait_for_line("needs-gpus", "train", "Insufficient nvidia.com/gpu")
        assert re.search(r"waiting: .*Insufficient nvidia.com/gpu", said)
        until(
            "one worker to hold the GPU",
            lambda: sorted(pod["status"]["phase"] for pod in release.workers()) == ["Pending", "Running"],
        )
        assert namespace.get("pod", "needs-gpus")["status"]["phase"] == "Running"
        namespace.kubectl("delete", "pod", "needs-gpus", "--grace-period=0", "--force")
        release.wait_until_workers_are_gone()


def test_an_upgrade_keeps_runs_and_passwords(release, scheduled):
    credentials, server = release.credentials(), release.pod_of("mlflow")
    before = release.summaries(), release.registered(scheduled.summary)
    release.deploy("upgrade", "--set", "mlflow.allowedHosts={mlflow.example.com}")
    assert release.pod_of("mlflow") != server
    assert release.credentials() == credentials
    assert (release.summaries(), release.registered(scheduled.summary, credentials)) == before


def test_uninstalling_keeps_the_data_for_the_next_install(namespace, release, scheduled):
    credentials, summary = release.credentials(), scheduled.summary
    namespace.helm("uninstall", NAME, "--wait", "--cascade=foreground")
    left = namespace.find("deployments,cronjobs,services,pvc,secrets", f"app.kubernetes.io/instance={NAME}")
    assert sorted(map(name_of, left)) == [f"{NAME}-{end}" for end in ("credentials", "mlflow", "mlflow-admin", "store")]

    release.deploy("install")
    assert release.credentials() == credentials
    assert json.loads(release.in_toolbox("cat", f"/store/runs/churn/{scheduled.job}/summary.json")) == summary
    rows = table(500, seed=1)
    said = namespace.run_pod(
        "predict",
        "tensorflow",
        labels={"app.kubernetes.io/part-of": NAME},
        command=["python", "-c", PREDICT, "models:/churn@champion", rows.drop(columns=["id", "y"]).to_csv(index=False)],
        envFrom=[{"configMapRef": {"name": f"{NAME}-env"}}, {"secretRef": {"name": f"{NAME}-credentials"}}],
    )
    accuracy = (rows["y"] == json.loads(re.search(r"predicted (\[.*\])", said)[1])).mean()
    assert accuracy == pytest.approx(summary["models"][0]["test"]["accuracy"], abs=0.06)
    assert accuracy > 0.75
