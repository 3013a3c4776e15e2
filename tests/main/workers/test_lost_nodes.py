"""What the launcher and the sweeper make of lost nodes, cut links and quotas. `make test-nodes` has real ones."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from trimtab.errors import InputError, StepFailed
from trimtab.spec.kubernetes import Workers
from trimtab.store.location import Location
from trimtab.workers.kubernetes import group, sweeper
from trimtab.workers.kubernetes.links import worker_to_leave
from trimtab.workers.kubernetes.objects import IMAGE_VARIABLE
from trimtab.workers.liveness import Watchdog
from trimtab.workers.protocol import FewerPlaces, WorkerDied

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Cluster:
    """Has a worker on each of `nodes`, and one that waits for each None. Its clock gains 100 s at each look."""

    fences, batch = True, SimpleNamespace(read_namespaced_job=None)

    def __init__(self, *nodes, refusal=""):
        self.nodes, self.refusal, self.now, self.jobs = nodes, refusal, 0, []
        self.is_queued = lambda now: False

    def own_pod(self):
        return {"metadata": {"name": "step", "uid": "1"}, "spec": {"nodeName": "a"}}

    def running(self, plan):
        self.jobs.append(plan.job())
        return nullcontext()

    def call(self, *_, **__):
        return {**self.jobs[-1], "status": {}, "spec": {"suspend": self.is_queued(self.now)}}

    def last_refusal(self, _):
        return self.refusal

    def pods(self, _):
        self.now += 100
        return [
            {
                "metadata": {"name": f"w{index}", "annotations": {"batch.kubernetes.io/job-completion-index": index}},
                "spec": {"nodeName": node},
                "status": {"phase": "Running" if node else "Pending"},
            }
            for index, node in enumerate(self.nodes)
            if not self.is_queued(self.now)
        ]


@pytest.fixture
def launch(monkeypatch, tmp_path):
    def launcher(cluster, **settings):
        monkeypatch.setenv(IMAGE_VARIABLE, "image")
        monkeypatch.setattr(group, "Cluster", lambda: cluster)
        monkeypatch.setattr(group, "time", SimpleNamespace(monotonic=lambda: cluster.now, sleep=lambda _: None))
        monkeypatch.setattr(group.PodLauncher, "_relay_log", lambda *_: None)
        pods, folder = group.PodLauncher("run", Workers(**settings), "cpu", str, said.append), Location.of(tmp_path)

        def run(workers, is_resuming=False):
            pods.is_resuming = is_resuming
            watchdog = Watchdog(folder, workers, 60, 3600, lambda: cluster.now)
            pods.run_group("worker", folder, workers, 0, watchdog, beat)

        def beat():
            for index, cut in enumerate(launcher.unreachable):
                (folder / f"pulse-{index}.json").write_json({"beat": cluster.now, "unreachable": cut})

        return run

    said = launcher.said = []
    launcher.unreachable = []
    return launcher


@pytest.mark.parametrize(("is_resuming", "waited"), [(True, 400), (False, 3700)])
def test_those_that_have_a_place_go_on_alone_and_sooner_after_a_loss(launch, is_resuming, waited):
    with pytest.raises(FewerPlaces) as room:
        launch(cluster := Cluster("a", None, "b"))(3, is_resuming)
    assert (room.value.count, cluster.now) == (2, waited)


def test_time_in_a_queue_does_not_count_as_waiting_for_a_node(launch):
    (cluster := Cluster("a", None)).is_queued = lambda now: now < 1000
    with pytest.raises(FewerPlaces):
        launch(cluster)(2, is_resuming=True)
    assert cluster.now == 1400


def test_a_queue_may_take_back_a_group_that_has_not_run_yet_but_not_for_ever(launch):
    run = launch(cluster := Cluster("a", None), wait_seconds=1000)
    cluster.is_queued = lambda now: now % 400 in (0, 300)
    for _ in range(2):
        with pytest.raises(WorkerDied) as death:
            run(2)
        assert death.value.is_free
    with pytest.raises(StepFailed, match="preempted each time"):
        run(2)


def test_a_group_with_no_place_at_all_waits_its_whole_time(launch):
    with pytest.raises(StepFailed, match="no place in 3600 s"):
        launch(Cluster(None, None))(2, is_resuming=True)


def test_a_quotas_own_words_are_said_at_once_and_waited_out_only_if_that_can_help(launch):
    words = 'Error creating: pods "w" is forbidden: '
    with pytest.raises(InputError, match=r"pods: failed quota: team: must specify limits\.cpu"):
        launch(cluster := Cluster(refusal=f"{words}failed quota: team: must specify limits.cpu"))(2)
    assert cluster.now == 100
    with pytest.raises(FewerPlaces):
        launch(Cluster("a", refusal=f"{words}exceeded quota: team, requested: pods=1"))(2)
    assert launch.said[-1] == "waiting: exceeded quota: team, requested: pods=1"


def test_after_a_cut_the_next_group_keeps_off_the_far_node_under_each_of_the_users_terms(launch):
    terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]} for pool in "xy"]
    run = launch(cluster := Cluster("a", "b"), affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})
    launch.unreachable = [[1], [0]]
    for _ in range(2):
        with pytest.raises(WorkerDied, match="its node b is left out"):
            run(2)
    first, second = (job["spec"]["template"]["spec"]["affinity"]["nodeAffinity"][REQUIRED] for job in cluster.jobs)
    off = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["b"]}]}
    assert (first["nodeSelectorTerms"], second["nodeSelectorTerms"]) == (terms, [term | off for term in terms])


def test_the_only_node_is_never_left_out(launch):
    run, launch.unreachable = launch(cluster := Cluster("a", "a")), [[1], [0]]
    for _ in range(2):
        with pytest.raises(WorkerDied, match="Check the network policies"):
            run(2)
    assert "affinity" not in cluster.jobs[1]["spec"]["template"]["spec"]


def test_the_smaller_side_of_a_cut_is_left_even_where_the_step_is_on_it():
    assert worker_to_leave({0: [1, 2], 1: [0], 2: [0]}, dict(enumerate("abc")), "a") == 0


def test_the_sweeper_removes_only_a_pod_of_ours_that_is_long_overdue_and_not_yet_counted():
    def pod(name, phase, deadline, image="registry/trimtab-light:1"):
        metadata = {"name": name, "deletionTimestamp": deadline, "labels": {}}
        return {"metadata": metadata, "spec": {"containers": [{"image": image}]}, "status": {"phase": phase}}

    past, calls = "2026-01-01T00:00:00Z", []
    pods = [pod("sound", "Running", None), pod("saving", "Running", "2999-01-01T00:00:00Z")]
    pods += [pod("ended", "Failed", past), pod("stranded", "Pending", past), pod("theirs", "Running", past, "jupyter")]
    cluster = SimpleNamespace(
        pods={"app.kubernetes.io/part-of=ml": pods}.get,
        core=SimpleNamespace(patch_namespaced_pod="patch", delete_namespaced_pod="delete"),
        call=lambda method, _, name, **__: calls.append((method, name)),
    )
    assert sweeper.sweep(cluster, "ml") == ["stranded"] and calls == [("patch", "stranded"), ("delete", "stranded")]
