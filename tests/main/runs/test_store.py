import os
from datetime import UTC, datetime

import pytest

from support.projects import project, table
from trimtab import InputError
from trimtab.runs.results import Manifest
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import current_manifests, outcome
from trimtab.spec.graph import STEPS, step_named
from trimtab.spec.loading import load_pipeline
from trimtab.store.builder_code import find_builder
from trimtab.store.location import Location
from trimtab.store.model_code import code_fingerprint
from trimtab.store.source_files import source_fingerprint


def open_run(folder, overrides=None, run_id="one", as_of=None):
    return RunFolder.open(load_pipeline(project(folder), overrides), Location.of(folder / "store"), run_id, as_of)


def finish(run, step, attempt=None):
    fingerprint = run.fingerprint(step)
    attempt = attempt or run.new_attempt(step)
    run.record_attempt(Manifest(step=step.name, attempt=attempt, fingerprint=fingerprint, seconds=0, exit_status=0))


@pytest.mark.parametrize(
    ("overrides", "still_current"),
    [
        ({}, 9),
        ({"train.epochs": 5}, 9),
        ({"seed": 1}, 0),
        ({"shards": 3}, 1),
        ({"train.epochs": 6}, 3),
        ({"promote.min_gain": 0.5}, 7),
    ],
)
def test_a_changed_setting_makes_its_step_and_all_after_it_stale(tmp_path, overrides, still_current):
    for step in STEPS:
        finish(open_run(tmp_path), step)
    assert list(current_manifests(open_run(tmp_path, overrides))) == [step.name for step in STEPS[:still_current]]


def test_every_setting_belongs_to_a_step(tmp_path):
    keys = set(type(open_run(tmp_path).pipeline).model_fields) - {"version", "name", "schedule", "kubernetes"}
    assert keys == {key for step in STEPS for key in step.settings}


def test_only_the_newest_attempt_counts_and_only_with_a_whole_manifest(tmp_path):
    run, step = open_run(tmp_path), step_named("materialize")
    late, newest = run.new_attempt(step), run.new_attempt(step)
    finish(run, step, late)
    (run.folder(step.name, newest) / "manifest.json").write_bytes(b'{"format": 1, "st')
    assert run.current(step.name) is None
    assert outcome(current_manifests(run))[0] == 1
    finish(run, step, newest)
    assert run.current(step.name).attempt == newest


def test_the_time_and_the_default_shard_count_are_frozen_with_the_run_id(tmp_path):
    time = datetime(2026, 3, 1, tzinfo=UTC)
    open_run(tmp_path, {"train.workers": 2}, as_of=time)
    again = open_run(tmp_path, {"train.workers": 1})
    assert (again.shards, again.record.as_of) == (2, time)
    with pytest.raises(InputError, match="Use a new run id"):
        open_run(tmp_path, as_of=datetime(2026, 3, 2))


def test_any_run_id_gets_a_folder_of_its_own_inside_the_store(tmp_path):
    ids = ["manual__2026-03-01T03:00:00+00:00", "manual__2026-03-01T03-00-00-00-00", "../../up", "..", "a/b"]
    folders = {open_run(tmp_path, run_id=run_id).location.path for run_id in ids}
    assert len(folders) == len(ids)
    assert {os.path.dirname(os.path.realpath(folder)) for folder in folders} == {str(tmp_path / "store/runs/test")}


def test_a_source_changes_with_its_content_and_not_with_its_time(tmp_path):
    pipeline, file = load_pipeline(project(tmp_path, table(10))), tmp_path / "data.csv"
    before, times = source_fingerprint(pipeline), (file.stat().st_atime_ns, file.stat().st_mtime_ns)
    os.utime(file, (1, 1))
    assert source_fingerprint(pipeline) == before
    file.write_text(file.read_text().replace("red", "tan"))
    os.utime(file, ns=times)
    assert source_fingerprint(pipeline) != before


@pytest.mark.parametrize("build", ["models.py:build", "parts.nets:build"])
def test_builder_code_includes_what_it_imports_and_nothing_else(tmp_path, build):
    files = {
        "models.py": "import keras\nfrom parts.nets import build",
        "parts/__init__.py": "",
        "parts/nets.py": "import os, scipy.special\ndef build():\n    from . import sizes",
        "parts/sizes.py": "UNITS = 1",
        "credentials.py": "KEY = 1",
    }
    (tmp_path / "parts").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    pipeline = load_pipeline(project(tmp_path, models=[{"name": "m", "build": build}]))
    code, before = find_builder(pipeline, build), code_fingerprint(pipeline)
    assert set(code.files) - {"models.py"} == {"parts/__init__.py", "parts/nets.py", "parts/sizes.py"}
    assert code.imports - {"keras"} == {"scipy"}
    (tmp_path / "credentials.py").write_text("KEY = 2")
    assert code_fingerprint(pipeline) == before
    (tmp_path / "parts/sizes.py").write_text("UNITS = 2")
    assert code_fingerprint(pipeline) != before
