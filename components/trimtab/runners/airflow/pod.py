"""A step's pod, as the Helm chart's release expects it."""

from typing import Any

from trimtab.runners.deployment import Deployment
from trimtab.spec.graph import Step
from trimtab.spec.kubernetes import Pod
from trimtab.spec.pods import (
    POD_LABEL,
    SCRATCH_MOUNT,
    STORE_MOUNT,
    container_security,
    pod_security,
    refuse_admin_secret,
)

CONTAINER = "base"
"""The name under which `KubernetesPodOperator` follows a container."""
REPORT_FILE = "/dev/termination-log"


def pod_template(deployment: Deployment, step: Step, settings: Pod, project: str) -> dict[str, Any]:
    """All but the arguments, which depend on the run. `project` is from `pack_project`."""
    refuse_admin_secret(deployment.release, settings.secrets)
    volumes: list[dict[str, Any]] = [{"name": "scratch", "emptyDir": {}}]
    mounts = [{"name": "scratch", "mountPath": SCRATCH_MOUNT}]
    if deployment.store_volume:
        volumes.append({"name": "store", "persistentVolumeClaim": {"claimName": deployment.store_claim}})
        mounts.append({"name": "store", "mountPath": STORE_MOUNT})
    container = {
        "name": CONTAINER,
        "image": deployment.image(step),
        "command": ["trimtab"],
        "env": [
            {"name": "TRIMTAB_PROJECT", "value": project},
            {"name": "TRIMTAB_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ],
        "envFrom": [
            {"configMapRef": {"name": deployment.config_map}},
            *({"secretRef": {"name": name}} for name in (deployment.secret, *settings.secrets)),
        ],
        "resources": settings.resources,
        "volumeMounts": mounts,
        "securityContext": container_security(),
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"labels": {**settings.labels, POD_LABEL: deployment.release}},
        "spec": {
            "containers": [container],
            "volumes": volumes,
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "serviceAccountName": deployment.service_account,
            "securityContext": pod_security(),
        },
    }
