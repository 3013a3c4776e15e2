"""One step as a container runs it: with a packed project, retries, and a short report for the orchestrator."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from trimtab.errors import EXIT_FAILED, StepFailed, describe
from trimtab.process.progress import printable
from trimtab.runners.local import run_step
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import SUMMARY_FILE
from trimtab.spec.graph import Step
from trimtab.spec.loading import load_pipeline
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import Scrubber
from trimtab.store.packing import unpack_project
from trimtab.tracking.server import LOCAL_UI, run_link

_MOST_REPORT_BYTES = 4000  # Kubernetes keeps 4,096 of a termination message.
_RETRY_SECONDS = 5

Result = TypeVar("Result")


@contextmanager
def project_pipeline(
    file: Path, packed: str | None, data: str | None, overrides: Mapping[str, Any], retries: int = 0
) -> Iterator[Pipeline]:
    """With `packed`, `file` is a name inside it. `data` is where relative source paths start."""
    with tempfile.TemporaryDirectory(prefix="trimtab-project-") as folder:
        if packed:
            tried(lambda: unpack_project(packed, Path(folder)), retries)  # A large one comes from the store.
        pipeline = load_pipeline(Path(folder, file) if packed else file, overrides)
        yield pipeline.located(pipeline.folder, data)


def tried(work: Callable[[], Result], retries: int) -> Result:
    """Only an unexpected failure is tried again."""
    for attempt in range(retries):
        try:
            return work()
        except (StepFailed, OSError) as error:
            print(printable(Scrubber()(f"{describe(error)}\nTrying again.")), file=sys.stderr)
            time.sleep(_RETRY_SECONDS * (attempt + 1))
    return work()


def run_with_retries(run: RunFolder, step: Step, retries: int) -> tuple[int, str]:
    """Only an unexpected failure of this very step is tried again."""
    for attempt in range(retries + 1):
        time.sleep(_RETRY_SECONDS * attempt)
        status, message = run_step(run, step)
        if status != EXIT_FAILED or not can_be_retried(run, step):
            break
    return status, message


def can_be_retried(run: RunFolder, step: Step) -> bool:
    """Publish exits with the run's status, which is no reason to publish again."""
    manifest = run.current(step.name)
    return manifest is None or manifest.exit_status == EXIT_FAILED


def write_report(file: Path, status: int, message: str, run: RunFolder | None, step: Step | None) -> None:
    """`retry` says whether running the step again could help. Publish adds the summary's `mlflow` and a link."""
    retry = status == EXIT_FAILED and (run is None or step is None or can_be_retried(run, step))
    report: dict[str, Any] = {"exit_status": status, "retry": retry, "message": message}
    if run and step and step.always and (summary := (run.location / SUMMARY_FILE).read_json()):
        report["mlflow"] = summary["mlflow"]
        if link := run_link(summary["mlflow"], LOCAL_UI):
            report["url"] = link
    while len(text := json.dumps(report)) > _MOST_REPORT_BYTES and report["message"]:
        report["message"] = report["message"][: len(report["message"]) * 3 // 4]
    file.write_text(text)
