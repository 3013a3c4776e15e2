"""The workers' NetworkPolicy and the doctor's probe, against a stand-in API. The cluster suite runs the real thing."""

import json
import re
import socket
import threading
from types import SimpleNamespace

import pytest
from kubernetes import client

from trimtab.doctor import network
from trimtab.errors import InputError, StepFailed
from trimtab.spec.kubernetes import Workers
from trimtab.workers.kubernetes import api as kubernetes_api
from trimtab.workers.kubernetes import probe
from trimtab.workers.kubernetes.objects import GROUP_LABEL, IMAGE_VARIABLE, PORT, GroupPlan

OWNER = {"metadata": {"name": "step", "uid": "1"}, "spec": {}}
RUNNING = {"phase": "Running"}


def plan(**settings):
    return GroupPlan("group", "run", 0, 2, ["python"], Workers(**settings), "cpu", OWNER, {IMAGE_VARIABLE: "image"})


class Api:
    """Keeps what is created. `pods` answers a listing of pods, and `refusals` has a status for a kind of object."""

    def __init__(self):
        self.kept, self.changes = {"job": {}, "service": {}, "network_policy": {}}, []
        self.refusals, self.reasons, self.pods = {}, [], lambda selector: []

    def __getattr__(self, method):
        verb, kind = method.split("_namespaced_")
        return lambda **given: SimpleNamespace(data=json.dumps(self._answer(verb, kind, **given)))

    def _answer(self, verb, kind, body=None, name=None, label_selector="", **_):
        if kind == "pod":
            return OWNER if verb == "read" else {"items": self.pods(label_selector)}
        if status := self.refusals.get((verb, kind)):
            error = client.ApiException(status)
            error.body = json.dumps({"reason": self.reasons.pop(0) if self.reasons else "AlreadyExists"})
            if "Conflict" in error.body and not self.reasons:
                self.refusals.clear()
            raise error
        kept = self.kept[kind]
        if verb == "list":
            key, _, value = label_selector.partition("=")
            return {"items": [o for o in kept.values() if not key or o["metadata"].get("labels", {}).get(key) == value]}
        self.changes.append(f"{verb} {kind}")
        return kept.pop(name) if verb == "delete" else kept.setdefault(body["metadata"]["name"], body)


@pytest.fixture
def api(monkeypatch, tmp_path):
    api = Api()
    (tmp_path / "namespace").write_text("team")
    monkeypatch.setattr(kubernetes_api, "_NAMESPACE_FILE", tmp_path / "namespace")
    monkeypatch.setattr(kubernetes_api.config, "load_incluster_config", lambda: None)
    for name in ("CoreV1Api", "BatchV1Api", "NetworkingV1Api"):
        monkeypatch.setattr(client, name, lambda: api)
    for module in (kubernetes_api, network):
        monkeypatch.setattr(module, "POLL_SECONDS", 0)
    monkeypatch.setenv(IMAGE_VARIABLE, "registry/trimtab-tensorflow:1")
    return api


def run_group(group=None):
    with kubernetes_api.Cluster().running(group or plan()):
        pass


def test_the_fence_stands_before_the_job_and_until_its_pods_have_stopped(api):
    def stopping(_):
        api.changes.append("look")
        return [{"metadata": {}, "status": RUNNING}] * (api.changes.count("look") < 2)

    api.pods = stopping
    with kubernetes_api.Cluster().running(plan(labels={GROUP_LABEL: "forged"})):
        policy, job = api.kept["network_policy"]["group"], api.kept["job"]["group"]
    made = ["create network_policy", "create service", "create job"]
    assert api.changes == [*made, "delete job", "delete service", "look", "look", "delete network_policy"]
    group = {"matchLabels": {GROUP_LABEL: job["spec"]["template"]["metadata"]["labels"][GROUP_LABEL]}}
    assert policy["spec"] == {
        "podSelector": group,
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": group}]}],
    }
    assert policy["metadata"]["ownerReferences"] == job["metadata"]["ownerReferences"]


def test_the_fence_stays_around_a_pod_that_does_not_stop(api):
    api.kept["network_policy"]["group"], api.pods = plan().policy(), lambda _: [{"metadata": {}, "status": RUNNING}]
    assert kubernetes_api.Cluster().remove(f"{GROUP_LABEL}=group", 0) and not api.changes


@pytest.mark.parametrize(
    ("verb", "status", "error", "said"),
    [
        ("create", 403, InputError, "Upgrade the Helm release"),
        ("list", 403, InputError, "Upgrade the Helm release"),
        ("create", 409, StepFailed, "did not keep the NetworkPolicy"),
    ],
)
def test_no_worker_starts_without_its_fence(api, verb, status, error, said):
    api.refusals[verb, "network_policy"] = status
    with pytest.raises(error, match=said):
        run_group()
    assert "create job" not in api.changes


@pytest.mark.parametrize("patch", [{"spec": {"hostNetwork": True}}, {"container": {"ports": [{"name": "http"}]}}])
def test_no_worker_starts_with_a_way_past_its_fence(api, patch):
    with pytest.raises(InputError, match="would let others past"):
        run_group(plan(patch=patch))
    assert "create job" not in api.changes


def test_a_conflict_over_a_quota_is_tried_again_and_not_taken_for_a_creation(api):
    api.refusals["create", "job"], api.reasons = 409, ["Conflict", "Conflict"]
    run_group()
    assert "create job" in api.changes


