"""Runs the manual's examples in this process, as a reader would in one folder.

Commands go through the real command line. To save time, they share one Spark session and one fork server, and one
that has passed is not repeated for another page.
"""

import importlib
import os
import re
import shlex
import subprocess
from contextlib import ExitStack, nullcontext
from functools import cache
from unittest import mock

from trimtab.cli.main import app
from trimtab.ingest.spark.session import spark_session
from trimtab.process import isolation
from trimtab.process.forking import BASE, MLFLOW, TENSORFLOW
from trimtab.process.launching import fork_server
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location

COMMAND = re.compile(r"^(?:\.venv/bin/)?trimtab (.*)\n", re.MULTILINE)
_ON_SPARK = [f"trimtab.{name}" for name in ("steps.materialize", "preflight.source", "prediction.job", "doctor.spark")]
_LIBRARIES = (*BASE, *MLFLOW, *TENSORFLOW, "trimtab.training.loop")
_shared = ExitStack()


def start(folder):
    """Call it in a process of its own: Java keeps the working folder that it started in."""
    os.chdir(folder)
    forks = _shared.enter_context(fork_server(_LIBRARIES, Location.of(os.devnull)))
    pipeline = Pipeline(name="manual", source=__file__, label="y", task="regression")
    spark, in_a_child = _shared.enter_context(spark_session(pipeline)), isolation.call

    def call(module, argument, log, scrub, listener, given=None, libraries=_LIBRARIES, python=None):
        if module not in _ON_SPARK:
            return in_a_child(module, argument, log, scrub, listener, forks, libraries if given else _LIBRARIES, python)
        step = importlib.import_module(module)
        with mock.patch.object(step, "spark_session", lambda *_: nullcontext(spark)):
            return step.run(argument)

    _shared.enter_context(mock.patch.multiple(isolation, call=call, _send=print))
    _shared.enter_context(mock.patch("trimtab.runners.local._forks", lambda *_: nullcontext(forks)))


def stop():
    _shared.close()


def follow(examples):
    """`examples` are one page's pairs of a language and a block. Its Python blocks share their names."""
    import mlflow

    mlflow.set_tracking_uri(None)
    names = {"__name__": "__main__"}
    for language, code in examples:
        if language == "python":
            exec(code, names)
            continue
        for index, part in enumerate(COMMAND.split(code.replace("\\\n", " "))):
            if index % 2:
                _command(*shlex.split(part, comments=True))
            elif part:
                subprocess.run(["sh", "-ec", part], check=True)


@cache
def _command(*words):
    try:
        app(list(words), prog_name="trimtab")
    except SystemExit as ending:
        if ending.code:
            raise AssertionError(f"`trimtab {shlex.join(words)}` ended with status {ending.code}") from None
