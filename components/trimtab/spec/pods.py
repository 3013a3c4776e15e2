"""What the pods of steps and of workers have in common with those of the Helm chart."""

from typing import Any

STORE_MOUNT = "/store"
SCRATCH_MOUNT = "/tmp"
USER_ID = 10001
POD_LABEL = "app.kubernetes.io/part-of"
"""With the release's name as its value, it lets a pod through the chart's NetworkPolicy."""


def pod_security() -> dict[str, Any]:
    return {
        "runAsNonRoot": True,
        "runAsUser": USER_ID,
        "runAsGroup": USER_ID,
        "fsGroup": USER_ID,
        # Or every pod would wait while each file in the store is given to the group again.
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def container_security() -> dict[str, Any]:
    return {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}


def literal(argument: str) -> str:
    """Kubernetes replaces `$(NAME)` in an argument with a variable, which may be a secret, and `$$` with `$`."""
    return argument.replace("$", "$$")
