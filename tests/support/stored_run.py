"""Finished runs of one small project, to be copied: those that earlier releases stored, and today's.

A stored one has no logs and no MLflow database, and its store's path is `/store`.
"""

import shutil

from support.projects import ROOT
from trimtab.runs.run_folder import RunFolder
from trimtab.spec.graph import step_named
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location

FIRST_RELEASE, RELEASE_0_3 = ROOT / "tests/stored/format-1", ROOT / "tests/stored/release-0.3.0"


def copied_run(source, folder, overrides=None):
    """`source` holds `project` and `store`. Today's is the fixture `todays_run`."""
    shutil.copytree(source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("mlflow.db*", "mlartifacts"))
    pipeline = load_pipeline(folder / "project" / "pipeline.yaml", overrides)
    run = RunFolder.open(pipeline, Location.of(folder / "store"), "first")
    for file in map(Location.of, folder.glob("store/runs/*/*/compare/*/manifest.json")):
        # Its result, that no model was at the alias, holds for whichever MLflow the overrides name.
        manifest = file.read_json()
        manifest["fingerprint"]["settings"] = run.fingerprint(step_named("compare")).settings
        file.write_json(manifest)
    return run