def test_a_proxy_in_the_environment_is_not_asked_for_the_clusters_own_api(api, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    monkeypatch.setattr(client.Configuration, "_default", client.Configuration(host="https://10.96.0.1"))
    assert client.Configuration.get_default_copy().proxy
    kubernetes_api.Cluster()
    assert not client.ApiClient().configuration.proxy


def test_the_pod_of_a_dead_node_is_not_waited_for_and_stays_fenced(api):
    api.kept["network_policy"]["group"] = plan().policy()
    api.pods = lambda _: [{"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}, "status": RUNNING}]
    assert kubernetes_api.Cluster().remove(f"{GROUP_LABEL}=group", 3600) == [] and not api.changes


def test_the_charts_switch_needs_no_rights_and_is_a_warning_of_the_doctors(api, monkeypatch):
    monkeypatch.setenv("TRIMTAB_NETWORK_POLICY", "false")
    api.refusals = {(verb, "network_policy"): 403 for verb in ("create", "list", "delete")}
    run_group()
    assert "create job" in api.changes
    assert (network.check().passed, network.check().details["cause"]) == (None, "turned_off")


def term(key, operator, *values):
    return {"podSelector": {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}}


@pytest.mark.parametrize(
    ("spec", "opens"),
    [
        ({}, True),
        ({"ingress": [{}]}, True),
        ({"ingress": []}, False),
        ({"policyTypes": ["Egress"]}, False),
        ({"podSelector": {"matchLabels": {"app.kubernetes.io/component": "worker"}}}, True),
        ({"podSelector": {"matchLabels": {"app.kubernetes.io/component": "mlflow"}}}, False),
        (term("team", "In", "ml", "web"), True),
        (term("team", "NotIn", "ml"), False),
        (term("absent", "NotIn", "ml"), True),
        (term("absent", "Exists"), False),
        (term(GROUP_LABEL, "DoesNotExist"), False),
        ({"ingress": [{"ports": [{"port": 9090}, {"port": "metrics"}, {"protocol": "UDP"}]}]}, False),
        ({"ingress": [{"ports": [{"port": 9090}]}, {"ports": [{"port": 1024, "endPort": 9000}]}]}, True),
        ({"ingress": [{"ports": [{"protocol": "TCP"}]}]}, True),
    ],
)
def test_a_policy_that_would_reopen_the_workers_is_named_and_stops_them(api, spec, opens):
    same_namespace = {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": {}}]}]}
    api.kept["network_policy"]["theirs"] = {"metadata": {"name": "theirs"}, "spec": same_namespace | spec}
    said = ""
    try:
        run_group(plan(labels={"team": "ml"}))
    except InputError as error:
        said = str(error)
    assert (said.startswith("The NetworkPolicy theirs would let"), "create job" in api.changes) == (opens, not opens)
    assert list(api.kept["network_policy"]) == ["theirs"]


def test_workers_do_not_get_mlflows_administrator():
    with pytest.raises(InputError, match="holds MLflow's administrator"):
        plan(secrets=["trimtab-mlflow-admin"]).job()


def pod(index, found):
    """`found` is what the pod reported, or else its status."""
    ended = {"name": "worker", "state": {"terminated": {"exitCode": 0, "message": found}}}
    status = found if isinstance(found, dict) else {"phase": "Succeeded", "containerStatuses": [ended]}
    return {"metadata": {"annotations": {"batch.kubernetes.io/job-completion-index": str(index)}}, "status": status}


@pytest.mark.parametrize(
    ("peer", "outsider", "cause", "said"),
    [
        ("open", "fenced", None, "enforces"),
        ("open", "open", "not_enforced", "does not enforce"),
        ("open", RUNNING, "not_tried", "left open for it"),
        (RUNNING, "fenced", "blocked", "cannot reach each other"),
        ("open", {"phase": "Pending"}, "not_tried", "did not run"),
        ("open", {"phase": "Failed", "message": "no room"}, "not_tried", "no room"),
    ],
)
def test_the_doctor_passes_only_a_fence_that_both_controls_confirm(api, monkeypatch, peer, outsider, cause, said):
    def pods(selector):
        if selector.partition("=")[2] not in api.kept["job"]:
            return []
        return [pod(0, outsider)] if selector.endswith("-other") else [pod(0, RUNNING), pod(1, peer)]

    api.pods = pods
    for name in ("_START_SECONDS", "_PROBE_SECONDS"):
        monkeypatch.setattr(network, name, 0)
    verdict = network.check()
    assert (verdict.passed, verdict.details["cause"]) == (cause is None, cause) and said in verdict.message
    assert api.changes.count("create job") == 2 and not any(api.kept.values())


@pytest.mark.parametrize(
    ("seconds", "found"),
    [
        ("o" * 40, "open"),
        ("f" * 40, "fenced"),
        ("-" * 20 + "o" * 40, "open"),
        ("o" * 8 + "f" * 40, "fenced"),
        ("o--" * 10 + "o" * 40, "open"),
        ("-" * 40, None),
    ],
)
def test_silence_is_a_fence_only_while_the_control_port_answers(monkeypatch, seconds, found):
    """For each try the network is open, is fenced, or carries nothing."""
    monkeypatch.setattr(probe, "_PAUSE_SECONDS", 0)
    states = iter(seconds)

    def answers(port):
        return bool(re.match("o" if port == PORT else "[of]", next(states)))

    try:
        assert probe.try_from_outside(answers) == found
    except StopIteration:
        assert found is None


def test_a_port_is_reached_only_where_the_listener_itself_answers():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        for serve, expected in ((probe.listen, True), (lambda _: server.accept()[0].close(), False)):
            (thread := threading.Thread(target=serve, args=([server],))).start()
            assert probe.reaches(*address) is expected
            thread.join()
    assert not probe.reaches(*address)
