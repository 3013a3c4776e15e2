"""One module a step. Each has a function `run` of a `StepContext`."""
