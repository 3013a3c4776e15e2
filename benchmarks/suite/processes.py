"""Starts the contenders' processes, each in its environment and on its cores, and asks them for turns."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache

from suite.race import ROOT, Contender, Turn

CORES = sorted(os.sched_getaffinity(0))[:2]
_PATH = os.pathsep.join(str(ROOT / name) for name in ("benchmarks", "components", "tests"))
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2", "MLFLOW_DISABLE_TELEMETRY": "true", "AWS_EC2_METADATA_DISABLED": "true"}


class ContenderFailed(Exception):
    """Holds the end of its output."""


class MissedDeadline(Exception):
    """Holds the contender's name."""


@cache
def python_of(environment: str) -> str:
    """Builds a peer's environment if it is absent or out of date."""
    if environment == "main":
        return sys.executable
    subprocess.run(["make", "--silent", f".venvs/{environment}/.installed"], cwd=ROOT, check=True)
    return str(ROOT / ".venvs" / environment / "bin/python")


class Process:
    def __init__(self, contender: Contender) -> None:
        python = python_of(contender.environment)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        paths = {"PYTHONPATH": _PATH, "PYSPARK_PYTHON": python}
        cores = ",".join(map(str, CORES[: contender.cores]))
        self._process = subprocess.Popen(
            ["taskset", "--cpu-list", cores, python, "-m", "suite.contender"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | _QUIET | paths | dict(contender.variables),
            process_group=0,
        )

    def ask(self, contender: Contender, ends: bool = False) -> dict | None:
        turns = {"module": contender.turns.__module__, "function": contender.turns.__name__}
        request = {"name": contender.name, "arguments": dict(contender.arguments), "ends": ends, **turns}
        self._signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        if not select.select([self._process.stdout], [], [], contender.deadline_seconds)[0]:
            self._signal(signal.SIGKILL)
            raise MissedDeadline(contender.name)
        if not (answer := self._process.stdout.readline()):
            self._log.seek(0)
            raise ContenderFailed(f"{contender.name} failed:\n{self._log.read().decode(errors='replace')[-4000:]}")
        if contender.is_frozen_between_turns:
            self._signal(signal.SIGSTOP)
        return json.loads(answer)

    def stop(self) -> None:
        self._signal(signal.SIGCONT)
        with suppress(BrokenPipeError, subprocess.TimeoutExpired):
            self._process.stdin.close()
            self._process.wait(10)
        self._signal(signal.SIGKILL)
        self._process.wait()
        self._log.close()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


class Processes:
    def __init__(self) -> None:
        self._running: dict[tuple, Process] = {}

    def turn(self, contender: Contender) -> Turn:
        if (key := _key(contender)) not in self._running:
            self._running[key] = Process(contender)
        return Turn(**self._running[key].ask(contender))

    def end(self, contender: Contender) -> None:
        """Lets it clean up. A shared process stays for the next race."""
        self._running[_key(contender)].ask(contender, ends=True)
        if not contender.process:
            self._running.pop(_key(contender)).stop()

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].stop()


def _key(contender: Contender) -> tuple:
    owner = (contender.process, "") if contender.process else ("", contender.name)
    return *owner, contender.environment, contender.cores, *sorted(contender.variables.items())
