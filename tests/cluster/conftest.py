"""One release and one scheduled run, which the tests share. `make test-cluster` starts the node that they need."""

import os
import secrets
import socket
from types import SimpleNamespace

import pytest

pytest.register_assert_rewrite("cluster.kube", "cluster.release")

from cluster.firewall import Firewall  # noqa: E402
from cluster.kube import NODE, Namespace, name_of, until  # noqa: E402
from cluster.release import NAME, Release  # noqa: E402
from support.projects import table  # noqa: E402
from trimtab.workers.kubernetes.objects import PORT  # noqa: E402

_IN_USE = pytest.StashKey[Namespace]()


@pytest.fixture(scope="session")
def namespace(pytestconfig):
    # These tests patch a node, delete pods and set firewall rules, so they must never meet someone's own.
    has_kubeconfig = os.environ.get("KUBECONFIG") == f"{os.environ.get('CLUSTER_DIR')}/state/admin.conf"
    if not has_kubeconfig or socket.gethostname() != NODE:
        pytest.fail("These tests run only inside the test cluster. Use `make test-cluster`.", pytrace=False)
    space = pytestconfig.stash[_IN_USE] = Namespace(f"test-{secrets.token_hex(3)}")
    space.kubectl("create", "namespace", space.name)
    space.kubectl("label", "namespace", space.name, "pod-security.kubernetes.io/enforce=restricted")
    until("the namespace's account", lambda: space.kubectl("get", "serviceaccount", "default", check=False))
    yield space
    space.kubectl("delete", "namespace", space.name, "--wait=false")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The node is gone by the time that anyone reads a failure, so the report takes what it showed."""
    report = yield
    if report.failed and (space := item.config.stash.get(_IN_USE, None)):
        report.sections.append(("objects", space.kubectl("get", "pods,jobs,pvc", check=False)))
        report.sections.append(("warnings", space.kubectl("events", "--types=Warning", check=False)))
        for pod in space.kubectl("get", "pods", "-o", "name", check=False).split():
            report.sections.append((pod, space.log(pod)[-4000:]))
    return report


@pytest.fixture(scope="session")
def firewall(namespace):
    with Firewall(namespace).running() as running:
        yield running


@pytest.fixture(scope="session")
def release(namespace, firewall):
    installed = Release(namespace)
    installed.deploy("install")
    copy = 'mkdir -p "$TRIMTAB_DATA" && cat > "$TRIMTAB_DATA/churn.csv"'
    installed.in_toolbox("sh", "-c", copy, stdin=table(12_001).to_csv(index=False))
    return installed


@pytest.fixture(scope="session")
def scheduled(namespace, release):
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
