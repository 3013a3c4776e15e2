"""Parity where a whole fit takes too long. A second is a step here, and a whole fit has 6,000."""

import shutil
from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

import keras
import numpy as np
import pytest

from in_process import context_for
from step_clock import seconds_are_steps
from support.parity_runs import judged, prepared, trained
from support.projects import whole, write_files
from trimtab import open_dataset
from trimtab.parity import beside, early_fits, of_run
from trimtab.parity.beside import BESIDE_FOLDER, REQUEST_FILE
from trimtab.parity.budget import Budget
from trimtab.parity.fits import Fits
from trimtab.runs.run_folder import RunFolder
from trimtab.serving.keras_internals import hasten_schedule
from trimtab.training.job import Job

SETTINGS = {"rows": 16_000, "train": {"epochs": 3, "batch_size": 8, "xla": True}}
WHOLE = 6000


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return trained(prepared(tmp_path_factory.mktemp("budget"), **SETTINGS))


@pytest.fixture(autouse=True)
def clock():
    with seconds_are_steps() as clock:
        yield clock


def again(run, folder, run_id="two", days=1):
    """A copy of the run under another id, in the store at `folder`."""
    record = run.record.model_copy(update={"run_id": run_id, "started": run.record.started + timedelta(days)})
    copy = RunFolder(run.pipeline, type(run.store).of(folder), record)
    shutil.copytree(run.location.path, copy.location.path, ignore=shutil.ignore_patterns("parity"))
    return copy


def spoil(monkeypatch, factor):
    """Makes the model less sure than it should be."""

    def judge_run(context, network, *rest):
        predict = network.predict
        network.predict = lambda *rows: (said := predict(*rows) ** factor) / said.sum(axis=1, keepdims=True)
        return of_run.judge_run(context, network, *rest)

    monkeypatch.setattr("trimtab.steps.parity.judge_run", judge_run)


def test_the_budget_is_a_minute_or_three_tenths_of_all_devices_time(first):
    job = Job.load(context_for(first).folder("train"))
    models = [{"history": [{"seconds_in": {"graph": 40, "input": 10}}] * 2}] * 2
    assert [Budget.of(job.model_copy(update={"workers": n}), models[:n]).seconds for n in (1, 8)] == [60, 480]


@pytest.fixture(scope="module")
def proved(first, tmp_path_factory):
    run = again(first, tmp_path_factory.mktemp("store"), "proved", 0)
    with seconds_are_steps():
        return run, judged(run, seconds=0.3 * WHOLE)


def test_a_sound_model_passes_within_the_budget_and_the_verdict_says_how(proved):
    _, verdict = proved
    assert verdict.passed and verdict.details["seconds"] <= 0.3 * WHOLE, verdict.message
    shorter, longer = verdict.details["fits"]
    assert 2 * shorter <= longer < 0.3 and "A whole fit did not fit the budget of 1,800 s" in verdict.message


@pytest.mark.parametrize(("factor", "passed"), [(0.3, False), (0.55, None)])
def test_a_model_that_a_whole_fit_rejects_does_not_pass_on_less(first, tmp_path, monkeypatch, factor, passed):
    spoil(monkeypatch, factor)
    verdict = judged(again(first, tmp_path), seconds=0.3 * WHOLE)
    assert verdict.passed in (False, passed) and "parity.seconds" in verdict.message, verdict.message
    assert verdict.details["seconds"] <= 0.6 * WHOLE and max(verdict.details["fits"]) < 1


def test_shortened_fits_pass_no_run_with_a_setting_that_is_known_to_fall_behind(first, tmp_path):
    file = context_for(run := again(first, tmp_path)).folder("train") / "job.json"
    (job := file.read_json())["settings"]["shuffle"] = False
    file.write_json(job)
    verdict = judged(run, seconds=0.3 * WHOLE)
    assert verdict.passed is None and "only that can pass a run where train.shuffle is off" in verdict.message


def test_a_diagnosis_ends_with_twice_the_budget_and_names_the_likeliest_setting(tmp_path, clock, monkeypatch):
    monkeypatch.setattr("trimtab.training.worker_context._PROGRESS_SECONDS", 0)
    off = {"shuffle": False}
    run = trained(prepared(tmp_path, by_label=True, materialize=off, train={"epochs": 2, **off}))
    clock.now = 0
    verdict = judged(run, seconds=0.8 * 126)
    assert (verdict.passed, verdict.details["setting"]) == (False, "materialize.shuffle"), verdict.message
    assert "no time for the experiments" in verdict.message and verdict.details["seconds"] <= 1.6 * 126 + 63  # A block.


def test_a_later_run_builds_on_the_proof_and_makes_no_fit(first, proved):
    verdict = judged(again(first, proved[0].store.path))
    assert (verdict.passed, verdict.details["proof"], verdict.details["fits"]) == (True, "proved", [])
    assert "No fit was made: this builds on the proof of run proved" in verdict.message


class Fitting(Exception):
    pass


@pytest.mark.parametrize("change", ["age", "drift", "model", "recipe", "switch"])
def test_an_earlier_proof_does_not_hold_after_a_change(first, proved, monkeypatch, change):
    run = again(first, proved[0].store.path, change, 31 if change == "age" else 1)
    if change == "drift":
        rows = whole(open_dataset((raw := context_for(run).folder("materialize") / "raw/validation").uri))
        shutil.rmtree(raw.path)
        write_files(raw, rows | {"age": rows["age"] + 12}, [1000], 300)
    spoil(monkeypatch, 0.55 if change == "model" else 1)
    settings = {"recipe": {"min_share": 0.9}, "switch": {"reuse_days": 0}}.get(change, {})
    monkeypatch.setattr(Fits, "add_whole", mock.Mock(side_effect=Fitting))
    with pytest.raises(Fitting):
        judged(run, **settings)


def test_shortened_fits_made_beside_training_leave_the_step_none_to_make(first, tmp_path, monkeypatch):
    folder = context_for(run := again(first, tmp_path)).folder("train") / BESIDE_FOLDER
    (folder / REQUEST_FILE).write_json({"seconds": WHOLE / 2, "gpu": 1})
    monkeypatch.setattr(early_fits, "_give_way", lambda: None)
    early_fits.run(context_for(run, folder))
    verdict = judged(run)
    assert (verdict.passed, verdict.details["seconds"], len(verdict.details["fits"])) == (True, 0, 2)
    assert not [name for name in folder.children() if name.endswith(".npz")]


def test_a_long_training_with_a_spare_core_has_a_whole_fit_made_beside_it(first, tmp_path, monkeypatch):
    times = iter([0, 0, 20])
    monkeypatch.setattr(beside, "time", SimpleNamespace(monotonic=lambda: next(times)))
    monkeypatch.setattr(beside, "cores", lambda: 2)
    folder = context_for(run := again(first, tmp_path)).folder("train")
    helper = beside.Beside(context_for(run, folder), Job.load(folder))
    helper.follow(1, 1000)
    helper.follow(2, 1000)
    helper._thread.join()
    verdict = judged(run)
    assert (verdict.passed, verdict.details["seconds"], verdict.details["fits"]) == (True, 0, [1])


def test_a_schedule_runs_its_course_in_a_shortened_fit():
    optimizer = keras.optimizers.SGD(keras.optimizers.schedules.PolynomialDecay(1.0, 100, 0.0))
    hasten_schedule(optimizer, 10)
    optimizer.build([weight := keras.Variable(0.0)])
    for _ in range(20):
        optimizer.apply([keras.ops.ones(())], [weight])
    assert -weight.numpy() == pytest.approx(np.arange(1, 11).sum() / 10)
