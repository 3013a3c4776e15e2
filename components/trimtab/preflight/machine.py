"""Whether this machine has what a step needs: packages, Java, the Petastorm library and GPUs."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from trimtab import __version__
from trimtab.dataset.readers import GET_PETASTORM, worker_python
from trimtab.errors import InputError, StepFailed
from trimtab.process.launching import python_command
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.source import Spark

_EXTRAS = {"spark": ("pyspark", "spark"), "tensorflow": ("tensorflow", "train")}
_PETASTORM_PROBE = f"""
import importlib.util, sys
import petastorm, trimtab
if trimtab.__version__ != {__version__!r}:
    sys.exit(f"it has Trimtab {{trimtab.__version__}}, not {__version__}")
if not importlib.util.find_spec("tensorflow"):
    sys.exit("it has no TensorFlow")
"""
_LEAST_JAVA, _JAVA_SECONDS = 17, 120
GET_JAVA = (
    "Install one (`apt-get install openjdk-17-jre-headless`, or `brew install openjdk@17`), "
    "and put it on the PATH or set JAVA_HOME."
)


def check_installed(needs: str, spark: Spark | None = None) -> None:
    if needs in _EXTRAS and not importlib.util.find_spec(_EXTRAS[needs][0]):
        module, extra = _EXTRAS[needs]
        raise InputError(f"{module} is not installed. Install Trimtab with its `{extra}` extra, or with `all`.")
    if needs == "spark" and not (spark and spark.is_connect):
        check_java()


def check_reader(pipeline: Pipeline) -> None:
    """Raises unless workers on this machine can use the library that `train.reader` names."""
    if pipeline.train.reader != "petastorm":
        return
    python = worker_python(pipeline.train.reader)
    try:
        probe = subprocess.run([python, "-P", "-c", _PETASTORM_PROBE], capture_output=True, text=True)
        problem = (probe.stderr.strip().splitlines() or ["it failed"])[-1] if probe.returncode else ""
    except OSError as error:
        problem = str(error.strerror)
    if problem:
        raise InputError(f"train.reader is petastorm, but {python} cannot use it: {problem}. {GET_PETASTORM}")


def check_gpus(pipeline: Pipeline) -> None:
    """Asks TensorFlow in a process of its own, which lets go of the GPUs again."""
    if pipeline.train.device != "gpu":
        return
    environment = {**os.environ, "TRIMTAB_LOCAL_INDEX": str(pipeline.train.workers - 1)}
    command = python_command("trimtab.training.devices.choice", python=worker_python(pipeline.train.reader))
    probe = subprocess.run(command, env=environment, capture_output=True, text=True)
    if probe.returncode:
        raise StepFailed(f"TensorFlow failed while it looked for GPUs: {probe.stderr.strip()[-500:]}")
    if problem := json.loads(probe.stdout.splitlines()[-1]):
        raise InputError(problem)


def check_java() -> str:
    """Returns which Java Spark would use."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(str(Path(home, "bin", "java")) if home else "java")
    if not java:
        raise InputError(
            f"Spark needs Java {_LEAST_JAVA} or newer, and {'JAVA_HOME' if home else 'PATH'} has none. {GET_JAVA}"
        )
    try:
        said = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=_JAVA_SECONDS).stderr
    except (OSError, subprocess.TimeoutExpired):
        said = ""
    version = re.search(r'version "(?:1\.)?(\d+)', said)
    if not version or int(version[1]) < _LEAST_JAVA:
        found = f"is Java {version[1]}" if version else "does not run"
        raise InputError(f"Spark needs Java {_LEAST_JAVA} or newer, and {java} {found}. {GET_JAVA}")
    return f"Java {version[1]}, at {java}"
