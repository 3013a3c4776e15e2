"""One release and one scheduled run, which the tests share. `make test-cluster` starts the node that they need."""

from types import SimpleNamespace

import pytest

pytest.register_assert_rewrite("cluster.kube", "cluster.release")

from cluster.fixtures import firewall, namespace, pytest_runtest_makereport  # noqa: E402, F401
from cluster.kube import name_of, until  # noqa: E402
from cluster.release import NAME, Release  # noqa: E402
from trimtab.workers.kubernetes.objects import PORT  # noqa: E402


@pytest.fixture(scope="session")
def release(namespace, firewall):  # noqa: F811
    installed = Release(namespace, "metrics.enabled=true", "cleaning.schedule=@yearly")
    installed.deploy("install")
    installed.copy_data()
    return installed


@pytest.fixture(scope="session")
def scheduled(namespace, release):  # noqa: F811
    """A run that the CronJob's schedule starts, and that loses a worker's pod after its first epoch."""

    def suspend(value):
        namespace.kubectl("patch", "cronjob", f"{NAME}-churn", "-p", f'{{"spec": {{"suspend": {value}}}}}')

    with release.training_held():
        suspend("false")
        (pod,) = until("the scheduled run", lambda: namespace.find("pods", "trimtab/pipeline=churn"))
        suspend("true")
        namespace.wait_for_line(name_of(pod), "train", "epoch 1 of 4")
        first_workers = release.workers()
        address = first_workers[0]["status"]["podIP"]
        askers = {"worker": name_of(first_workers[1]), "toolbox": release.pod_of("toolbox")}
        reach = {who: release.connects(asker, address, PORT) for who, asker in askers.items()}
        namespace.kubectl("delete", "pod", name_of(first_workers[1]), "--wait=false")
        namespace.wait_for_line(name_of(pod), "train", "starting the workers again")
    namespace.wait_for_success(name_of(pod))
    job = pod["metadata"]["labels"]["batch.kubernetes.io/job-name"]
    return SimpleNamespace(
        job=job,
        first_workers=first_workers,
        reach=reach,
        train_log=namespace.log(name_of(pod), "train"),
        log=namespace.log(name_of(pod)),
        summary=release.summaries()[job],
    )
