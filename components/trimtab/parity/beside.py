"""Has a spare device make the in-memory fits while a long training runs. Loads no TensorFlow itself.

A spare device is a worker of `train.workers` that the plan left out, or a core of this machine beyond one a worker.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from trimtab.dataset.stream.threads import cores
from trimtab.errors import TrimtabError
from trimtab.parity.budget import LEAST_SECONDS
from trimtab.process import isolation
from trimtab.runs.context import Outcome, StepContext
from trimtab.spec.secrets import Scrubber
from trimtab.training.job import Job
from trimtab.workers.kubernetes.objects import IMAGE_VARIABLE

BESIDE_FOLDER, REQUEST_FILE = "reference", "request.json"
_MODULE = "trimtab.parity.early_fits"
_TIMED_SECONDS = 10


class Beside:
    def __init__(self, context: StepContext, job: Job) -> None:
        self._context, self._job, self._stopping = context, job, threading.Event()
        self._is_due = _is_possible(context, job)
        self._first: tuple[float, int] | None = None
        self._thread: threading.Thread | None = None

    def follow(self, done: int, total: int) -> None:
        """Takes training's progress. Starts the fits once they would no longer fit a minute afterwards."""
        if not self._is_due:
            return
        began, before = self._first = self._first or (time.monotonic(), done)
        if (passed := time.monotonic() - began) < _TIMED_SECONDS or done <= before:
            return
        left = passed / (done - before) * (total - done)
        self._is_due = False
        if (passed + left) * self._job.workers > LEAST_SECONDS / 2:
            self._thread = threading.Thread(target=self._fit, args=(left,), daemon=True)
            self._thread.start()

    def stop(self) -> None:
        """Training waits for no fit. Those that have ended are kept."""
        self._is_due = False
        self._stopping.set()
        if self._thread:
            self._thread.join()

    def _fit(self, seconds: float) -> None:
        context, in_pod = self._context, bool(os.environ.get(IMAGE_VARIABLE))
        own = replace(context, output=context.output / BESIDE_FOLDER, say=isolation.say, advance=isolation.advance)
        call: Callable[..., Outcome] = isolation.call
        if in_pod:
            from trimtab.workers.kubernetes.step_pod import call_in_pod

            call = call_in_pod
        context.say("A spare device makes parity's in-memory fits meanwhile")
        listener = isolation.Listener(lambda _: None, lambda *_: None, self._stopping)
        # The parity step makes what is missing, and reports any fault of the builder's.
        with suppress(TrimtabError, OSError):
            (own.output / REQUEST_FILE).write_json({"seconds": seconds, "gpu": 0 if in_pod else self._job.workers})
            call(_MODULE, own, own.output / "fits.log", Scrubber(context.pipeline.model_dump()), listener)


def _is_possible(context: StepContext, job: Job) -> bool:
    """Only one model is known to be the best beforehand, and only without early stopping are its epochs."""
    pipeline = context.pipeline
    if not pipeline.parity.enabled or len(job.recipes) > 1 or job.search_epochs or job.settings.early_stopping:
        return False
    has_idle_core = job.settings.device == "cpu" and not os.environ.get(IMAGE_VARIABLE) and cores() > job.workers
    return has_idle_core or pipeline.train.workers > job.workers
