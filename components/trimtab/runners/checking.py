"""`trimtab check`: all that can be found out without writing a dataset or training."""

import threading
from functools import partial
from typing import Any

from trimtab.runners import isolation
from trimtab.runners.aside import temporary_log
from trimtab.runners.local import check_before_start
from trimtab.runners.progress import reporter
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import Scrubber


def check_pipeline(pipeline: Pipeline) -> dict[str, Any]:
    """What `steps.check.describe` finds."""
    check_before_start(pipeline)
    with reporter() as progress, temporary_log() as log:
        listener = isolation.Listener(partial(progress.say, "check"), lambda *_: None, threading.Event())
        progress.started("check")
        return isolation.call("trimtab.steps.check", pipeline, log, Scrubber(pipeline.model_dump()), listener).result
