"""Does the materialize step in the caller's process, on the executors of the caller's Spark session."""

import base64
import pickle
import secrets
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from pyspark.sql import SparkSession

from trimtab.errors import EXIT_FAILED, StepFailed, TrimtabError, describe, error_for
from trimtab.ingest.spark.connect import cancel_jobs, tagged_jobs
from trimtab.ingest.spark.session import session_beside
from trimtab.process import isolation
from trimtab.runs.context import Outcome, StepContext
from trimtab.spec.secrets import Scrubber
from trimtab.steps import materialize
from trimtab.store.location import Location

_POLL_SECONDS = 0.2


def run(context: StepContext) -> Outcome:
    """The part of the step that has a process of its own, so that the caller's MLflow settings stay as they are."""
    return Outcome({"prepared": base64.b64encode(pickle.dumps(materialize.prepare(context))).decode()})


def materialize_on(
    spark: SparkSession,
    module: str,
    context: StepContext,
    log: Location,
    scrub: Scrubber,
    listener: isolation.Listener,
    *_: Any,
) -> Outcome:
    """With `spark` given, this is a `Call` of `runners.execution`."""
    prepared = pickle.loads(
        base64.b64decode(isolation.call(__name__, context, log, scrub, listener).result["prepared"])
    )
    context = replace(context, say=lambda text: listener.say(scrub(text)), advance=listener.advance)
    try:
        with session_beside(spark, context.pipeline) as beside, _cancelled_by(listener.stopping, beside):
            return materialize.write(context, prepared, nullcontext(beside))
    except Exception as error:
        if listener.stopping.is_set():
            raise StepFailed("it was stopped.") from None
        log.write_bytes(log.read_bytes() + scrub(traceback.format_exc()).encode())
        hint = "" if isinstance(error, TrimtabError) else f"\nThe traceback is in {log}"
        raise error_for(getattr(error, "exit_status", EXIT_FAILED), scrub(describe(error) + hint)) from None


@contextmanager
def _cancelled_by(stopping: threading.Event, spark: SparkSession) -> Iterator[None]:
    """An interrupt cancels the jobs that this thread starts, and no others."""
    tag, done = f"trimtab-{secrets.token_hex(4)}", threading.Event()

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            if stopping.is_set():
                cancel_jobs(spark, tag)

    threading.Thread(target=watch, daemon=True).start()
    try:
        with tagged_jobs(spark, tag):
            yield
    finally:
        done.set()
