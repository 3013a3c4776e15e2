"""Runs whose workers span two nodes: undisturbed, with the link cut, and with a node killed."""

import re
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from cluster.kube import has_ended, name_of, until
from cluster.release import NAME
from nodes.second_node import USER

EXECUTORS = "app.kubernetes.io/component=executor"
READ = "import sys; from trimtab.store.location import Location; print(Location(sys.argv[1]).read_json())"


def nodes_of(pods):
    return sorted(pod["spec"]["nodeName"] for pod in pods)


def weights_of(summary):
    assert summary["status"] == "passed", summary["message"]
    return summary["models"][0]["weights_sha256"]


def in_mid_training(namespace, release, pod):
    namespace.wait_for_line(pod, "train", "epoch 1 of 4")
    assert nodes_of(release.workers()) == ["node1", "node2"]


def story(namespace, pod):
    found = re.findall(r"epoch (\d) of 4: |(starting the workers again|Only 1 of 2)", namespace.log(pod, "train"))
    return list(map("".join, found))


def test_the_shared_store_hides_a_new_file_as_nfs_does_but_not_from_trimtab(namespace, second_node):
    file = Path(f"/var/lib/shared/{namespace.name}/finished.json")
    assert second_node.run("test", "-e", file).returncode
    file.parent.mkdir()
    file.write_text("[1]")
    assert second_node.run("test", "-e", file).returncode
    assert second_node.run(sys.executable, "-c", READ, file).stdout == "[1]\n"


@pytest.fixture(scope="module")
def undisturbed(namespace, release):
    def running_executors():
        assert not has_ended(namespace.get("pod", pod)), namespace.log(pod)
        found = [one for one in namespace.find("pods", EXECUTORS) if one["status"]["phase"] == "Running"]
        return len(found) == 2 and found

    with release.training_held():
        pod = release.start_run("executors", "undisturbed")
        executors = until("two executors", running_executors)
        users = [namespace.kubectl("exec", name_of(executors[0]), "--", "id", "-u")]
        in_mid_training(namespace, release, pod)
        users += [namespace.kubectl("exec", one, "--", "id", "-u") for one in map(name_of, release.workers())]
    namespace.wait_for_success(pod)
    return SimpleNamespace(pod=pod, executors=executors, users=users, summary=release.summaries()["undisturbed"])


def test_workers_on_two_nodes_train_a_model_that_is_registered(namespace, release, undisturbed):
    assert story(namespace, undisturbed.pod) == ["1", "2", "3", "4"]
    assert release.registered(undisturbed.summary)[0]["status"] == "READY"


def test_executors_are_pods_of_the_spark_image_and_go_when_spark_stops(namespace, undisturbed):
    for pod in undisturbed.executors:
        assert pod["spec"]["containers"][0]["image"] == "localhost/trimtab-spark:dev"
        assert pod["metadata"]["ownerReferences"][0]["name"] == undisturbed.pod
    assert not namespace.find("pods", EXECUTORS)


def test_every_pod_works_under_a_user_id_that_no_image_knows(release, undisturbed):
    assert [*undisturbed.users, release.in_toolbox("id", "-u")] == [f"{USER}\n"] * 4


def test_after_the_link_is_cut_one_side_trains_the_same_weights(namespace, release, undisturbed, second_node):
    with ExitStack() as later:
        with release.training_held():
            in_mid_training(namespace, release, pod := release.start_run("near", "cut"))
            later.enter_context(second_node.cut_off())
        namespace.wait_for_success(pod)
    said = namespace.log(pod, "train")
    assert "its node node2 is left out" in said and "Traceback" not in said
    assert story(namespace, pod) == ["1", "starting the workers again", "Only 1 of 2", "2", "3", "4"]
    assert weights_of(release.summaries()["cut"]) == weights_of(undisturbed.summary)


def test_after_a_workers_node_dies_the_other_trains_the_same_weights(namespace, release, undisturbed, second_node):
    with release.training_held():
        in_mid_training(namespace, release, pod := release.start_run("near", "worker-lost"))
        second_node.kill()
    namespace.wait_for_success(pod)
    assert story(namespace, pod) == ["1", "starting the workers again", "Only 1 of 2", "2", "3", "4"]
    assert weights_of(release.summaries()["worker-lost"]) == weights_of(undisturbed.summary)


def test_after_the_runs_own_node_dies_it_resumes_and_the_schedule_goes_on(namespace, release, undisturbed, second_node):
    def pods():
        return sorted(namespace.find("pods", "trimtab/pipeline=far"), key=lambda p: p["metadata"]["creationTimestamp"])

    def job_of(pod):
        return pod["metadata"]["labels"]["batch.kubernetes.io/job-name"]

    with release.training_held():
        namespace.kubectl("patch", "cronjob", f"{NAME}-far", "-p", '{"spec": {"suspend": false}}')
        (first,) = until("the scheduled run", pods)
        in_mid_training(namespace, release, name_of(first))
        assert nodes_of(pods()) == ["node2"]
        second_node.kill()
    (again,) = until("a pod in its place", lambda: [pod for pod in pods() if name_of(pod) != name_of(first)])
    namespace.wait_for_success(name_of(again))
    assert (job_of(again), story(namespace, name_of(again))) == (job_of(first), ["Only 1 of 2", "2", "3", "4"])
    assert weights_of(release.summaries()[job_of(first)]) == weights_of(undisturbed.summary)
    (later,) = until("the next scheduled run", lambda: [pod for pod in pods() if job_of(pod) != job_of(first)])
    namespace.wait_for_line(name_of(later), "materialize", "12,001 rows")
