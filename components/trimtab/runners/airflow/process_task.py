"""A step as a process on the machine that runs the task."""

import re
import subprocess
import tempfile
from collections import deque
from itertools import pairwise
from pathlib import Path
from typing import Any

from airflow.dag_processing.bundles.base import get_bundle_storage_root_path
from airflow.sdk import Context

from trimtab.errors import EXIT_BAD_INPUT
from trimtab.runners.airflow.task import CheckTask, Report, StepTask

_GRACE_SECONDS = 30
_GIT_SYNC = re.compile(r"/\.worktrees/[0-9a-f]{40,64}/")


class TrimtabProcessOperator(StepTask):
    """Not built on `SubprocessHook`, which logs the command, and so any secret among the overrides."""

    def __init__(self, *, python: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.python = python
        self._process: subprocess.Popen[str] | None = None

    def run_step(self, arguments: list[str], context: Context) -> Report:
        for option, store in pairwise(arguments):
            if option == "--store" and _is_replaced(store):
                message = (
                    f"The store {store} lies in a checkout that Airflow replaces, which would delete its runs and "
                    "models. Set store= or TRIMTAB_STORE to a place outside the DAGs' folder."
                )
                return Report(exit_status=EXIT_BAD_INPUT, retry=False, message=message)
        with tempfile.TemporaryDirectory(prefix="trimtab-task-") as folder:
            file = Path(folder, "report.json")
            try:
                process = self._process = subprocess.Popen(
                    [self.python, "-P", "-m", "trimtab", *arguments, "--report", str(file)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    encoding="utf-8",
                    errors="replace",
                )
            except (FileNotFoundError, PermissionError) as error:
                message = f"Cannot start {self.python}: {error.strerror}. Set python= to a Python that has Trimtab."
                return Report(exit_status=EXIT_BAD_INPUT, retry=False, message=message)
            tail: deque[str] = deque(maxlen=5)
            try:
                for line in process.stdout or ():
                    tail.append(line.rstrip())
                    self.log.info("%s", tail[-1])
                status = process.wait()
            finally:
                self._stop(process)
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            account = "\n".join([f"{self.step.name}: its process {how} and left no report.", *tail])
            return Report.of(file.read_text() if file.exists() else "", status, account)

    def on_kill(self) -> None:
        if self._process:
            self._process.terminate()

    @staticmethod
    def _stop(process: subprocess.Popen[str]) -> None:
        """After a timeout the step still runs. SIGTERM lets it stop its workers and record why."""
        process.terminate()
        try:
            process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
        if process.stdout:
            process.stdout.close()


class TrimtabCheckOperator(CheckTask, TrimtabProcessOperator):
    pass


def _is_replaced(store: str) -> bool:
    """True inside one of Airflow's DAG bundles from git or a bucket, or a checkout of git-sync's."""
    path = Path(store).resolve()
    bundles: Path = get_bundle_storage_root_path()  # type: ignore[no-untyped-call]
    in_bundle = path.is_relative_to(bundles.resolve())
    return "://" not in store and (in_bundle or bool(_GIT_SYNC.search(str(path))))
