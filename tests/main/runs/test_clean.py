import os
import shutil
import time
from pathlib import Path

from support.projects import project, trimtab
from trimtab.runners.execution import write_summary
from trimtab.runs.cleaning import old_runs, remove
from trimtab.runs.results import Manifest
from trimtab.runs.run_folder import RunFolder
from trimtab.spec.graph import STEPS
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location


def stored_run(folder, run_id, days_old, name="test", has_ended=True):
    run = RunFolder.open(load_pipeline(project(folder, name=name)), Location.of(folder / "store"), run_id)
    attempt = run.new_attempt(STEPS[0])
    (run.folder("materialize", attempt) / "dataset/train/part").write_bytes(b"rows")
    if has_ended:
        fingerprint = run.fingerprint(STEPS[0])
        run.record_attempt(
            Manifest(step="materialize", attempt=attempt, fingerprint=fingerprint, seconds=0, exit_status=2)
        )
        write_summary(run)
    then = time.time() - days_old * 86400
    for path in Path(run.location.path).rglob("*"):
        os.utime(path, (then, then))
    return Path(run.folder("materialize", attempt).path)


def left(folder):
    return sorted(path.name for path in folder.glob("store/runs/*/*"))


def test_the_copies_that_fit_kept_go_with_their_run(tmp_path):
    run = stored_run(tmp_path, "fit", 0).parents[1]
    for name in (f"given/frame-{'0' * 16}/rows.parquet", "given/notes.txt"):
        (Location.of(run) / name).write_bytes(b"rows")
    (run / "summary.json").touch()
    [old] = old_runs(Location.of(tmp_path / "store"), None, None)
    remove(old)
    assert [path.name for path in run.rglob("*") if path.is_file()] == ["notes.txt"]


def test_clean_shows_first_and_removes_by_age_or_count(tmp_path):
    for run_id, days_old in (("oldest", 90), ("older", 40), ("new", 2)):
        stored_run(tmp_path, run_id, days_old)
    stored_run(tmp_path, "alone", 20, name="other")
    clean = "clean", "--store", tmp_path / "store"
    assert trimtab(*clean).returncode == trimtab(*clean, "--older-than", "soon").returncode == 2

    shown = trimtab(*clean, "--older-than", "30d").stdout
    assert "oldest" in shown and "older" in shown and "new" not in shown and "Nothing was removed" in shown
    assert left(tmp_path) == ["alone", "new", "older", "oldest"]
    trimtab(*clean, "--older-than", "30d", "--keep", "2", "--yes")
    assert left(tmp_path) == ["alone", "new", "older"]
    trimtab(*clean, "--keep", "1", "--yes")
    assert left(tmp_path) == ["alone", "new"]


def test_clean_touches_nothing_that_it_did_not_write_and_no_run_that_may_be_alive(tmp_path):
    ended, killed = stored_run(tmp_path, "ended", 9), stored_run(tmp_path, "killed", 9, has_ended=False)
    alive = stored_run(tmp_path, "alive", 0, has_ended=False)
    shutil.copytree(ended.parent.parent, tmp_path / "store/runs/test/backup")
    (tmp_path / "precious").mkdir()
    (killed / "link").symlink_to(tmp_path / "precious")
    theirs = [
        ended / "dataset/notes",
        ended.parent.parent / "notes",
        tmp_path / "precious/file",
        tmp_path / "store/runs/notes",
    ]
    for file in theirs:
        file.write_text("mine")

    assert trimtab("clean", "--store", tmp_path / "store", "--keep", "0", "--yes").returncode == 0
    assert all(
        file.exists() for file in [*theirs, alive / "dataset/train/part", tmp_path / "store/runs/test/backup/run.json"]
    )
    assert not (ended / "dataset/train").exists() and not (killed / "dataset").exists()
