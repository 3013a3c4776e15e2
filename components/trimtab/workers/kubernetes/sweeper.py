"""Removes a release's pods that a dead node left behind. Run as a module, it is the chart's sweeper.

Only its own kubelet ever confirms that a pod has stopped. Until then a Job neither replaces the pod nor ends, so its
CronJob starts no later run, and Airflow and Kubeflow wait too. Marking the pod as failed would need a right that
a namespace's administrator lacks.
"""

import re
import signal
import sys
import time
from datetime import UTC, datetime

from trimtab.errors import TrimtabError
from trimtab.spec.pods import POD_LABEL
from trimtab.workers.kubernetes.api import Cluster
from trimtab.workers.kubernetes.objects import RUN_LABEL, Object, is_beyond_reach

_ROUND_SECONDS = 15
_OUR_IMAGE = re.compile(r"/trimtab-(light|spark|tensorflow|tensorflow-cuda|petastorm)[:@]")
# The Job's controller lifts this only from a pod that has ended. Without it, the pod counts as never having run.
_UNTRACKED = {"metadata": {"$deleteFromPrimitiveList/finalizers": ["batch.kubernetes.io/job-tracking"]}}
_REMEDY = "The sweeper's account must list, patch and delete pods."


def sweep(cluster: Cluster, release: str) -> list[str]:
    """Returns the names of the pods that it removed."""
    pods = cluster.pods(f"{POD_LABEL}={release}")
    stranded = [pod for pod in pods if _is_ours(pod) and is_beyond_reach(pod, datetime.now(UTC))]
    for pod in stranded:
        name = pod["metadata"]["name"]
        cluster.call(cluster.core.patch_namespaced_pod, _REMEDY, name=name, body=_UNTRACKED)
        cluster.call(cluster.core.delete_namespaced_pod, _REMEDY, name=name, grace_period_seconds=0)
    return [pod["metadata"]["name"] for pod in stranded]


def _is_ours(pod: Object) -> bool:
    """Others wear the release's label to reach MLflow, and may not bear being replaced while they still run."""
    images = (container["image"] for container in pod["spec"]["containers"])
    if any(owner["kind"] == "StatefulSet" for owner in pod["metadata"].get("ownerReferences", ())):
        return False
    return RUN_LABEL in pod["metadata"]["labels"] or any(map(_OUR_IMAGE.search, images))


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        cluster = Cluster()
        while True:
            for name in sweep(cluster, sys.argv[1]):
                print(f"Removed the pod {name}, whose node did not stop it in time.")
            time.sleep(_ROUND_SECONDS)
    except TrimtabError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
