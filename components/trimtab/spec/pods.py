"""What the pods of steps and of workers have in common with those of the Helm chart."""

from typing import Any

STORE_MOUNT = "/store"
SCRATCH_MOUNT = "/tmp"
USER_ID = 10001
STEP_REQUESTS = {"cpu": "100m", "memory": "512Mi"}
WORKER_REQUESTS = {"cpu": "250m", "memory": "1Gi"}
POD_LABEL = "app.kubernetes.io/part-of"
"""With the release's name as its value, it lets a pod through the chart's NetworkPolicy."""
NO_SIDECAR = {"sidecar.istio.io/inject": "false"}
"""A mesh's sidecar would keep a pod from ending, and stand between it and its peers."""
_TOLD_APART_BY = {
    "volumes": "name",
    "env": "name",
    "volumeMounts": "mountPath",
    "topologySpreadConstraints": "topologyKey",
}
_ALTERNATIVES = "nodeSelectorTerms"
"""A node need match only one of them, so more would widen the choice."""


def pod_security(user_id: int | None = USER_ID) -> dict[str, Any]:
    """With no `user_id`, the platform or the image chooses it."""
    return {
        "runAsNonRoot": True,
        **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup") if user_id else (), user_id),
        # Or every pod would wait while each file in the store is given to the group again.
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def container_security() -> dict[str, Any]:
    return {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}


def patched(value: Any, patch: Any, keeps_null: bool = False, name: str = "") -> Any:
    """Mappings are merged, lists are extended, and null removes a key. `keeps_null` makes one patch of two."""
    if isinstance(patch, dict):
        own = value if isinstance(value, dict) else {}
        merged = own | {key: patched(own.get(key), item, keeps_null, key) for key, item in patch.items()}
        return {key: item for key, item in merged.items() if item is not None or keeps_null}
    if not (isinstance(patch, list) and isinstance(value, list)) or name == _ALTERNATIVES:
        return patch
    if key := _TOLD_APART_BY.get(name):
        return list({item.get(key): item for item in (*value, *patch)}.values())
    return [*value, *(item for item in patch if item not in value)]


def literal(argument: str) -> str:
    """Kubernetes replaces `$(NAME)` in an argument with a variable, which may be a secret, and `$$` with `$`."""
    return argument.replace("$", "$$")
