"""Judges a streamed model against in-memory references, from each model's loss on each validation row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trimtab.serving.columns import Array

_REFERENCES, _REFERENCES_FOR_A_CLOSE_CALL = 3, 6
_MOST_USEFUL_NOISE = 0.25


@dataclass(frozen=True)
class Comparison:
    constant_loss: float
    streamed_loss: float
    reference_losses: list[float]
    share: float | None
    """Of the references' gain over a constant prediction. None where they gained nothing that can be measured.

    Minus infinity where the model's own loss is not finite.
    """
    noise: float
    """Two standard deviations of the share: between the references' seeds, and from the validation rows' sampling."""

    def passes(self, min_share: float) -> bool | None:
        if self.share is None:
            return None
        if self.share >= min_share:
            return True
        if self.share < min_share - self.noise:
            return False
        return True if self.noise <= _MOST_USEFUL_NOISE else None

    def is_clear_pass(self, min_share: float) -> bool:
        """Noise could only lower the bar, so more references need not be trained to measure it."""
        return self.share is not None and self.share >= min_share

    def references_needed(self, min_share: float) -> int:
        """Three seeds measure their own spread poorly, so a rejection that hangs on it gets more."""
        if self.is_clear_pass(min_share):
            return 1
        is_close = self.share is not None and min_share - 2 * self.noise <= self.share < min_share - self.noise
        return _REFERENCES_FOR_A_CLOSE_CALL if is_close else _REFERENCES


def compare(constant: Array, streamed: Array, references: Sequence[Array]) -> Comparison:
    """A reference that diverged is left out."""
    references = [losses for losses in references if np.isfinite(losses).all()]
    means = [float(losses.mean()) for losses in references]
    known = float(constant.mean()), float(streamed.mean()), means
    if not references:
        return Comparison(*known, None, 0.0)
    reference = np.mean(references, axis=0)
    gain = float((constant - reference).mean())
    if not gain > 2 * _standard_error(constant - reference):
        return Comparison(*known, None, 0.0)
    if not np.isfinite(streamed).all():
        return Comparison(*known, -math.inf, 0.0)
    between_seeds = float(np.std(means, ddof=1)) if len(means) > 1 else 0.0
    noise = 2 * math.hypot(between_seeds, _standard_error(streamed - reference)) / gain
    return Comparison(*known, float((constant - streamed).mean()) / gain, noise)


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.inf
