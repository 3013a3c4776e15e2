"""What the suites on one node and on two have in common."""

import os
import secrets
import socket
from contextlib import contextmanager

import pytest

from cluster.firewall import Firewall
from cluster.kube import NODE, Namespace, until

_IN_USE = pytest.StashKey[list[Namespace]]()


@contextmanager
def new_namespace(config):
    # These tests patch nodes, delete pods and set firewall rules, so they must never meet someone's own.
    has_kubeconfig = os.environ.get("KUBECONFIG") == f"{os.environ.get('CLUSTER_DIR')}/state/admin.conf"
    if not has_kubeconfig or socket.gethostname() != NODE:
        pytest.fail("These tests run only inside the test cluster. Use `make test-cluster`.", pytrace=False)
    space = Namespace(f"test-{secrets.token_hex(3)}")
    config.stash.setdefault(_IN_USE, []).append(space)
    space.kubectl("create", "namespace", space.name)
    space.kubectl("label", "namespace", space.name, "pod-security.kubernetes.io/enforce=restricted")
    until("the namespace's account", lambda: space.kubectl("get", "serviceaccount", "default", check=False))
    yield space
    config.stash[_IN_USE].remove(space)
    space.kubectl("delete", "namespace", space.name, "--wait=false")


@pytest.fixture(scope="session")
def namespace(pytestconfig):
    with new_namespace(pytestconfig) as space:
        yield space


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The node is gone by the time that anyone reads a failure, so the report takes what it showed."""
    report = yield
    for space in item.config.stash.get(_IN_USE, [])[-1:] if report.failed else ():
        report.sections.append(("objects", space.kubectl("get", "pods,jobs,pvc", "-owide", check=False)))
        report.sections.append(("warnings", space.kubectl("events", "--types=Warning", check=False)))
        for pod in space.kubectl("get", "pods", "-o", "name", check=False).split():
            report.sections.append((pod, space.log(pod)[-4000:]))
    return report


@pytest.fixture(scope="session")
def firewall(namespace):
    with Firewall(namespace).running() as running:
        yield running
