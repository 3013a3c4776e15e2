import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.projects import project, table, trimtab
from trimtab import InputError
from trimtab.runs import leases
from trimtab.runs.leases import WHOLE_RUN, Lease
from trimtab.runs.run_folder import RunFolder
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location

HOLD = """
import sys
from trimtab.spec.loading import load_pipeline
from trimtab.runs.leases import Lease
from trimtab.store.location import Location
from trimtab.runs.run_folder import RunFolder
with Lease(RunFolder.open(load_pipeline(sys.argv[1]), Location.of(sys.argv[2]), "one"), "train").held(print):
    print("held", flush=True)
    input()
"""


@pytest.fixture
def run(tmp_path):
    return RunFolder.open(load_pipeline(project(tmp_path, table(20))), Location.of(tmp_path / "store"), "one")


@pytest.fixture
def elsewhere(run, monkeypatch):
    """A lease of a process that this one cannot see."""
    monkeypatch.setattr(leases, "_BEAT_SECONDS", 0.05)
    lease = Lease(run, "train")
    lease._owner |= {"host": "other-node", "processes": "other"}
    return lease


def test_a_second_start_of_a_live_run_gets_exit_2_and_a_dead_one_is_replaced_without_waiting(run, tmp_path):
    file, store = tmp_path / "pipeline.yaml", tmp_path / "store"
    command = [sys.executable, "-c", HOLD, file, store]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        try:
            assert first.stdout.readline() == b"held\n"
            for start in (["run"], ["step", "train"]):
                second = trimtab(*start, file, "--store", store, "--run-id", "one")
                assert second.returncode == 2 and f"already running, as process {first.pid}" in second.stderr
            assert run.location.children() == ["leases", "run.json"]
            with Lease(run, "parity").held(pytest.fail):  # Another step of the same run.
                pass
        finally:
            first.kill()
    with Lease(run, WHOLE_RUN).held(pytest.fail):
        assert len((run.location / "leases").children()) == 1
    assert not (run.location / "leases").children()


def test_a_start_on_another_host_counts_while_it_beats(run, elsewhere, monkeypatch):
    with elsewhere.held(print), pytest.raises(InputError, match="on other-node"), Lease(run, "train").held(print):
        pass
    elsewhere._state = "holding"
    elsewhere._beat()  # Its last sign of life.
    monkeypatch.setattr(leases, "SILENCE_SECONDS", 3)
    said = []
    with Lease(run, "train").held(said.append):
        assert said == ["Waiting to see whether its earlier start on other-node is alive"]


@pytest.mark.parametrize("is_in_a_pod", [False, True])
def test_a_start_that_is_leaving_is_waited_for_and_by_a_pod_any_start(run, elsewhere, monkeypatch, is_in_a_pod):
    order, waits = [], threading.Event()
    if is_in_a_pod:
        monkeypatch.setenv("TRIMTAB_POD_NAME", "replacement")

    def successor():
        with Lease(run, "train").held(lambda _: waits.set()):
            order.append("successor")

    with ThreadPoolExecutor() as pool:
        with elsewhere.held(print):
            if not is_in_a_pod:
                elsewhere.leave()
            started = pool.submit(successor)
            assert waits.wait(60)
            time.sleep(0.5)
            order.append("left")
        started.result()
    assert order == ["left", "successor"]


def test_of_starts_at_the_same_moment_exactly_one_runs(run):
    together, all_know = threading.Barrier(4), threading.Barrier(4)

    def start(_):
        together.wait()
        try:
            with Lease(run, WHOLE_RUN).held(print):
                all_know.wait(60)
                return True
        except InputError:
            all_know.wait(60)
            return False

    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            assert sum(pool.map(start, range(4))) == 1
