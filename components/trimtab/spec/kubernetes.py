"""Settings for the pods of a run on Kubernetes. A local run does not read them."""

import json
import re
from typing import Any, Literal, Self

from pydantic import JsonValue, NonNegativeInt, PositiveInt, field_validator

from trimtab.errors import InputError, suggest
from trimtab.spec.graph import STEPS
from trimtab.spec.pods import patched
from trimtab.spec.section import Section

Spelled = dict[str, JsonValue]

_MOUNT = frozenset(("name", "mountPath", "subPath", "readOnly"))
_MERGED_AS = {"volumes": "volumeMounts", "topology_spread": "topologySpreadConstraints"}
_OUR_OWN = re.compile(
    r'"(automountServiceAccountToken|serviceAccount(?:Name|Token)?|TRIMTAB_(?:RELEASE|NETWORK_POLICY))"'
)
_MEANT_AS_OCTAL = re.compile(r'"(?:defaultMode|mode)": (4[04][04]|5[05][05]|[67][0-7][0-7])\b')


class Pod(Section):
    """One step's pod. It adds to, and overrides, what `kubernetes` sets for all pods."""

    resources: dict[Literal["requests", "limits"], dict[str, str]] = {}
    """`requests` and `limits`, as Kubernetes spells them."""
    node_selector: dict[str, str] = {}
    """Labels that the node must have."""
    tolerations: list[dict[str, JsonValue]] = []
    """As Kubernetes spells them."""
    secrets: list[str] = []
    """Names of Secrets whose keys become environment variables."""
    labels: dict[str, str] = {}
    """Added to the pod."""
    annotations: dict[str, str] = {}
    """Added to the pod."""
    priority_class: str | None = None
    """The name of a PriorityClass."""
    affinity: Spelled = {}
    """As Kubernetes spells it."""
    topology_spread: list[Spelled] = []
    """`topologySpreadConstraints`, as Kubernetes spells them."""
    volumes: list[Spelled] = []
    """As Kubernetes spells them, each with its `mountPath`, and perhaps `subPath` and `readOnly`."""
    security_context: Spelled = {}
    """The pod's, as Kubernetes spells it. `null` removes a default, such as `runAsUser`."""
    patch: dict[Literal["metadata", "spec", "container"], Spelled] = {}
    """[Any other change](cluster.md#pod-settings) to the pod, or to its container."""

    @field_validator("volumes")
    @classmethod
    def _volumes_are_mounted(cls, volumes: list[Spelled]) -> list[Spelled]:
        for volume in volumes:
            if not (volume.get("name") and str(volume.get("mountPath")).startswith("/") and volume.keys() - _MOUNT):
                raise ValueError("give each a name, a mountPath and a source: {name: x, mountPath: /x, emptyDir: {}}")
        if found := _MEANT_AS_OCTAL.search(json.dumps(volumes)):
            raise ValueError(f"a file's mode is read as a decimal number. For 0{found[1]}, write {int(found[1], 8)}")
        return volumes

    @field_validator("volumes", "patch")
    @classmethod
    def _rights_stay(cls, given: Any) -> Any:
        if found := _OUR_OWN.search(json.dumps(given)):
            raise ValueError(f"{found[1]} decides what a run may do, and is the deployment's to set. Remove it")
        return given

    def under(self, shared: "Pod") -> Self:
        kinds = {*shared.resources, *self.resources}
        merged: dict[str, Any] = {
            "resources": {k: {**shared.resources.get(k, {}), **self.resources.get(k, {})} for k in sorted(kinds)},
            "node_selector": {**shared.node_selector, **self.node_selector},
            "tolerations": [*shared.tolerations, *self.tolerations],
            "secrets": list(dict.fromkeys([*shared.secrets, *self.secrets])),
            "labels": {**shared.labels, **self.labels},
            "priority_class": self.priority_class or shared.priority_class,
        }
        merged |= {
            field: patched(getattr(shared, field), getattr(self, field), True, _MERGED_AS.get(field, ""))
            for field in ("annotations", "affinity", "topology_spread", "volumes", "security_context", "patch")
        }
        return self.model_copy(update=merged)

    def applied(self, template: dict[str, Any], default_requests: dict[str, str]) -> dict[str, Any]:
        """A pod's template, with one container, under these settings. The template's own labels stay."""
        spec = {
            "nodeSelector": self.node_selector,
            "tolerations": self.tolerations,
            "priorityClassName": self.priority_class,
            "affinity": self.affinity,
            "topologySpreadConstraints": self.topology_spread,
            "securityContext": self.security_context,
            "volumes": [{key: one[key] for key in one if key == "name" or key not in _MOUNT} for one in self.volumes],
        }
        named = {
            "metadata": _given({"labels": self.labels, "annotations": self.annotations}),
            "spec": _given(spec),
            "container": {
                "resources": self.resources_or(default_requests),
                "volumeMounts": [{key: one[key] for key in one if key in _MOUNT} for one in self.volumes],
            },
        }
        [container] = template["spec"]["containers"]
        parts = {"metadata": template["metadata"], "spec": {**template["spec"], "containers": []}}
        made = patched(patched({**parts, "container": container}, named), self.patch)
        made["spec"]["containers"] = [made.pop("container"), *made["spec"].get("containers", [])]
        return dict(patched(made, {"metadata": {"labels": template["metadata"]["labels"]}}))

    def refuse_admin_secret(self, release: str) -> None:
        """Builders' code can read whatever its pod gets, so no pod of a run gets MLflow's administrator."""
        name = f"{release}-mlflow-admin"
        if json.dumps(name) in json.dumps([self.secrets, self.volumes, self.patch]):
            raise InputError(
                f"kubernetes: the Secret '{name}' holds MLflow's administrator, which no run may have. "
                f"Remove it: runs get an MLflow account of their own from {release}-credentials."
            )

    def resources_or(self, default_requests: dict[str, str]) -> dict[str, dict[str, str]]:
        """A quota refuses a pod with no requests. Kubernetes takes a limit for the request, so that needs none."""
        resources = {str(kind): amounts for kind, amounts in self.resources.items()}
        lacking = {name: amount for name, amount in default_requests.items() if name not in resources.get("limits", {})}
        return _given({**resources, "requests": lacking | resources.get("requests", {})})


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


