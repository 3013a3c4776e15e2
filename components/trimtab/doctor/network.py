"""Starts two small groups as the train step starts workers, and finds out whether one can reach the other."""

import os
import secrets
import time
from dataclasses import replace

from trimtab.doctor.findings import findings, sound, unsound
from trimtab.errors import TrimtabError
from trimtab.runs.context import Outcome
from trimtab.runs.results import Verdict
from trimtab.spec.kubernetes import Workers
from trimtab.workers.kubernetes import fence, objects, probe
from trimtab.workers.kubernetes.api import POLL_SECONDS, Cluster
from trimtab.workers.kubernetes.objects import GROUP_LABEL, IMAGE_VARIABLE, GroupPlan, Object

_START_SECONDS, _PROBE_SECONDS = 180, 60
_RESOURCES = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}}
_PLUGIN_REMEDY = f"Turn on NetworkPolicy in the cluster's network plug-in, or use Calico or Cilium. {fence.OPT_OUT}"
_BLOCKED_REMEDY = "Check the cluster's DNS, and any policy or service mesh that limits what these pods may send."


def run(_: None) -> Outcome:
    return findings(check())


def check() -> Verdict:
    if not fence.is_wanted():
        return unsound("network", "turned_off", fence.UNFENCED, "Upgrade with networkPolicy.enabled=true.", None)
    try:
        cluster = Cluster()
        inside, outside = _plans(cluster.own_pod())
        with cluster.running(inside), cluster.running(outside):
            cluster.create_policy(_control_policy(inside, outside))
            return _watch(cluster, inside, outside)
    except TrimtabError as error:
        return unsound("network", "refused", str(error), "Mend that first: it would stop a run's workers too.")


def _plans(owner: Object) -> tuple[GroupPlan, GroupPlan]:
    """The group with the listener and its peer, and another group of the same release."""
    uid, command = f"probe-{secrets.token_hex(3)}", ["python", "-P", "-m", probe.__name__]
    image = os.environ[IMAGE_VARIABLE].replace("/trimtab-tensorflow:", "/trimtab-light:")
    settings = Workers.model_validate({"image": image, "resources": _RESOURCES})
    environment = {**os.environ, "TRIMTAB_STORE_CLAIM": ""}
    plan = GroupPlan(f"trimtab-{uid}", uid, 0, 2, [], settings, "cpu", owner, environment)
    return (
        replace(plan, command=[*command, "inside", plan.host(0)]),
        replace(plan, command=[*command, "outside", plan.host(0)], name=f"{plan.name}-other", size=1),
    )


def _control_policy(inside: GroupPlan, outside: GroupPlan) -> Object:
    policy, peer = inside.policy(), {"podSelector": outside.policy()["spec"]["podSelector"]}
    policy["metadata"]["name"] += "-control"
    policy["spec"]["ingress"] = [{"from": [peer], "ports": [{"protocol": "TCP", "port": probe.CONTROL_PORT}]}]
    return policy


def _watch(cluster: Cluster, inside: GroupPlan, outside: GroupPlan) -> Verdict:
    deadline, have_started = time.monotonic() + _START_SECONDS, False
    while True:
        (peer, inside_trouble), (outsider, outside_trouble) = (_look(cluster, plan) for plan in (inside, outside))
        trouble = inside_trouble or outside_trouble
        if outsider == probe.OPEN:
            message = (
                "This cluster does not enforce NetworkPolicy: a pod reached a worker's port through the fence. "
                "Any pod can therefore run code in the workers while they train."
            )
            return unsound("network", "not_enforced", message, _PLUGIN_REMEDY)
        if (peer, outsider) == (probe.OPEN, probe.FENCED):
            return sound("network", "The cluster enforces NetworkPolicy: only a worker's own group reaches its port.")
        if not (trouble or have_started):
            deadline, have_started = time.monotonic() + _PROBE_SECONDS, True
        if time.monotonic() > deadline:
            break
        time.sleep(POLL_SECONDS)
    if trouble:
        message = f"The probe's pods did not run, so the fence is untested: {trouble}"
        return unsound("network", "not_tried", message, "See `kubectl events` in the namespace, and try again.")
    if not peer:
        return unsound("network", "blocked", "Workers of one group cannot reach each other.", _BLOCKED_REMEDY)
    message = "The fence is untested, since the probe could not even reach a port that was left open for it."
    return unsound("network", "not_tried", message, _BLOCKED_REMEDY)


def _look(cluster: Cluster, plan: GroupPlan) -> tuple[str, str]:
    """What the group's probing pod has found, and why its pods do not run. Either may be empty."""
    pods = cluster.pods(f"{GROUP_LABEL}={plan.name}")
    ends = (objects.container_state(pod).get("terminated", {}) for pod in pods)
    found = next((end.get("message", "") for end in ends if end.get("exitCode") == 0), "")
    if loss := objects.first_loss(pods, set()):
        return found, f"one {loss[1]}"
    return found, objects.waits_for(plan.job(), pods, plan.size) or ""
