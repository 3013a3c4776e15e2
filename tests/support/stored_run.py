"""The run that release 0.1.0 stored. Its logs and MLflow database were left out, and its store's path is `/store`."""

import json
import shutil

from support.projects import ROOT
from trimtab.runs.run_folder import RunFolder
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location

STORED = ROOT / "tests" / "stored" / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def copied_run(folder, overrides=None):
    shutil.copytree(STORED, folder, dirs_exist_ok=True)
    pipeline = load_pipeline(folder / "project" / "pipeline.yaml", overrides)
    return RunFolder.open(pipeline, Location.of(folder / "store"), "first")