class Workers(Pod):
    """The workers' pods. Under `train.device: gpu` each also asks for one GPU."""

    image: str | None = None
    """An image with more packages for your builders. Default: the deployment's TensorFlow image."""
    shared_memory: str = "1Gi"
    """The size of `/dev/shm`, which NCCL uses."""
    queue: str | None = None
    """A Kueue LocalQueue, which admits all the workers at once."""
    restarts: NonNegativeInt = 3
    """How often the group starts again after one of its pods is lost. If set, it overrides `train.restarts`."""
    wait_seconds: PositiveInt = 3600
    """How long the workers may wait for a place. Then those that have one go on alone; if none has, the step fails."""
    shrink_seconds: PositiveInt = 300
    """The same wait for a group that starts again, as after the loss of a node, and has a place for some workers."""


class Kubernetes(Pod):
    """Settings for every pod of a run on Kubernetes. A local run does not read them."""

    steps: dict[str, Pod] = {}
    """Settings for single steps, by the step's name."""
    workers: Workers = Workers()

    @field_validator("steps")
    @classmethod
    def _steps_exist(cls, steps: dict[str, Pod]) -> dict[str, Pod]:
        known = [step.name for step in STEPS]
        for name in steps:
            if name not in known:
                raise ValueError(f"there is no step '{name}'. {suggest(name, known).rstrip('.')}")
        return steps

    def for_step(self, name: str) -> Pod:
        return self.steps.get(name, Pod()).under(self)

    def for_workers(self) -> Workers:
        return self.workers.under(self)
