"""The time that the check may take, and what a fit would cost of it."""

import math
import time
from dataclasses import dataclass

from trimtab.runs.results import ModelEntry
from trimtab.training.job import Job

LEAST_SECONDS, _SHARE_OF_TRAINING = 60.0, 0.3
_PLANNED_SHARE = 0.8
"""The rest is for scoring, and for a machine whose pace changes."""


class OutOfTime(Exception):
    pass


def now() -> float:
    return time.monotonic()


class Budget:
    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds, self._started, self._forgiven = seconds, now(), 0.0

    @classmethod
    def of(cls, job: Job, models: list[ModelEntry]) -> "Budget":
        return cls(max(LEAST_SECONDS, _SHARE_OF_TRAINING * sum(device_seconds(job, model) for model in models)))

    @property
    def spent(self) -> float:
        return now() - self._started

    def keep_half(self) -> None:
        """Call it before the first fit. Reading the rows cannot be shortened, so it takes no more than half."""
        self._forgiven = max(0.0, self.spent - self.seconds / 2)

    @property
    def left(self) -> float:
        return self.seconds - self.spent + self._forgiven

    @property
    def left_in_doubt(self) -> float:
        """A model that does not pass at once gets twice the budget in all, for more fits and for its diagnosis."""
        return self.seconds + self.left


@dataclass(frozen=True)
class Cost:
    """Of a fit, in seconds."""

    start: float
    """For building and compiling."""
    steps: float
    """For all steps of a whole fit."""

    @property
    def whole(self) -> float:
        return self.start + self.steps

    def scale_within(self, seconds: float, fits: int = 1) -> float:
        """The shares of a whole fit's steps that so many fits can take between them."""
        return (_PLANNED_SHARE * seconds - fits * self.start) / self.steps


def device_seconds(job: Job, model: ModelEntry) -> float:
    """From the epochs' records, which also cover earlier attempts and leave out any wait for a place."""
    on_one_worker = sum(sum(entry.get("seconds_in", {}).values()) for entry in model["history"])
    return float(on_one_worker * (1 if job.settings.strategy == "hop" else job.workers))
