"""Whether a namespace's NetworkPolicies keep every other pod from a group of workers.

TensorFlow's server has no authentication, and runs whatever graph it is sent.
"""

import os
from collections.abc import Mapping, Sequence

from trimtab.errors import InputError, StepFailed
from trimtab.workers.kubernetes.objects import GROUP_LABEL, PORT, GroupPlan, Object

SWITCH_VARIABLE = "TRIMTAB_NETWORK_POLICY"
"""The chart sets it to `false` under `networkPolicy.enabled: false`."""
UNFENCED = "networkPolicy.enabled is false, so any pod that reaches a worker can run code in it."
OPT_OUT = "Where every pod of the cluster is trusted, the chart's networkPolicy.enabled=false does without the fence."
RIGHTS_REMEDY = (
    "Each group of workers is fenced by a NetworkPolicy, so this service account must create, list and delete "
    "networkpolicies in networking.k8s.io. Upgrade the Helm release, whose Role RELEASE-runner allows that, "
    "and bind any other account to that Role."
)


def is_wanted() -> bool:
    return os.environ.get(SWITCH_VARIABLE) != "false"


def require_closed(plan: GroupPlan, policies: Sequence[Object]) -> None:
    """`policies` are all of the namespace's. They add up, so any that admits a peer undoes the group's own."""
    others = {policy["metadata"]["name"]: policy["spec"] for policy in policies}
    if not others.pop(plan.name, None):
        raise StepFailed(f"Kubernetes did not keep the NetworkPolicy {plan.name}, so no worker was started.")
    template = plan.job()["spec"]["template"]
    labels, containers = template["metadata"]["labels"], template["spec"]["containers"]
    if template["spec"].get("hostNetwork") or any(one.get("ports") for one in containers):
        raise InputError(
            "kubernetes: hostNetwork or a container's ports would let others past the workers' NetworkPolicy, and so "
            f"run code in them. Remove that from the workers' patch. {OPT_OUT}"
        )
    if opening := [name for name, spec in others.items() if _opens(spec, labels)]:
        raise InputError(
            f"The NetworkPolicy {' and '.join(opening)} would let other pods reach the workers' port {PORT}, and so "
            "run code in them. Leave the workers out of it, by adding this to its podSelector's matchExpressions: "
            f"{{key: {GROUP_LABEL}, operator: DoesNotExist}}. Or use another namespace. {OPT_OUT}"
        )


def _opens(spec: Object, labels: Mapping[str, str]) -> bool:
    if "Ingress" not in spec["policyTypes"] or not _selects(spec.get("podSelector") or {}, labels):
        return False
    # A rule that lists no ports covers them all.
    return any(_covers(port) for rule in spec.get("ingress") or [] for port in rule.get("ports") or [{}])


def _selects(selector: Object, labels: Mapping[str, str]) -> bool:
    def holds(term: Object) -> bool:
        found = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        return found == (term["operator"] in ("In", "Exists"))

    wanted: Object = selector.get("matchLabels") or {}
    return wanted.items() <= labels.items() and all(map(holds, selector.get("matchExpressions") or []))


def _covers(port: Object) -> bool:
    """A port's name covers nothing, since the workers' container names none."""
    first = port.get("port", PORT)
    is_tcp = port.get("protocol", "TCP") == "TCP"
    return is_tcp and isinstance(first, int) and first <= PORT <= port.get("endPort", first)
