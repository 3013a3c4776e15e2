"""The launcher's reading of how a group ended, on pods that the node really ran."""

import pytest

from cluster.kube import has_ended, image, until
from trimtab.spec.kubernetes import Workers
from trimtab.workers.kubernetes.objects import GROUP_LABEL, IMAGE_VARIABLE, GroupPlan, first_loss, group_is_done
from trimtab.workers.protocol import EXIT_PEER_LOST, INDEX_VARIABLE


@pytest.mark.parametrize(("other_status", "is_done"), [(0, True), (1, False)])
def test_a_worker_that_is_cut_off_by_one_that_finished_is_no_loss(namespace, other_status, is_done):
    name = f"ends-{other_status}"
    command = ["sh", "-c", f'[ "`printenv {INDEX_VARIABLE}`" = 0 ] && exit {EXIT_PEER_LOST}; exit {other_status}']
    owner = {"metadata": {"name": "none", "uid": "none"}, "spec": {}}
    environment = {IMAGE_VARIABLE: image("light"), "TRIMTAB_IMAGE_PULL_POLICY": "Never"}
    spec = GroupPlan(name, name, 0, 2, command, Workers(), "cpu", owner, environment).job()["spec"]
    # Both pods run to their ends, whichever is first.
    namespace.create("batch/v1", "Job", name, spec={**spec, "backoffLimit": 2, "backoffLimitPerIndex": 0})

    def ended_pods():
        pods = namespace.find("pods", f"{GROUP_LABEL}={name}")
        return len(pods) == 2 and all(map(has_ended, pods)) and pods

    pods = until("both workers' ends", ended_pods)
    job = namespace.get("job", name)
    namespace.kubectl("delete", "job", name, "--cascade=foreground")
    assert first_loss(pods, {0, 1})[0] == (0 if is_done else 1)
    assert group_is_done(job, pods) is is_done
