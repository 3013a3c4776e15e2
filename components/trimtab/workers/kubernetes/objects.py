"""The Indexed Job, headless Service and NetworkPolicy of a group of workers, and what their pods' states mean."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from trimtab.errors import InputError
from trimtab.spec.kubernetes import Pod, Workers
from trimtab.spec.pods import (
    NO_SIDECAR,
    POD_LABEL,
    SCRATCH_MOUNT,
    STORE_MOUNT,
    USER_ID,
    WORKER_REQUESTS,
    container_security,
    literal,
    patched,
    pod_security,
)
from trimtab.workers.protocol import EXIT_PEER_LOST, INDEX_VARIABLE, SAVING_SECONDS, Place

Object = dict[str, Any]

IMAGE_VARIABLE = "TRIMTAB_WORKER_IMAGE"
"""Set by the Helm chart. Where it is set, workers are pods."""
RUN_LABEL, GROUP_LABEL = "trimtab/run", "trimtab/group"
PORT = 2222
_INDEX = "batch.kubernetes.io/job-completion-index"
_LATE_TO_STOP = timedelta(seconds=30)
_KUEUE = "kueue.x-k8s.io/"
_COMBINED = "(combined from similar events): "
_LASTING_REFUSAL = re.compile(
    r"must specify|violates PodSecurity|usage per (Container|Pod)|is invalid|no PriorityClass|context constraint"
)
"""Waiting helps where a quota is used up, but not against these."""
_UNPLACED = ("PodScheduled", "False")


@dataclass(frozen=True)
class GroupPlan:
    name: str
    run_uid: str
    start: int
    size: int
    command: Sequence[str]
    settings: Workers
    device: str
    owner: Object
    """The train step's pod. Deleting it deletes the group."""
    environment: Mapping[str, str]
    """The train step's, which holds the chart's settings."""
    avoided_nodes: Sequence[str] = ()

    def service(self) -> Object:
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {GROUP_LABEL: self.name},
            "ports": [{"name": "collectives", "port": PORT}],
        }
        return {"apiVersion": "v1", "kind": "Service", "metadata": self._metadata({}), "spec": spec}

    def policy(self) -> Object:
        """Lets only the group's own pods in. It names no port, because NCCL picks its own beside TensorFlow's."""
        group = {"matchLabels": {GROUP_LABEL: self.name}}
        spec = {"podSelector": group, "policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": group}]}]}
        metadata = self._metadata({})
        return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}

    def job(self) -> Object:
        # Kueue reads its labels from the Job, and not from the pods.
        queue = {key: value for key, value in self.settings.labels.items() if key.startswith(_KUEUE)}
        queue |= {f"{_KUEUE}queue-name": self.settings.queue} if self.settings.queue else {}
        settings = self.settings.under(Pod(labels=NO_SIDECAR))
        template = {"metadata": {"labels": self._labels()}, "spec": self._pod()}
        spec = {
            "completionMode": "Indexed",
            "completions": self.size,
            "parallelism": self.size,
            # One worker cannot rejoin a group, so the train step replaces the whole Job.
            "backoffLimit": 0,
            "podReplacementPolicy": "Failed",
            "ttlSecondsAfterFinished": 600,
            "template": _kept_off(settings.applied(template, WORKER_REQUESTS), self.avoided_nodes),
        }
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": self._metadata(queue), "spec": spec}

    def host(self, index: int) -> str:
        """A worker's name in the namespace's DNS."""
        return f"{self.name}-{index}.{self.name}"

    def _labels(self) -> dict[str, str]:
        return {
            POD_LABEL: self.environment.get("TRIMTAB_RELEASE", "trimtab"),
            "app.kubernetes.io/component": "worker",
            RUN_LABEL: self.run_uid,
            GROUP_LABEL: self.name,
        }

    def _metadata(self, labels: Mapping[str, str]) -> Object:
        owner = {"apiVersion": "v1", "kind": "Pod", **{key: self.owner["metadata"][key] for key in ("name", "uid")}}
        return {"name": self.name, "labels": {**self._labels(), **labels}, "ownerReferences": [owner]}

    def _pod(self) -> Object:
        pod = companion_pod(self.owner, self.environment, self.settings, self._container())
        memory = {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": self.settings.shared_memory}}
        pod["volumes"].append(memory)
        pod["containers"][0]["volumeMounts"].append({"name": "shm", "mountPath": "/dev/shm"})
        for_gpus = json.loads(self.environment.get("TRIMTAB_GPU_POD") or "{}") if self.device == "gpu" else {}
        return {
            **({"runtimeClassName": for_gpus["runtimeClassName"]} if for_gpus.get("runtimeClassName") else {}),
            "nodeSelector": for_gpus.get("nodeSelector") or {},
            "tolerations": for_gpus.get("tolerations") or [],
            "subdomain": self.name,
            "terminationGracePeriodSeconds": SAVING_SECONDS,
            **pod,
        }

    def _container(self) -> Object:
        environment = self.environment
        resources: Object = {}
        image = environment[IMAGE_VARIABLE]
        if self.device == "gpu":
            image = environment.get("TRIMTAB_WORKER_GPU_IMAGE") or image
            resources["limits"] = {environment.get("TRIMTAB_GPU_RESOURCE") or "nvidia.com/gpu": "1"}
        addresses = [f"{self.host(index)}:{PORT}" for index in range(self.size)]
        place = Place(0, addresses, start=self.start, in_pod=True).environment()
        variables: list[Object] = [{"name": k, "value": v} for k, v in place.items() if k != INDEX_VARIABLE]
        index = {"fieldRef": {"fieldPath": f"metadata.annotations['{_INDEX}']"}}
        variables.append({"name": INDEX_VARIABLE, "valueFrom": index})
        if "cpu" in self.settings.resources.get("limits", {}):
            # TensorFlow counts the node's cores, not the pod's.
            cores = {"name": "TRIMTAB_THREADS", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}}
            variables = [cores if variable["name"] == cores["name"] else variable for variable in variables]
        return {
            "name": "worker",
            "image": self.settings.image or image,
            "command": list(map(literal, self.command)),
            "env": variables,
            "resources": resources,
        }


