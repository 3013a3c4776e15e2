"""Runs a benchmark's steps through the real command."""

import json
import subprocess
import sys
from pathlib import Path


def step_command(name: str, folder: Path, *options: str, run_id: str = "bench") -> list[str]:
    """`folder` holds pipeline.yaml, and is the store."""
    arguments = ["step", name, folder / "pipeline.yaml", "--store", folder, "--run-id", run_id, *options]
    return [sys.executable, "-m", "trimtab", *map(str, arguments)]


def last_attempt(name: str, folder: Path, run_id: str = "bench") -> tuple[Path, dict]:
    """Its folder and its manifest."""
    manifest = max(folder.glob(f"runs/*/{run_id}/{name}/*/manifest.json"))
    return manifest.parent, json.loads(manifest.read_text())


def step(name: str, folder: Path, *options: str, run_id: str = "bench") -> tuple[Path, dict]:
    done = subprocess.run(step_command(name, folder, *options, run_id=run_id), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return last_attempt(name, folder, run_id)


def prepare(folder: Path) -> Path:
    """The steps before training. Returns materialize's attempt."""
    attempt, _ = step("materialize", folder)
    step("shard", folder)
    step("scan-data", folder)
    return attempt
