"""The benchmark's frame can fail: on other rows, on a missed target, and on a contender that breaks."""

import os
import time
from contextlib import closing

import numpy as np
import pytest

from suite import report, results
from suite.__main__ import run
from suite.digest import digest
from suite.processes import ContenderFailed, Processes
from suite.race import Contender, Race, Target, Turn

ROWS = {"x": np.arange(12).reshape(6, 2), "y": np.arange(6), "z": np.array([b"a", b"b"] * 3, object)}


def steady(seconds, delivered="rows"):
    print("Noise on standard output.")
    yield Turn(100, 1000, delivered, {"tracing_seconds": 9})
    for taken in seconds:
        yield Turn(100, taken, figures={"cores": len(os.sched_getaffinity(0))})


def hanging():
    time.sleep(3600)
    yield


def test_the_digest_ignores_order_and_batches_and_nothing_else():
    def of(*batches, **changed):
        return digest({name: values[rows] for name, values in (ROWS | changed).items()} for rows in batches)

    everything = list(range(6))
    assert of(everything) == of([5, 1], [0, 4, 3, 2]) == of(everything, y=np.arange(6, dtype=np.int32))
    others = [of(everything[1:]), of([0, 0, 2, 3, 4, 5]), of(everything, y=ROWS["y"][[1, 0, 2, 3, 4, 5]])]
    others += [of(everything, x=ROWS["x"][:, ::-1]), of(everything, z=ROWS["z"][::-1])]
    assert len({of(everything), *others}) == 6


def test_a_race_reports_medians_and_fails_when_it_should(monkeypatch):
    monkeypatch.setattr(steady, "__module__", "main.benchmarks.test_bench")  # As a contender's process finds it.

    def contender(name, *seconds, **arguments):
        return Contender(name, steady, {"seconds": seconds, **arguments}, cores=1, process="shared", most_turns=3)

    ours, slow, quick = contender("ours", 1, 2, 4), contender("slow", 20, 20, 20), contender("quick", 5, 6, 8)
    targets = [
        Target("work", "both", "ours", ["slow", "quick"], ratio, must) for ratio, must in ((2, True), (4, False))
    ]
    missed = [Target("work", "it", "ours", ["slow"], 11, least=11)]
    with closing(Processes()) as processes:
        race = run(Race([ours, slow, quick], targets), processes)
        failing = [
            run(Race([ours, slow], missed), processes),
            run(Race([ours, contender("other", 1, 1, 1, delivered="others")], []), processes),
            run(Race([ours, contender("silent", 1, 1, 1, delivered="")], []), processes),
            run(Race([ours], [], digest="others"), processes),
        ]
        with pytest.raises(ContenderFailed, match=r"(?s)broken failed.*TypeError"):
            run(Race([contender("broken", wrong=1)], []), processes)
    assert race["contenders"]["ours"]["rows_per_second"] == {"median": 50, "least": 25, "most": 100}
    assert race["contenders"]["ours"]["figures"] == {"tracing_seconds": 9, "cores": 1}
    assert [(row["peer"], row["holds"]) for row in race["targets"]] == [("quick", True), ("quick", False)]
    assert "3.00 (2.00 to 5.00)" in report.targets_table({"a": race})
    assert not results.failures({"a": race})
    assert [len(results.failures({"a": race})) for race in failing] == [1, 1, 1, 1]


def test_a_peer_that_hangs_is_reported_and_the_race_goes_on(monkeypatch):
    for turns in (steady, hanging):
        monkeypatch.setattr(turns, "__module__", "main.benchmarks.test_bench")
    sound = [Contender(name, steady, {"seconds": [taken]}, process="shared") for name, taken in (("a", 1), ("b", 2))]
    stuck = Contender("stuck", hanging, process="shared", deadline_seconds=0.5)
    targets = [Target("work", "both", "a", ["b", "stuck"], 2), Target("work", "it", "a", ["stuck"], 2)]
    with closing(Processes()) as processes:
        race = run(Race([*sound, stuck], targets, turns=1), processes)
    assert [(row["peer"], row["median"]) for row in race["targets"]] == [("b", 2)] and not results.failures({"a": race})
    assert "LATE: stuck" in report.targets_table({"a": race}) and "missed its deadline" in report.contenders_table(race)