def companion_pod(owner: Object, environment: Mapping[str, str], settings: Pod, container: Object) -> Object:
    """The spec of a pod that works for the step in `owner`, as the same user and with the same store and settings."""
    volumes: dict[str, Object] = {SCRATCH_MOUNT: {"name": "scratch", "emptyDir": {}}}
    if claim := environment.get("TRIMTAB_STORE_CLAIM"):
        volumes[STORE_MOUNT] = {"name": "store", "persistentVolumeClaim": {"claimName": claim}}
    own, release = owner["spec"], environment.get("TRIMTAB_RELEASE", "trimtab")
    security = own.get("securityContext", {})
    has_chosen = security.keys() & {"runAsNonRoot", "fsGroup"}  # Kubeflow's pods say nothing of their user.
    settings.refuse_admin_secret(release)
    container = {
        **container,
        "imagePullPolicy": environment.get("TRIMTAB_IMAGE_PULL_POLICY") or "IfNotPresent",
        "envFrom": [
            {"configMapRef": {"name": f"{release}-env", "optional": True}},
            {"secretRef": {"name": f"{release}-credentials", "optional": True}},
            *({"secretRef": {"name": name}} for name in settings.secrets),
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": container_security(),
        "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()],
    }
    return {
        "restartPolicy": "Never",
        # The same account, for a cloud identity that reaches the store; but no token for the cluster's API.
        "serviceAccountName": own.get("serviceAccountName", "default"),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": own.get("imagePullSecrets", []),
        "securityContext": pod_security(None if has_chosen else USER_ID) | security,
        "volumes": list(volumes.values()),
        "containers": [container],
    }


def _kept_off(template: Object, nodes: Sequence[str]) -> Object:
    """A node need match only one of an affinity's terms, so each of them gets the condition."""
    if not nodes:
        return template
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    own = template["spec"].get("affinity", {}).get("nodeAffinity", {}).get(required, {})
    fields = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    terms = [patched(term, {"matchFields": fields}) for term in own.get("nodeSelectorTerms") or [{}]]
    return dict(patched(template, {"spec": {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": terms}}}}}))


def index_of(pod: Object) -> int:
    return int(pod["metadata"]["annotations"][_INDEX])


def container_state(pod: Object) -> Object:
    statuses: list[Object] = pod["status"].get("containerStatuses") or []
    own: Object = next((status for status in statuses if status.get("name") == "worker"), {})
    state: Object = own.get("state", {})
    return state


def why_pending(pod: Object) -> str:
    unplaced = [c for c in pod["status"].get("conditions", []) if (c["type"], c["status"]) == _UNPLACED]
    waiting = [status["state"].get("waiting") for status in pod["status"].get("containerStatuses") or ()]
    cause: Object = next(filter(None, [*unplaced, *waiting]), {})
    return str(cause.get("message") or cause.get("reason") or "starting")


def waits_for(job: Object, pods: Sequence[Object], size: int, refusal: str = "") -> str | None:
    """Why the group does not run yet. Read from conditions, since an event can keep an old message.

    `refusal` is why Kubernetes last declined to make one of the pods.
    """
    if job["spec"].get("suspend"):
        return "the queue has not admitted the workers"
    if refusal and len(pods) < size:
        reason = re.sub(r'^Error creating: (pods "[^"]*" is forbidden: )?', "", refusal.removeprefix(_COMBINED))
        if _LASTING_REFUSAL.search(reason):
            raise InputError(f"Kubernetes refuses the workers' pods: {reason}. Correct kubernetes.workers.")
        return reason
    for pod in sorted(pods, key=index_of):
        if pod["status"].get("phase") != "Pending":
            continue
        waiting = container_state(pod).get("waiting", {})
        if waiting.get("reason") == "InvalidImageName":
            raise InputError(f"The workers' image: {waiting.get('message')}. Correct kubernetes.workers.image.")
        return f"worker {index_of(pod)}: {why_pending(pod)}"
    if len(pods) < size:
        return f"{len(pods)} of {size} pods exist. If that lasts, see `kubectl describe job {job['metadata']['name']}`"
    return None


def group_is_done(job: Object, pods: Sequence[Object]) -> bool:
    """One worker that ended well is enough: it passed the closing sum, which each enters only with its work saved.

    By leaving it can cut another off inside that sum, and that one then fails with nothing lost.
    """
    ends = [container_state(pod).get("terminated", {}).get("exitCode") for pod in pods]
    return 0 in ends or bool(job["status"].get("succeeded"))


def is_preempted(job: Object, pods: Sequence[Object]) -> bool:
    """By Kueue, which suspends the Job, or by the scheduler."""
    reasons = (one.get("reason") for pod in pods for one in pod["status"].get("conditions") or ())
    return bool(job["spec"].get("suspend")) or "PreemptionByScheduler" in reasons


def is_beyond_reach(pod: Object, now: datetime) -> bool:
    """The pod of a dead node stays Running for good, though its time to stop is long past."""
    deadline = pod["metadata"].get("deletionTimestamp")
    is_running = pod["status"].get("phase") not in ("Succeeded", "Failed")
    return bool(deadline) and is_running and now > datetime.fromisoformat(deadline) + _LATE_TO_STOP


def first_loss(pods: Sequence[Object], seen: set[int]) -> tuple[int, str] | None:
    """The worker to blame, and how it ended. `seen` has the workers that have had a pod."""
    losses = [(0, index, "lost its pod") for index in seen - set(map(index_of, pods))]
    for pod in pods:
        status, ended = pod["status"], container_state(pod).get("terminated", {})
        if status.get("phase") == "Succeeded":
            continue
        if ended.get("exitCode") == EXIT_PEER_LOST:
            losses.append((3, index_of(pod), "lost contact with another worker"))
        elif ended.get("reason") == "OOMKilled":
            losses.append((0, index_of(pod), "ran out of memory (raise kubernetes.workers.resources)"))
        elif pod["metadata"].get("deletionTimestamp"):
            losses.append((2, index_of(pod), "lost its pod, which was deleted or evicted"))
        elif status.get("phase") == "Failed":
            how = status.get("message") or f"exit status {ended.get('exitCode')}: {ended.get('message', '')[-500:]}"
            losses.append((1, index_of(pod), f"failed with {how}"))
    return min(losses)[1:] if losses else None
