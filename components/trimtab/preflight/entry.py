"""`trimtab check`: all that can be found out without writing a dataset or training."""

from typing import Any

from trimtab.models.warm_start import check_warm_start
from trimtab.preflight.checks import check_before_start
from trimtab.process.aside import call_as_step
from trimtab.spec.pipeline import Pipeline


def check_pipeline(pipeline: Pipeline) -> dict[str, Any]:
    """What `source.describe` finds."""
    check_warm_start(pipeline)
    check_before_start(pipeline)
    return dict(call_as_step("check", "trimtab.preflight.source", pipeline, pipeline).result)
