"""Finds the mistakes that show without starting Spark or training."""

import ast
import importlib.util
import inspect
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from trimtab import __version__
from trimtab.dataset.readers import GET_PETASTORM, worker_python
from trimtab.errors import InputError, StepFailed, suggest
from trimtab.serving.builtin import BUILT_IN
from trimtab.spec.models import Model
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import credential_keys
from trimtab.steps.builder_signature import check_call, signature_in
from trimtab.store import builder_code
from trimtab.store.source_files import detect_format, find_files
from trimtab.workers.process import python_command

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


def check_sources(pipeline: Pipeline) -> None:
    for name in pipeline.source.tables():
        detect_format(pipeline, name, find_files(pipeline, name))


def check_params(pipeline: Pipeline) -> None:
    for model in pipeline.models:
        drawn = {name: draw.choices for name, draw in model.random.items()}
        if keys := credential_keys([model.params, model.grid, drawn]):
            raise InputError(
                f"Model '{model.name}': '{keys[0]}' holds a secret, and a builder's arguments are published with the "
                "model. Have the builder read it from an environment variable or, if it is no secret, rename it."
            )


def check_builders(pipeline: Pipeline) -> None:
    check_params(pipeline)
    for model in pipeline.models:
        try:
            _check_builder(pipeline, model)
        except InputError as error:
            raise InputError(f"Model '{model.name}': {error}") from None


def check_installed(needs: str) -> None:
    if needs in _EXTRAS and not importlib.util.find_spec(_EXTRAS[needs][0]):
        module, extra = _EXTRAS[needs]
        raise InputError(f"{module} is not installed. Install Trimtab with its `{extra}` extra, or with `all`.")
    if needs == "spark":
        check_java()


def check_reader(pipeline: Pipeline) -> None:
    """For workers on this machine."""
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
    command = python_command("trimtab.training.devices", python=worker_python(pipeline.train.reader))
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


def find_function(file: Path, name: str, setting: str) -> None:
    """Without running the file. The name may also be made in another way, such as by an import or a class."""
    tree = builder_code.parse(file)
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    if not re.search(rf"\b{name}\b\s*[=:(]|import\b.*(\*|\b{name}\b)", ast.unparse(tree)):
        hint = suggest(name, functions) if functions else "Define it there."
        raise InputError(f"{setting}: {file} has no function '{name}'. {hint}")


def _check_builder(pipeline: Pipeline, model: Model) -> None:
    if model.build in BUILT_IN:
        check_call(model, inspect.signature(BUILT_IN[model.build]))
        return
    entry, function = builder_code.find_builder(pipeline, model.build).entry, model.build.rpartition(":")[2]
    if not entry:
        raise InputError(
            f"build: there is no module '{model.build.partition(':')[0]}' beside the pipeline file or installed. "
            "Install it, or name a file, as in models.py:function."
        )
    find_function(entry, function, "build")
    if signature := signature_in(entry, function, [entry.parent, pipeline.folder]):
        check_call(model, signature)
