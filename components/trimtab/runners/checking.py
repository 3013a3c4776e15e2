"""`trimtab check`: all that can be found out without writing a dataset or training."""

import tempfile
import threading
from functools import partial

from trimtab.errors import InputError
from trimtab.runners import isolation
from trimtab.runners.local import check_before_start
from trimtab.runners.progress import reporter
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location


def check_pipeline(pipeline: Pipeline) -> list[list[str]]:
    """Each column's name, type and use."""
    check_before_start(pipeline)
    with (
        reporter() as progress,
        tempfile.NamedTemporaryFile(prefix="trimtab-check-", suffix=".log", delete=False) as file,
    ):
        log, scrub = Location(file.name), Scrubber(pipeline.model_dump())
        listener = isolation.Listener(partial(progress.say, "check"), lambda *_: None, threading.Event())
        progress.started("check")
        try:
            columns: list[list[str]] = isolation.call("trimtab.steps.check", pipeline, log, scrub, listener).result[
                "columns"
            ]
        except InputError:
            log.delete_file()  # Only an unexpected failure points to it.
            raise
        log.delete_file()
    return columns
