"""What the pods of steps and of workers have in common with those of the Helm chart."""

from collections.abc import Collection
from typing import Any

from trimtab.errors import InputError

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


def refuse_admin_secret(release: str, secrets: Collection[str]) -> None:
    """Builders' code can read whatever its pod gets, so no pod of a run gets MLflow's administrator."""
    if (name := f"{release}-mlflow-admin") in secrets:
        raise InputError(
            f"kubernetes: the Secret '{name}' holds MLflow's administrator, which no run may have. "
            f"Remove it from `secrets`: runs get an MLflow account of their own from {release}-credentials."
        )


def literal(argument: str) -> str:
    """Kubernetes replaces `$(NAME)` in an argument with a variable, which may be a secret, and `$$` with `$`."""
    return argument.replace("$", "$$")
