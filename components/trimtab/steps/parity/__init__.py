"""Trains the best model's builder in memory, compares the two, and finds the cause of a shortfall."""

from trimtab.steps.context import Outcome, StepContext


def run(context: StepContext) -> Outcome:
    if not context.pipeline.parity.enabled:
        context.say("Switched off by parity.enabled")
        return Outcome()
    from trimtab.steps.parity.of_run import judge_run  # Loads TensorFlow.

    return Outcome(verdict=judge_run(context))
