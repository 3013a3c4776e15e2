"""`trimtab check`: all that can be found out without writing a dataset or training."""

import tempfile
import threading
from functools import partial
from typing import Any

from trimtab.errors import InputError
from trimtab.runners import isolation
from trimtab.runners.local import check_before_start
from trimtab.runners.progress import reporter
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location


def check_pipeline(pipeline: Pipeline) -> dict[str, Any]:
    """What `steps.check.describe` finds."""
    check_before_start(pipeline)
    with (
        reporter() as progress,
        tempfile.NamedTemporaryFile(prefix="trimtab-check-", suffix=".log", delete=False) as file,
    ):
        log, scrub = Location(file.name), Scrubber(pipeline.model_dump())
        listener = isolation.Listener(partial(progress.say, "check"), lambda *_: None, threading.Event())
        progress.started("check")
        try:
            found: dict[str, Any] = isolation.call("trimtab.steps.check", pipeline, log, scrub, listener).result
        except InputError:
            log.delete_file()  # Only an unexpected failure points to it.
            raise
        log.delete_file()
    return found
