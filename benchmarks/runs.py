"""Runs a benchmark's steps through the real command."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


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


def peaks(process: subprocess.Popen[bytes]) -> tuple[int, int]:
    """Resident bytes of the largest process, and of all together, sampled five times a second. Linux only.

    The total counts a page that processes share, such as one of TensorFlow's code, once.
    """
    root, largest, together = psutil.Process(process.pid), 0, 0
    while process.poll() is None:
        with suppress(psutil.Error):
            sizes = [member.memory_full_info() for member in (root, *root.children(recursive=True))]
            largest, together = max(largest, *(s.rss for s in sizes)), max(together, sum(s.pss for s in sizes))
        time.sleep(0.2)
    return largest, together
