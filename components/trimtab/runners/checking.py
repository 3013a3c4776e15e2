"""`trimtab check`: all that can be found out without writing a dataset or training."""

from typing import Any

from trimtab.runners.aside import call_as_step
from trimtab.runners.local import check_before_start
from trimtab.spec.pipeline import Pipeline
from trimtab.steps.warm_start import check_warm_start


def check_pipeline(pipeline: Pipeline) -> dict[str, Any]:
    """What `steps.check.describe` finds."""
    check_warm_start(pipeline)
    check_before_start(pipeline)
    return call_as_step("check", "trimtab.steps.check", pipeline, pipeline).result
