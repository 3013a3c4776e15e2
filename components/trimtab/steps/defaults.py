"""The settings whose defaults depend on the data."""

from trimtab.spec.pipeline import Pipeline
from trimtab.steps.context import StepContext


def with_defaults(context: StepContext) -> Pipeline:
    """The pipeline with the models and `train` settings that this run uses. It needs materialize's result."""
    return context.pipeline
